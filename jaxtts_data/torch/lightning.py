"""A loader for Lightning, which takes all epochs to be as long as the first that it sees."""

import sys
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.batches import Batches
from jaxtts_data.torch.data_loader import Loader, loader


def lightning_loader(trainer: Any, batches: Batches, **options: Any) -> Loader:
    """What a Lightning module's `train_dataloader` returns. Lightning saves its state itself.

    It has the trainer ask for a loader before each epoch, since a stage can change their length.

    Args:
        trainer: The module's `self.trainer`.
        options: Those of `jd.torch.loader`.
    """
    if not hasattr(trainer, "fit_loop"):
        raise OptionError("In train_dataloader, call lightning_loader(self.trainer, batches).")
    trainer.reload_dataloaders_every_n_epochs = 1
    progress = trainer.fit_loop.epoch_loop.batch_progress
    if progress.is_last_batch:
        # After a resume, Lightning compares the finished epoch's count with the next one's length.
        # If that is longer, it takes so many of its batches to be done already.
        progress.current.completed = sys.maxsize
    made = loader(batches, **options)
    made.set_epoch(trainer.current_epoch)
    return made
