# This kernel is called only from other kernels, through `_arrow_values.pxd`.
