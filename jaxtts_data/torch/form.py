"""One rank's batches in the recipe's torch form, still as NumPy arrays: it is what workers run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.batches.batches import stream_of
from jaxtts_data.batches.maker import Batch
from jaxtts_data.batches.packed_axes import leaders, packed_fields
from jaxtts_data.batches.planner import Plan
from jaxtts_data.spec import Spec, TorchForm, strings_at
from jaxtts_data.spec.contract import torch_form_of
from jaxtts_data.torch.epochs import Dealer, StepGroup

# Losses and indexing want int64, and few of torch's operations take wide unsigned integers.
_WIDENED = (np.int32, np.uint16, np.uint32)


class RankBatches:
    """Calling it with a group of steps makes this rank's batch of them."""

    def __init__(self, dealer: Dealer, set_to_none: str | None) -> None:
        self._dealer, self._set_to_none = dealer, set_to_none
        plans = [stage.plan for stage in stream_of(dealer.batches).stages]
        self._forms = {plan: _checked_form(plan, set_to_none) for plan in plans}
        self._last = plans[-1]

    def __call__(self, group: StepGroup) -> Any:
        dealer, plan = self._dealer, self._dealer.stage(group).plan
        stream, (form, none_key) = dealer.stream(group.after.epoch), self._forms[plan]
        parts = [stream.batch(step, rows) for step, rows in dealer.share(group)]
        spec, packed = plan.spec, plan.templates is not None
        if dealer.static:
            arrays = parts[0]
        else:
            arrays = _without_empty_rows(parts) if packed else _trim(spec, parts, form)
        batch: dict[str, Any] = dict(arrays)
        for key, array in arrays.items():
            if array.dtype in _WIDENED and key not in form.keep_int32:
                batch[key] = array.astype(np.int64)
        if packed:
            batch.update(_boundaries(spec, arrays))
        if form.extras:
            batch.update(form.extras(arrays))
        for key, column in form.strings.items():
            batch[key] = strings_at(plan.corpus, column, arrays["record_id"])
        if none_key:
            batch[none_key] = None
        if form.as_tuple and not (dealer.static or packed):
            if missing := [key for key in form.as_tuple if key not in batch]:
                raise OptionError(
                    f"{_name(plan)}'s as_tuple names {missing}, but its batches have {list(batch)}."
                )
            return tuple(batch[key] for key in form.as_tuple)
        return batch

    def test_samples(self, count: int) -> Iterable[Iterable[np.ndarray]]:
        form, _ = self._forms[self._last]
        if not form.test_samples:
            raise OptionError(
                f"load_test_samples is WaveGrad's, but the recipe is {_name(self._last)}, whose "
                "torch form has no test_samples. Index the Corpus for whole records."
            )
        return form.test_samples(whole("num_samples", count, 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return RankBatches, (self._dealer, self._set_to_none)


def _name(plan: Plan) -> str:
    return type(plan.recipe).__name__


def _checked_form(plan: Plan, set_to_none: str | None) -> tuple[TorchForm, str | None]:
    """The form of a stage's batches, and the key that is None in them."""
    form = torch_form_of(plan.recipe, plan.corpus)
    if not isinstance(form, TorchForm):
        raise OptionError(f"{_name(plan)}.torch_form must return a TorchForm, not {form!r}.")
    if set_to_none is not None and not form.key_set_to_none:
        raise OptionError(
            f"set_to_none must be left out with {_name(plan)}. It is for the XTTS recipe alone, "
            "and for one of your own whose torch form has key_set_to_none."
        )
    return form, form.key_set_to_none(set_to_none) if form.key_set_to_none else None


def _without_empty_rows(parts: Sequence[Batch]) -> Batch:
    """The parts' rows that hold an example, or else one that does not: DDP hangs without it."""
    batch = parts[0]
    if len(parts) > 1:
        batch = {key: np.concatenate([part[key] for part in parts]) for key in batch}
    if (real := batch["example_mask"].any(axis=1)).all():
        return batch
    return {key: array[real if real.any() else slice(1)] for key, array in batch.items()}


def _boundaries(spec: Spec, batch: Batch) -> dict[str, Any]:
    """Where the examples start, in the first field on the main axis.

    The cumulative lengths run through all the rows, end to end, as Flash Attention's do. Each place
    of padding is a sequence of its own, which is also how `transformers` reads the positions.
    """
    main, packed = next(iter(spec.axes)), packed_fields(spec)
    key = next((key for key, axis in packed.items() if axis == main), next(iter(packed)))
    positions = batch[f"{leaders(spec)[key]}_positions"]
    starts = np.append(np.flatnonzero(positions.ravel() == 0), positions.size).astype(np.int32)
    longest = int(np.diff(starts).max())
    return {
        "position_ids": positions.astype(np.int64),
        "cu_seq_lens_q": starts,
        "cu_seq_lens_k": starts,
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,  # With a cache, `transformers` lets a row's examples see one another.
    }


def _trim(spec: Spec, parts: Sequence[Batch], form: TorchForm) -> Batch:
    """The parts' real rows, or one filler row if there are none: DDP hangs on a skipped step."""
    real = [_real_rows(part) for part in parts if part["example_mask"].any()]
    parts = real or [{key: array[:1] for key, array in parts[0].items()}]
    widths = _longest(spec, parts)
    if form.least_widths:
        for key, least in form.least_widths(widths).items():
            if key not in widths:
                raise OptionError(f"least_widths names {key!r}, but only {[*widths]} are trimmed.")
            widths[key] = max(widths[key], least)
    batch = _join(spec, parts, widths)
    del batch["example_mask"]
    return batch


def _real_rows(batch: Batch) -> Batch:
    mask = batch["example_mask"]
    return batch if mask.all() else {key: array[mask] for key, array in batch.items()}


def _longest(spec: Spec, parts: Sequence[Batch]) -> dict[str, int]:
    """The width that each field needs on its padded axis, leaving out those that keep theirs.

    Fields on one named axis get one width. A field keeps its width if its size is a number, an
    axis with a fixed `width`, or a function when the field has no `lengths`.
    """
    free = {name for name, axis in spec.axes.items() if axis.width is None}
    axes: dict[str, tuple[str, str]] = {}
    widths: dict[tuple[str, str], int] = {}
    for key, field in spec.fields.items():
        size = field.shape[field.axis] if field.shape else None
        if isinstance(size, str) and size in free:
            axis = axes[key] = ("axis", size)
        elif callable(size) and field.lengths and free:
            axis = axes[key] = ("field", key)
        else:
            continue
        if field.lengths:
            most = max(int(part[field.lengths].max()) for part in parts)
            widths[axis] = max(widths.get(axis, 0), most)
    return {key: widths[axis] for key, axis in axes.items()}


def _join(spec: Spec, parts: Sequence[Batch], widths: Mapping[str, int]) -> Batch:
    """The parts' rows in order, in contiguous arrays, with some fields at the given widths."""
    padded: dict[str, tuple[int, int | None, float]] = {}
    for key, field in spec.fields.items():
        if field.shape:
            padded[key] = (1 + field.axis, widths.get(key), field.pad)
        if field.mask:
            padded[field.mask] = (1, widths.get(key), 0)
    batch = {}
    for key in parts[0]:
        arrays = [part[key] for part in parts]
        if key in padded:
            axis, width, pad = padded[key]
            width = max(array.shape[axis] for array in arrays) if width is None else width
            for n, array in enumerate(arrays):
                if (missing := width - array.shape[axis]) > 0:
                    edges = [(0, missing * (other == axis)) for other in range(array.ndim)]
                    array = np.pad(array, edges, constant_values=pad)
                arrays[n] = array[(*(slice(None),) * axis, slice(width))]
        # Copying a trimmed array makes it contiguous, and frees the memory of its padding.
        whole = len(arrays) == 1 and arrays[0].shape == parts[0][key].shape
        batch[key] = arrays[0] if whole else np.concatenate(arrays)
    return batch
