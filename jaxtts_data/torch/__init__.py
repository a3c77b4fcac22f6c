"""`Batches` for PyTorch trainers. It needs the `torch` extra, and starts no JAX backend.

`__init__.pyi` lists the names. They are imported when first used, since a worker needs no torch.
"""

import importlib.util

import lazy_loader

from jaxtts_data.base.errors import import_extra

if importlib.util.find_spec("torch") is None:
    import_extra("torch", extra="torch", purpose="jaxtts_data.torch")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
