"""`Batches`: planning a stream, filling its batches, and describing it."""
