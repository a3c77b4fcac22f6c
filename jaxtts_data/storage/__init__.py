"""Bytes on a disk or in an object store. `Location` is the way to both."""
