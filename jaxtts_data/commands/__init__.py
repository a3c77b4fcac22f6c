"""What the commands do, as Python functions: all but converting and attaching."""
