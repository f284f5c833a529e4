# This kernel is called only from other kernels, through `_object_hashes.pxd`.
