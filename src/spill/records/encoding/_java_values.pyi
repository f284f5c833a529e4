# This kernel is called only from other kernels, through `_java_values.pxd`.
