"""A `torch.utils.data.DataLoader` that prefetches in threads, and stops when something is wrong."""

import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self

import numpy as np
import torch

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.base.options import one_of, whole
from jaxtts_data.stream.batches import Batches
from jaxtts_data.stream.hosts import HostRows
from jaxtts_data.torch.dataset import TurnDataset
from jaxtts_data.torch.dealing import Dealer, Turn
from jaxtts_data.torch.forms import key_set_to_none
from jaxtts_data.torch.pinning import can_pin, pin_for_this_device
from jaxtts_data.torch.progress import Progress
from jaxtts_data.torch.schedulers import SchedulerCheck

_SMALL_BYTES = 1 << 16


def loader(
    batches: Batches,
    *,
    static: bool = False,
    set_to_none: Literal["cond_lens", "cond_idxs"] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
    threads: int | None = None,
    pin_memory: bool = False,
    device: torch.device | str | None = None,
) -> "Loader":
    """Returns a `torch.utils.data.DataLoader` of this rank's rows, as the recipe's trainer wants.

    A batch is a dict of contiguous tensors of its own, or for WaveGrad a `(mel, audio)` pair. Rows
    keep their order, filler is dropped, padding is trimmed to the longest row unless the recipe
    fixes the width, and int32 becomes int64 unless the original has int32.

    Each iteration is an epoch. That is all of a finite stream, which is reshuffled and redrawn
    after epoch 0, or as many steps of an endless one as hold each record once on average. A recipe
    with `train=False` repeats epoch 0. Every rank takes as many steps, and none gets an empty
    batch: a rank without a readable row gets one of filler, whose `record_id` is -1.

    Args:
        batches: Unsharded. Its sizes are global, across ranks.
        static: Keep the buckets' shapes, filler and `example_mask`. WaveGrad then gives a dict.
        set_to_none: For XTTS, the key that later Coqui trainers expect to be None. Unless the
            recipe's `prompt` is "self", that is always "cond_idxs".
        rank, world_size: By default `torch.distributed`'s, or 0 and 1 without a process group.
        num_workers: Processes to load in, instead of threads. They are spawned once, and need the
            script's `if __name__ == "__main__":` guard.
        threads: Without workers, how many threads load. The default follows the cores available.
        pin_memory: Put tensors in page-locked memory, in the background.
        device: Where to move the tensors. By default they stay on the CPU.
    """
    if not isinstance(batches, Batches):
        raise OptionError(f"loader takes Batches(corpus, recipe, ...), not {batches!r}.")
    if batches.stream.host != HostRows():
        raise OptionError(
            "These batches are sharded, and the loader deals rows to ranks itself. Pass the whole "
            "Batches, with rank= and world_size= if they are not those of torch.distributed."
        )
    if batches.stream.options.compact:
        raise OptionError("Compact batches are expanded by JAX. Leave compact=True out for torch.")
    none_key = key_set_to_none(batches.stream.plan.recipe, set_to_none)
    if (rank is None) != (world_size is None):
        raise OptionError("Pass both rank and world_size, or neither.")
    automatic = rank is None
    rank, world_size = _group() if automatic else (rank, world_size)
    rank, world_size = whole("rank", rank, 0), whole("world_size", world_size)
    if rank >= world_size:
        raise OptionError(f"rank={rank} must be less than world_size={world_size}.")
    if whole("num_workers", num_workers, 0) and threads is not None:
        raise OptionError("Workers load without threads. Pass num_workers or threads, not both.")
    return Loader(
        Dealer(batches, rank, world_size, one_of("static", static, (True, False))),
        set_to_none=none_key,
        follows_group=automatic,
        num_workers=int(num_workers),
        threads=batches.stream.useful_threads if threads is None else whole("threads", threads),
        pin_memory=one_of("pin_memory", pin_memory, (True, False)) and can_pin(),
        device=None if device is None else torch.device(device),
    )


def _group() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class Loader(torch.utils.data.DataLoader[Any]):
    """What `loader` returns. It has one iterator at a time: a new one closes the last."""

    # Accelerate's `prepare` returns such a loader as it is, instead of sharding it again.
    _is_accelerate_prepared = True

    def __init__(
        self,
        dealer: Dealer,
        *,
        set_to_none: str | None,
        follows_group: bool,
        num_workers: int,
        threads: int,
        pin_memory: bool,
        device: torch.device | None,
    ) -> None:
        self._progress = Progress(dealer)
        super().__init__(
            TurnDataset(dealer, set_to_none),
            batch_size=None,
            sampler=self._progress,
            collate_fn=_packed,
            num_workers=num_workers,
            pin_memory=pin_memory,
            persistent_workers=num_workers > 0,
            # A fork would inherit the locks of threads that it does not have.
            multiprocessing_context="spawn" if num_workers else None,
            # Otherwise starting an epoch would draw from the model's random stream.
            generator=torch.Generator(),
        )
        self._group = (dealer.rank, dealer.world_size) if follows_group else None
        self._threads, self._device = threads, device
        self._current: Callable[[], _Epoch | None] = lambda: None
        self._schedulers, self._trains = SchedulerCheck(), dealer.batches.stream.plan.train

    def __len__(self) -> int:
        """The steps that each rank takes in a whole epoch."""
        self._schedulers.note_length_read()
        return len(self._progress)

    def __iter__(self) -> "_Epoch":  # type: ignore[override]
        if self._group not in (None, _group()) and _group()[1] > 1:
            raise OptionError(
                "This loader was made before the process group, so every rank would get the same "
                "rows. Make it after init_process_group or Accelerator(), or pass rank and "
                "world_size."
            )
        if self._trains:
            self._schedulers.refuse_multiplied_steps()
        self._close_iterator()
        self._progress.begin()
        epoch = _Epoch(self)
        self._current = weakref.ref(epoch)
        return epoch

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. The epoch of a state just loaded keeps its place."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches consumed, as JSON values. Every rank's is the same."""
        return self._progress.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, allow_changes: bool = False) -> None:
        """Makes the next iteration go on from a state, under any numbers of ranks and workers.

        Args:
            allow_changes: A state of another stream is an error that says what changed. Log that
                instead, and go on in the same epoch, at the nearest step that it has.
        """
        self._progress.load_state_dict(state, allow_changes)
        self._close_iterator()

    def close(self) -> None:
        """Stops the threads and workers now. Dropping the loader, or exiting, does that too."""
        self._close_iterator()
        self._stop_workers()

    def _close_iterator(self) -> None:
        if (epoch := self._current()) is not None:
            epoch.close()

    def _stop_workers(self) -> None:
        workers: Any = self._iterator
        self._iterator = None
        if workers is not None:
            workers._shutdown_workers()

    def _unpacked(self, array: Array) -> torch.Tensor:
        tensor = torch.tensor(array)
        return tensor.pin_memory() if self.pin_memory else tensor

    def _load(self) -> Generator[tuple[Turn, Any]]:
        """The rest of the epoch, loaded ahead."""
        turns = iter(self._progress)
        if self.num_workers:
            for turn, batch in zip(turns, super().__iter__(), strict=True):
                yield turn, _map_leaves(self._unpacked, batch, np.ndarray)
            return
        dataset, pin = self.dataset, pin_for_this_device() if self.pin_memory else None

        def make(turn: Turn) -> Any:
            return _map_leaves(pin, dataset[turn]) if pin else dataset[turn]

        pool, exiting = ThreadPoolExecutor(self._threads, "jaxtts_data.torch"), sys.is_finalizing
        try:
            started = ((turn, pool.submit(make, turn)) for turn in turns)
            ahead = deque(itertools.islice(started, self._threads))
            while ahead:
                ahead.extend(itertools.islice(started, 1))
                turn, future = ahead.popleft()
                yield turn, future.result()
        finally:
            # Python has stopped the pool by the time it exits. Before that, the garbage collector
            # can get here in one of the pool's own threads, so do not wait for them.
            if not exiting():
                pool.shutdown(wait=False, cancel_futures=True)


class _Epoch(Iterator[Any]):
    """Counts batches as they are consumed. After an error it raises that error for good."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._running: Generator[tuple[Turn, Any]] | None = None
        self._error: Exception | None = None
        self._place = loader._progress.place

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader._progress)

    def __next__(self) -> Any:
        loader, progress = self._loader, self._loader._progress
        if self._error is not None:
            raise self._error
        if self._running is not None and progress.place is not self._place:
            self._halt()
            self._error = OptionError("set_epoch was called during an epoch. Call iter() after it.")
            raise self._error
        try:
            self._running = self._running or loader._load()
            turn, batch = next(self._running)
            if device := loader._device:
                batch = _map_leaves(lambda x: x.to(device, non_blocking=loader.pin_memory), batch)
        except StopIteration:
            progress.reach(progress.place)
            self._error = StopIteration()
            raise
        except BaseException as error:
            # Nothing is skipped: this iterator after Ctrl-C, or else the next, starts at this step.
            self._halt()
            loader._stop_workers()
            progress.moves_on = False
            if isinstance(error, Exception):
                if loader.num_workers and not isinstance(error, Error):
                    error.add_note('A script that uses workers needs `if __name__ == "__main__":`.')
                self._error = error
            raise
        self._place = turn.after
        progress.reach(turn.after)
        return batch

    def close(self) -> None:
        self._halt()
        self._error = self._error or OptionError(
            "This iterator was closed, by close, load_state_dict or a newer iterator. "
            "Call iter() again, or make a second loader to read two epochs at once."
        )

    def _halt(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.close()


def _packed(batch: Any) -> Any:
    """A worker's batch with arrays for small tensors, each of which would take a shared file."""
    return _map_leaves(lambda x: x.numpy() if x.nbytes < _SMALL_BYTES else x, batch)


def _map_leaves(change: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    if isinstance(value, dict):
        return {key: _map_leaves(change, item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_leaves(change, item, kind) for item in value)
    return change(value) if isinstance(value, kind) else value
