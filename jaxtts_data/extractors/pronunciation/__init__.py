"""How written text is said, in any language. `reader` chooses among the other modules."""
