"""The on-disk format: see docs/format.md."""
