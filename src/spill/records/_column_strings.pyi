# This kernel is called only from other kernels, through `_column_strings.pxd`.
