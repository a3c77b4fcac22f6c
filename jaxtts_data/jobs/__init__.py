"""Work that runs in processes or on Dask, shows its progress, and can be resumed."""
