"""The preview page: what a corpus holds, what a stream makes of it, and what looks wrong."""
