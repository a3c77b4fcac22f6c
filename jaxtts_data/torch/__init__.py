"""`Batches` for PyTorch trainers. It needs the `torch` extra, and starts no JAX backend."""

from jaxtts_data.base.errors import import_extra

import_extra("torch", extra="torch", purpose="jaxtts_data.torch")

from jaxtts_data.torch.data_loader import Loader, loader  # noqa: E402

__all__ = ["Loader", "loader"]
