"""The built-in extractors, and the pieces to write your own with."""
