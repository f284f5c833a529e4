# This kernel is called only from other kernels, through `_binary_rows.pxd`.
