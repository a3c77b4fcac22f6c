"""Refuses a learning-rate schedule that Accelerate would use up too early.

Accelerate expects a loader to get shorter in `prepare`, by the number of processes, and makes up
for that by stepping a prepared scheduler once for each process. Our loader's length is one rank's
from the start.
"""

import gc
import sys
import weakref
from typing import Any

from jaxtts_data.base.errors import OptionError


class SchedulerCheck:
    """Finds prepared schedulers that may have been sized from a loader's length.

    One that was prepared before `len(loader)` was first read cannot have been.
    """

    def __init__(self) -> None:
        self._older_than_length: weakref.WeakSet[Any] | None = None

    def note_length_read(self) -> None:
        if self._older_than_length is None:
            self._older_than_length = weakref.WeakSet(_multiplying_schedulers())

    def refuse_multiplied_steps(self) -> None:
        if self._older_than_length is None:
            return
        if all(scheduler in self._older_than_length for scheduler in _multiplying_schedulers()):
            return
        # A scheduler of an Accelerator that was dropped may only be waiting to be collected.
        gc.collect()
        if any(scheduler not in self._older_than_length for scheduler in _multiplying_schedulers()):
            raise OptionError(
                "Accelerate would step the prepared scheduler once for each process at every "
                "batch, so a schedule sized from len(loader), which counts one process's steps, "
                "would end early. Make the Accelerator with "
                "dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True), and do "
                "not multiply the schedule by num_processes. The batches stay the same. If the "
                "schedule does not depend on len(loader), call len(loader) only after prepare."
            )


def _multiplying_schedulers() -> list[Any]:
    """The prepared schedulers that take several steps for each of the optimizer's."""
    module = sys.modules.get("accelerate.scheduler")
    if module is None:
        return []
    # Accelerate shows a loader neither its Accelerator nor its schedulers. Python can list them.
    kind = module.AcceleratedScheduler
    schedulers = [found for found in gc.get_referrers(kind) if type(found) is kind]
    if not schedulers or sys.modules["accelerate"].PartialState().num_processes == 1:
        return []
    return [found for found in schedulers if found.step_with_optimizer and not found.split_batches]
