"""Gives Python the enum of `_storage.pxd`."""
