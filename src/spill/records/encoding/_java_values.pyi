# This kernel is called only from other kernels, through `_own_hashes.pxd`.
