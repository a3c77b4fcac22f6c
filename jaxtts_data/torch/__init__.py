"""`Batches` for PyTorch trainers. It needs the `torch` extra, and starts no JAX backend.

`__init__.pyi` lists the names. They are imported when first used, since a worker needs no torch.
"""

import importlib.util

import lazy_loader

from jaxtts_data.base.errors import import_extra

if importlib.util.find_spec("torch") is None:
    import_extra("torch", extra="torch", purpose="jaxtts_data.torch")

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# Tools such as help() get every name listed here, and `Trainer` needs more than torch.
_HAS_TRAINER = all(map(importlib.util.find_spec, ("accelerate", "transformers")))
__all__ = [name for name in _names if name != "Trainer" or _HAS_TRAINER]


def __dir__() -> list[str]:
    return list(__all__)
