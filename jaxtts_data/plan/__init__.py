"""Which records each step holds, and in which shape. NumPy only, and no I/O."""
