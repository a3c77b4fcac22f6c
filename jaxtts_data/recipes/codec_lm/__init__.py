"""Language models over codec tokens. `recipe` has `CodecLM`, and the other modules its parts."""
