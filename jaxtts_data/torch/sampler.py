"""The loader's `sampler`, which knows how far training has come, and saves and restores that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.loaders.checkpoint import (
    Reach,
    is_same_run,
    make_state,
    refuse_outdated,
    saved_step,
)
from jaxtts_data.torch.epochs import Dealer, Place, StepGroup


class Progress(torch.utils.data.DistributedSampler[StepGroup]):
    """Yields the groups of steps from `place` on. Only the loader's iterator moves `place`.

    It is a `DistributedSampler` so that Lightning does not try to put one in its place.

    Attributes:
        moves_on: Whether the next iteration starts the next epoch, instead of at `place`.
    """

    def __init__(self, dealer: Dealer) -> None:
        self._dealer = dealer
        self.rank, self.num_replicas = dealer.rank, dealer.world_size
        self.place = dealer.start(0)
        self.moves_on = self._restored = False
        self._first_length = 0

    def __len__(self) -> int:
        self._first_length = self._first_length or self._dealer.count(self.epoch)
        return self._dealer.count(self.epoch)

    def __iter__(self) -> Iterator[StepGroup]:
        return iter(self.rest())

    def rest(self) -> Sequence[StepGroup]:
        refuse_outdated(self._dealer.batches, self._reach(self.place))
        return self._dealer.groups(self.place)

    @property
    def epoch(self) -> int:  # type: ignore[override]
        return self.place.epoch + self._dealer.finished(self.place)

    def begin(self) -> None:
        """Notes that an iteration starts."""
        if self.moves_on:
            self._refuse_if_cut_short()
            self.place = self._dealer.start(self.place.epoch + 1)
        self.moves_on = False

    def reach(self, place: Place) -> None:
        """Notes that everything before a place was consumed."""
        self.place, self.moves_on, self._restored = place, True, False

    def set_epoch(self, epoch: int) -> None:
        """See `Loader.set_epoch`. Scripts written for `DistributedSampler` call it here."""
        epoch = whole("epoch", epoch, 0)
        if epoch == self.place.epoch + 1 and self.moves_on and not self._restored:
            self._refuse_if_cut_short()
        # A resumed script sets the epoch that it was in, which must not start that epoch again.
        if not (self._restored and epoch == self.place.epoch):
            self.place, self._restored = self._dealer.start(epoch), False
        self.moves_on = False

    def _refuse_if_cut_short(self) -> None:
        """A trainer that reads the length once ends there, though a stage has added batches."""
        count, left = self._dealer.count(self.place.epoch), len(self._dealer.groups(self.place))
        if left and count - left == self._first_length:
            raise OptionError(
                f"Epoch {self.place.epoch} has {count:,} batches, but was left after "
                f"{count - left:,}, the length of an earlier one. Read len(loader) before each "
                "epoch. In Lightning, return jd.torch.lightning_loader from train_dataloader."
            )

    def state_dict(self) -> dict[str, Any]:
        state = make_state(self._dealer.batches, self.place.step, self._reach(self.place))
        return state | {"epoch": self.place.epoch, "merged": list(self.place.merged)}

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool) -> None:
        step, epoch, merged = saved_step(state), state.get("epoch"), state.get("merged")
        if not isinstance(epoch, int) or epoch < 0 or not isinstance(merged, list | tuple):
            raise InputError("This state has no epoch. Pass what a torch loader's state_dict gave.")
        steps, reach = self._dealer.steps(epoch), self._reach(Place(epoch, step, tuple(merged)))
        if not is_same_run(self._dealer.batches, state, reach, allow_changes):
            step, merged = min(max(step, steps.start), steps.stop), ()
        if not steps.start <= step <= steps.stop or any(
            n not in steps or n <= step for n in merged
        ):
            raise InputError(f"The loader's state is damaged: its steps are not in epoch {epoch}.")
        self.place, self._restored = Place(epoch, step, tuple(merged)), True
        self.moves_on = self._dealer.finished(self.place)

    def _reach(self, place: Place) -> Reach:
        furthest = max([place.step, *(step + 1 for step in place.merged)])
        return self._dealer.run(place.epoch), furthest
