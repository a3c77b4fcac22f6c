"""The corpus format: `folder` reads it, and `writer` and `committing` write it."""
