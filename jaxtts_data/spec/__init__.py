"""The contract between a recipe and a stream: what a recipe says about a corpus."""
