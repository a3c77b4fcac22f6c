"""A `torch.utils.data.DataLoader` that prefetches in threads, and stops when something is wrong."""

import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of, whole
from jaxtts_data.base.workers import Workers
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.consumption import Consumed, consumed
from jaxtts_data.batches.hosts import HostRows
from jaxtts_data.loaders.prefetch import Prefetching
from jaxtts_data.torch.epochs import Dealer, Place, StepGroup
from jaxtts_data.torch.form import RankBatches
from jaxtts_data.torch.learning_rate import SchedulerCheck
from jaxtts_data.torch.sampler import Progress

_CUDA_ONLY = torch.__version__ < "2.7"


def loader(
    batches: Batches,
    *,
    static: bool = False,
    set_to_none: str | None = None,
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
    fixes the width, and int32 becomes int64. The recipe's `TorchForm` makes the exceptions.

    Each iteration is an epoch. That is all of a finite stream, which is reshuffled and redrawn
    after epoch 0, or as many steps of an endless one as hold each record once on average. A recipe
    with `train=False` repeats epoch 0. Every rank takes as many steps, and none gets an empty
    batch: a rank without a readable row gets one of filler, whose `record_id` is -1.

    Args:
        batches: Unsharded. Its sizes are global, across ranks.
        static: Keep the buckets' shapes, filler and `example_mask`. WaveGrad then gives a dict.
        set_to_none: For XTTS, "cond_lens" or "cond_idxs": the key that later Coqui trainers expect
            to be None. Unless the recipe's `prompt` is "self", that is always "cond_idxs".
        rank, world_size: By default `torch.distributed`'s, or 0 and 1 without a process group.
        num_workers: Processes to load in, instead of threads. They last from epoch to epoch.
        threads: Without workers, how many threads load. The default follows the cores available.
        pin_memory: Put tensors in page-locked memory, in the background.
        device: Where to move the tensors. By default they stay on the CPU.
    """
    if not isinstance(batches, Batches):
        raise OptionError(f"loader takes Batches(corpus, recipe, ...), not {batches!r}.")
    if stream_of(batches).host != HostRows():
        raise OptionError(
            "These batches are sharded, and the loader deals rows to ranks itself. Pass the whole "
            "Batches, with rank= and world_size= if they are not those of torch.distributed."
        )
    if any(stage.options.compact for stage in stream_of(batches).stages):
        raise OptionError("Compact batches are expanded by JAX. Leave compact=True out for torch.")
    if (rank is None) != (world_size is None):
        raise OptionError("Pass both rank and world_size, or neither.")
    automatic = rank is None
    rank, world_size = _process_group() if automatic else (rank, world_size)
    rank, world_size = whole("rank", rank, 0), whole("world_size", world_size)
    if rank >= world_size:
        raise OptionError(f"rank={rank} must be less than world_size={world_size}.")
    if whole("num_workers", num_workers, 0) and threads is not None:
        raise OptionError("Workers load without threads. Pass num_workers or threads, not both.")
    return Loader(
        Dealer(batches, rank, world_size, one_of("static", static, (True, False))),
        set_to_none=set_to_none,
        follows_group=automatic,
        num_workers=int(num_workers),
        threads=stream_of(batches).useful_threads if threads is None else whole("threads", threads),
        pin_memory=one_of("pin_memory", pin_memory, (True, False)) and _can_pin(),
        device=None if device is None else torch.device(device),
    )


def _process_group() -> tuple[int, int]:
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
        self._batches = RankBatches(dealer, set_to_none)
        # Trainers read these attributes. Grain's threads load, and torch's iterator is never made.
        super().__init__(
            _Dataset(self._batches, dealer.records),
            batch_size=None,
            sampler=self._progress,
            num_workers=num_workers,
            pin_memory=pin_memory,
            persistent_workers=num_workers > 0,
        )
        self._workers: Workers | None = None
        self._made_in = (dealer.rank, dealer.world_size) if follows_group else None
        self._threads, self._device = threads, device
        self._current: Callable[[], LoaderIterator | None] = lambda: None
        self._dealer, self._schedulers = dealer, SchedulerCheck()
        self._trains = any(stage.plan.train for stage in stream_of(dealer.batches).stages)

    def __len__(self) -> int:
        """The steps that each rank takes in the whole of `epoch`."""
        self._schedulers.note_length_read()
        return len(self._progress)

    def __iter__(self) -> "LoaderIterator":  # type: ignore[override]
        rank, world_size = _process_group()
        if world_size > 1 and self._made_in not in (None, (rank, world_size)):
            raise OptionError(
                "This loader was made before the process group, so every rank would get the same "
                "rows. Make it after init_process_group or Accelerator(), or pass rank and "
                "world_size."
            )
        if self._trains:
            self._schedulers.refuse_multiplied_steps()
        self._close_iterator()
        self._progress.begin()
        epoch = LoaderIterator(self._progress, self._prefetch, self._to_device, self._stop_workers)
        self._current = weakref.ref(epoch)
        return epoch

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch.

        After `load_state_dict`, choosing the saved epoch does not go back to its start.
        """
        self._progress.set_epoch(epoch)

    def records(self, step: int, *, epoch: int = 0) -> list[dict[str, Any] | None]:
        """The record behind each `record_id` of one of this rank's batches. Filler gets None.

        Args:
            step: The batch's number in the epoch, from 0. In an endless stream it may go on past
                the epoch's end.
        """
        dealer = self._dealer
        group = dealer.group(whole("epoch", epoch, 0), whole("step", step, 0))
        stream = dealer.stream(epoch)
        ids = [stream.step(number, rows).record_ids for number, rows in dealer.share(group)]
        return dealer.stage(group).plan.corpus.records(np.concatenate(ids))

    def consumed(self, step: int, by: str | None = "language", *, epoch: int = 0) -> Consumed:
        """What all ranks have had before a step of an epoch, the earlier epochs included.

        See `Batches.consumed`. `step` counts as for `records`.
        """
        dealer, place = self._dealer, self._dealer.start(whole("epoch", epoch, 0))
        if whole("step", step, 0):
            place = dealer.group(epoch, step - 1).after
        stream = dealer.stream(epoch)
        runs = [*dealer.runs_before(epoch), (stream, place.step, 1)]
        for merged in place.merged:
            runs += [(stream, merged + 1, 1), (stream, merged, -1)]
        return consumed(runs, by)

    def state_dict(self) -> dict[str, Any]:
        """How far training has got, as JSON values. Every rank's is the same."""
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
        self._stop_workers()
        self._close_iterator()

    def _close_iterator(self) -> None:
        if (epoch := self._current()) is not None:
            epoch.close()

    def _stop_workers(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()

    def _prefetch(self) -> Prefetching:
        """Starts loading the rest of the epoch. It yields each batch with the place after it."""
        if self.num_workers and not self._workers:
            self._workers = Workers(self._batches, self.num_workers)
        arrays = self._workers or self._batches
        pin = _pin_for_this_device() if self.pin_memory else None

        def make(group: StepGroup) -> tuple[Any, Place]:
            batch = _map_leaves(torch.from_numpy, arrays(group), np.ndarray)
            return _map_leaves(pin, batch) if pin else batch, group.after

        return Prefetching(make, self._progress.rest(), self.num_workers or self._threads)

    def _to_device(self, batch: Any) -> Any:
        if self._device is None:
            return batch
        return _map_leaves(lambda x: x.to(self._device, non_blocking=self.pin_memory), batch)


class _Dataset(torch.utils.data.Dataset[Any]):
    """Maps a group of steps to one rank's batch. Its length is the number of eligible records."""

    def __init__(self, batches: RankBatches, records: int) -> None:
        self._batches, self._records = batches, records

    def __len__(self) -> int:
        return self._records

    def __getitem__(self, group: StepGroup) -> Any:
        if not isinstance(group, StepGroup):
            raise OptionError(
                "This dataset makes whole batches for its own loader, and cannot be indexed, or "
                "sharded again. Iterate over the loader itself, or index the Corpus for a record."
            )
        return _map_leaves(torch.from_numpy, self._batches(group), np.ndarray)

    def load_test_samples(self, num_samples: int) -> list[list[torch.Tensor]]:
        """For WaveGrad, the `[mel, audio]` of the first whole clips: `(num_mels, T)` and `(n,)`."""
        samples = self._batches.test_samples(num_samples)
        return [[torch.tensor(array) for array in sample] for sample in samples]


class LoaderIterator(Iterator[Any]):
    """One epoch of a `Loader`. Batches count once consumed. An error is raised for good."""

    def __init__(
        self,
        progress: Progress,
        prefetch: Callable[[], Prefetching],
        to_device: Callable[[Any], Any],
        stop_workers: Callable[[], None],
    ) -> None:
        self._progress, self._place = progress, progress.place
        self._prefetch, self._to_device, self._stop_workers = prefetch, to_device, stop_workers
        self._running: Prefetching | None = None
        self._error: Exception | None = None

    def __len__(self) -> int:
        return len(self._progress)

    def __next__(self) -> Any:
        progress = self._progress
        if self._error is None and self._running and progress.place is not self._place:
            self._halt()
            self._error = OptionError("set_epoch was called during an epoch. Call iter() after it.")
        if self._error is not None:
            raise self._error
        try:
            self._running = self._running or self._prefetch()
            batch, after = next(self._running)
            batch = self._to_device(batch)
        except StopIteration:
            self._halt()
            progress.reach(progress.place)
            self._error = StopIteration()
            raise
        except BaseException as error:
            # Nothing is skipped. After Ctrl-C this iterator tries the same step again, and after
            # an error the next iterator does.
            progress.moves_on = False
            if isinstance(error, Exception):
                self._error = error
            self._stop_workers()
            self._halt()
            raise
        self._place = after
        progress.reach(after)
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


def _map_leaves(change: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    """A copy of nested dicts, lists and tuples, with `change` applied to each leaf of a kind."""
    if isinstance(value, dict):
        return {key: _map_leaves(change, item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_leaves(change, item, kind) for item in value)
    return change(value) if isinstance(value, kind) else value


def _can_pin() -> bool:
    """Whether an accelerator here uses pinned memory. If not, it warns `loader`'s caller."""
    if _CUDA_ONLY:
        usable = torch.cuda.is_available()
    else:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        usable = accelerator is not None and accelerator.type != "mps"
    if not usable:
        warnings.warn("pin_memory=True has no effect: no accelerator here uses it.", stacklevel=3)
    return usable


def _pin_for_this_device() -> Callable[[torch.Tensor], torch.Tensor]:
    """A function with which any thread pins a tensor for the device that this thread has."""
    index = torch.cuda.current_device() if _CUDA_ONLY else torch.accelerator.current_device_index()
    choose_device = torch.cuda.set_device if _CUDA_ONLY else torch.accelerator.set_device_index

    def pin(tensor: torch.Tensor) -> torch.Tensor:
        # A new thread would otherwise open a context on device 0.
        choose_device(index)
        return tensor.pin_memory()

    return pin
