# This kernel is called only from other kernels, through `_sorting.pxd`.
