# This kernel is called only from other kernels, through `_checks.pxd`.
