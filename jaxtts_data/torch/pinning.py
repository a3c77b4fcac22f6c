"""Page-locked memory: for any accelerator from torch 2.7, and for CUDA before it."""

import warnings
from collections.abc import Callable

import torch

_CUDA_ONLY = torch.__version__ < "2.7"


def can_pin() -> bool:
    """Whether an accelerator here uses pinned memory. If not, it warns `loader`'s caller."""
    if _CUDA_ONLY:
        usable = torch.cuda.is_available()
    else:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        usable = accelerator is not None and accelerator.type != "mps"
    if not usable:
        warnings.warn("pin_memory=True has no effect: no accelerator here uses it.", stacklevel=3)
    return usable


def pin_for_this_device() -> Callable[[torch.Tensor], torch.Tensor]:
    """A function with which any thread pins a tensor for the device that this thread has."""
    index = torch.cuda.current_device() if _CUDA_ONLY else torch.accelerator.current_device_index()
    choose_device = torch.cuda.set_device if _CUDA_ONLY else torch.accelerator.set_device_index

    def pin(tensor: torch.Tensor) -> torch.Tensor:
        # A new thread would otherwise open a context on device 0.
        choose_device(index)
        return tensor.pin_memory()

    return pin
