"""Finds out whether a model keeps the examples of a packed row apart. Some cannot."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.torch.epochs import Dealer, Place, StepGroup
from jaxtts_data.torch.form import RankBatches

_STEPS_SEARCHED = 1000
# Both are shares of the logits' spread. Inputs of one shape are rounded alike, so even the faint
# leak of an untrained model shows. Inputs of two shapes are not, least of all in bfloat16.
_SAME_SHAPE, _OTHER_SHAPE = 1e-5, 0.1


def check_packing(model: torch.nn.Module, batches: Batches) -> None:
    """Raises an `OptionError` if a causal model does not keep a packed row's examples apart.

    It takes a row's first two examples. Their logits must be those that each gets alone, and the
    second's must stay the same when the first changes. That takes five forward passes, in `eval`
    mode and without gradients. Batches that are not packed pass.

    Args:
        model: On its device, with the attention that it will train with. It is called with a
            batch's entries as keywords, and returns logits, or something that has `logits`.
        batches: Their torch form must have `labels`, as `CodecLM`'s has.
    """
    if not isinstance(batches, Batches):
        raise OptionError(f"check_packing takes Batches(corpus, recipe, ...), not {batches!r}.")
    if (row := shared_row(batches)) is not None:
        check_row(model, row)


def is_packed(batches: Batches) -> bool:
    return any(stage.plan.templates is not None for stage in stream_of(batches).stages)


def shared_row(batches: Batches) -> dict[str, Any] | None:
    """The first row that holds several examples, as a batch. Every rank gets the same."""
    if not is_packed(batches):
        return None
    dealer = Dealer(batches, rank=0, world_size=1, static=False)
    for epoch in sorted({stage.epoch for stage in stream_of(batches).stages}):
        stream = dealer.stream(epoch)
        packed = [steps for stage, steps in stream.spans if stage.plan.templates is not None]
        for step in (step for steps in packed for step in steps[:_STEPS_SEARCHED]):
            if (stream.step(step).record_ids >= 0).sum(axis=1).max() < 2:
                continue
            batch = RankBatches(dealer, None)(StepGroup((step,), Place(epoch, step + 1)))
            for row in (batch["example_mask"][:, :2].all(axis=1)).nonzero()[0]:
                return {
                    key: torch.tensor(value[row : row + 1]) if hasattr(value, "dtype") else value
                    for key, value in batch.items()
                }
    log.warning("The model's packing was not checked: no row was found that holds two examples.")
    return None


def check_row(model: torch.nn.Module, row: Mapping[str, Any]) -> None:
    """See `check_packing`."""
    if "labels" not in row:
        raise OptionError(
            "The check of packing is for language models, and these batches have no labels. "
            "Add them in the recipe's torch_form. If the model is of another kind, and masks by "
            "the segment ids itself, leave the check out: Trainer takes check_packing=False."
        )
    check_ids(model, row)
    positions = row["position_ids"][0].tolist()
    starts = [*(place for place, position in enumerate(positions) if not position), len(positions)]
    first, second = list(range(starts[1])), list(range(starts[1], starts[2]))
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        packed = _logits(model, row, first + second)
        alone = torch.cat([_logits(model, row, first), _logits(model, row, second)])
        after_another = _logits(model, row, first + second, changed=first)
        before_another = _logits(model, row, first + second, changed=second)
    finally:
        for module, training in modes.items():
            module.training = training
    # No causal model looks ahead, so this is rounding. Experts and 8-bit weights cause some.
    noise = float(_change(packed[first], before_another[first]).max())
    leak = float(_change(packed[second], after_another[second])[0])
    shift = max(float(_change(packed[own], alone[own]).mean()) for own in (first, second))
    if leak > _SAME_SHAPE + min(10 * noise, _OTHER_SHAPE):
        found = f"Logits moved by {leak:.2g} of their spread when the example before changed"
    elif shift > _OTHER_SHAPE:
        found = f"Logits differ from those of the example alone by {shift:.2g} of their spread"
    else:
        return
    raise OptionError(
        f"{type(model).__name__} does not keep the examples of a packed row apart. {found}. Leave "
        "pack out of Batches, or use a model that starts anew where position_ids is 0, as Llama, "
        "Qwen3 and Gemma 3 do."
    )


def check_ids(model: Any, batch: Mapping[str, Any]) -> None:
    """Refuses ids that a causal model of `transformers` cannot embed. A GPU would not say why."""
    name, ids = type(model).__name__, batch.get("input_ids")
    is_known = type(model).__module__.startswith("transformers.") and name.endswith("ForCausalLM")
    if ids is None or not is_known:
        return
    if ids.ndim == 3:
        raise OptionError(
            f"{name} takes one id for each position, and these batches have {ids.shape[2]}. "
            'Give the recipe layout="flat" or "interleaved".'
        )
    size = getattr(model.get_input_embeddings(), "num_embeddings", None)
    if size and (highest := int(ids.max())) >= size:
        raise OptionError(
            f"A batch has the id {highest:,}, and {name} has only {size:,} ids. "
            "Call model.resize_token_embeddings(recipe.vocab_size) first."
        )


def inputs_for(model: torch.nn.Module, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a batch that the model's `forward` can be called with."""
    parameters = inspect.signature(model.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {key: value for key, value in batch.items() if takes_any or key in parameters}


@torch.no_grad()
def _logits(
    model: torch.nn.Module, row: Mapping[str, Any], places: list[int], changed: Sequence[int] = ()
) -> torch.Tensor:
    """The logits of some places of a row. Those `changed` all get the token in their middle."""
    batch, whole = dict(row), row["position_ids"].shape
    middles = {place: changed[len(changed) // 2] for place in changed}
    sources = [middles.get(place, place) for place in places]
    for key, value in row.items():
        if torch.is_tensor(value) and value.shape[:2] == whole:
            counts = key == "position_ids" or key.endswith("_positions")
            batch[key] = value[:, places if counts else sources]
    starts = (batch["position_ids"][0] == 0).nonzero()[:, 0].tolist()
    bounds = torch.tensor([*starts, len(places)], dtype=torch.int32)
    batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = bounds
    batch["max_length_q"] = batch["max_length_k"] = int(bounds.diff().max())
    device = next(model.parameters()).device
    batch = {key: v.to(device) if torch.is_tensor(v) else v for key, v in batch.items()}
    output = model(**inputs_for(model, batch))
    logits = output.get("logits") if isinstance(output, Mapping) else output
    logits = getattr(logits, "logits", logits)
    name = type(model).__name__
    if not isinstance(logits, torch.Tensor) or logits.shape[:2] != (1, len(places)):
        raise OptionError(
            f"To check its packing, {name} must return logits of shape (rows, positions, ...), "
            "alone or under the name logits."
        )
    if logits.isnan().any():
        raise OptionError(f"{name}'s logits are NaN, so its packing cannot be checked.")
    # A model may rule some ids out, with logits of minus infinity.
    return logits[0].reshape(len(places), -1).cpu().float().nan_to_num(neginf=0)


def _change(logits: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """How far each position's logits moved, as a share of their spread."""
    return (logits - others).std(dim=1) / logits.std(dim=1).clamp(min=1e-30)
