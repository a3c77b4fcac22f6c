"""What the commands do, as Python functions: one module a verb. `cli` has their flags."""
