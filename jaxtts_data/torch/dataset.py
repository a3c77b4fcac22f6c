"""The loader's `dataset`, which makes one rank's batches in the recipe's torch form."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.spec.torch_form import TorchForm, strings_at
from jaxtts_data.torch.dealing import Dealer, StepGroup
from jaxtts_data.torch.packed import boundaries, without_empty_rows
from jaxtts_data.torch.trimming import trim

# Losses and indexing want int64, and few of torch's operations take wide unsigned integers.
_WIDENED = (np.int32, np.uint16, np.uint32)


class BatchDataset(torch.utils.data.Dataset[Any]):
    """Maps a group of steps to one rank's batch. Its length is the number of eligible records."""

    def __init__(self, dealer: Dealer, set_to_none: str | None) -> None:
        self._dealer, self._set_to_none = dealer, set_to_none
        self._plan = plan = dealer.batches.stream.plan
        self._name = type(plan.recipe).__name__
        self._form = form = (
            plan.recipe.torch_form(plan.corpus)
            if hasattr(plan.recipe, "torch_form")
            else TorchForm()
        )
        if not isinstance(form, TorchForm):
            raise OptionError(f"{self._name}.torch_form must return a TorchForm, not {form!r}.")
        if set_to_none is not None and not form.key_set_to_none:
            raise OptionError(
                f"set_to_none must be left out with {self._name}. It is for the XTTS recipe alone, "
                "and for one of your own whose torch form has key_set_to_none."
            )
        self._none_key = form.key_set_to_none(set_to_none) if form.key_set_to_none else None

    def __len__(self) -> int:
        return self._dealer.records

    def __getitem__(self, group: StepGroup) -> Any:
        if not isinstance(group, StepGroup):
            raise OptionError(
                "This dataset makes whole batches for its own loader, and cannot be indexed, or "
                "sharded again. Iterate over the loader itself, or index the Corpus for a record."
            )
        return map_leaves(torch.from_numpy, self.arrays(group), np.ndarray)

    def arrays(self, group: StepGroup) -> Any:
        """The batch with NumPy arrays in place of tensors, which is how a worker sends it."""
        dealer, form = self._dealer, self._form
        stream = dealer.stream(group.after.epoch)
        parts = [stream.batch(step, rows) for step, rows in dealer.share(group)]
        spec, packed = self._plan.spec, self._plan.templates is not None
        if dealer.static:
            arrays = parts[0]
        else:
            arrays = without_empty_rows(parts) if packed else trim(spec, parts, form)
        batch: dict[str, Any] = dict(arrays)
        for key, array in arrays.items():
            if array.dtype in _WIDENED and key not in form.keep_int32:
                batch[key] = array.astype(np.int64)
        if packed:
            batch.update(boundaries(spec, arrays))
        if form.extras:
            batch.update(form.extras(arrays))
        for key, column in form.strings.items():
            batch[key] = strings_at(self._plan.corpus, column, arrays["record_id"])
        if self._none_key:
            batch[self._none_key] = None
        if form.as_tuple and not (dealer.static or packed):
            if missing := [key for key in form.as_tuple if key not in batch]:
                raise OptionError(
                    f"{self._name}'s as_tuple names {missing}, but its batches have {list(batch)}."
                )
            return tuple(batch[key] for key in form.as_tuple)
        return batch

    def load_test_samples(self, num_samples: int) -> list[list[torch.Tensor]]:
        """For WaveGrad, the `[mel, audio]` of the first whole clips: `(num_mels, T)` and `(n,)`."""
        if not self._form.test_samples:
            raise OptionError(
                f"load_test_samples is WaveGrad's, but the recipe is {self._name}, whose torch "
                "form has no test_samples. Index the Corpus for whole records."
            )
        samples = self._form.test_samples(whole("num_samples", num_samples, 0))
        return [[torch.tensor(array) for array in sample] for sample in samples]

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchDataset, (self._dealer, self._set_to_none)


def map_leaves(change: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    """A copy of nested dicts, lists and tuples, with `change` applied to each leaf of a kind."""
    if isinstance(value, dict):
        return {key: map_leaves(change, item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_leaves(change, item, kind) for item in value)
    return change(value) if isinstance(value, kind) else value
