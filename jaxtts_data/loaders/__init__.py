"""Getting batches to a training loop: the loader, devices, compiling and checkpoints."""
