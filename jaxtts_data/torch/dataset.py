"""The loader's `dataset`: what threads and worker processes make batches with."""

import pickle
from typing import Any

import cloudpickle
import torch

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.recipes import WaveGrad
from jaxtts_data.torch.dealing import Dealer, Turn
from jaxtts_data.torch.forms import trainer_batch


class TurnDataset(torch.utils.data.Dataset[Any]):
    """Maps a turn to one rank's whole batch. Its length is the number of eligible records."""

    def __init__(self, dealer: Dealer, set_to_none: str | None) -> None:
        self._dealer, self._set_to_none = dealer, set_to_none

    def __len__(self) -> int:
        return self._dealer.records

    def __getitem__(self, turn: Turn) -> Any:
        if not isinstance(turn, Turn):
            raise OptionError(
                "This dataset makes whole batches for its own loader, and cannot be indexed, or "
                "sharded again. Iterate over the loader itself, or index the Corpus for a record."
            )
        dealer = self._dealer
        stream = dealer.stream(turn.after.epoch)
        parts = [stream.batch(step, rows) for step, rows in dealer.share(turn)]
        return trainer_batch(dealer.batches, parts, dealer.static, self._set_to_none)

    def load_test_samples(self, num_samples: int) -> list[list[torch.Tensor]]:
        """For WaveGrad, the `[mel, audio]` of the first whole clips: `(num_mels, T)` and `(n,)`."""
        plan = self._dealer.batches.stream.plan
        if not isinstance(plan.recipe, WaveGrad):
            raise OptionError(
                f"load_test_samples is WaveGrad's, but the recipe is {type(plan.recipe).__name__}. "
                "Index the Corpus for whole records."
            )
        samples = plan.recipe.load_test_samples(plan.corpus, whole("num_samples", num_samples, 0))
        return [[torch.tensor(array) for array in sample] for sample in samples]

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle refuses recipes that hold a lambda, or that were defined in a notebook.
        dealer = self._dealer
        arguments = (dealer.batches, dealer.rank, dealer.world_size, dealer.static)
        return _rebuild, (cloudpickle.dumps(arguments), self._set_to_none)


def _rebuild(arguments: bytes, set_to_none: str | None) -> TurnDataset:
    return TurnDataset(Dealer(*pickle.loads(arguments)), set_to_none)
