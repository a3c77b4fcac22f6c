"""A batch as the arguments of a model's class in PyTorch."""

from collections.abc import Callable, Mapping

import numpy as np

from jaxtts_data import OptionError
from jaxtts_data.recipes import length_mask

from .formats import READY

Batch = Mapping[str, np.ndarray]
_IGNORED = -100


def causal(batch: Batch) -> Batch:
    """The labels are not shifted, since the models of `transformers` do that themselves."""
    tokens = batch["tokens"].astype(np.int64)
    inputs = {"input_ids": tokens, "labels": np.where(batch["loss_mask"], tokens, _IGNORED)}
    if "tokens_segment_ids" in batch:  # With a mask, transformers would ignore the packing.
        return inputs
    return inputs | {"attention_mask": _mask(batch["tokens_lengths"], tokens.shape[1])}


def csm(batch: Batch) -> Batch:
    """It has no `input_ids`, since the class would take those for text alone, and say nothing."""
    inputs, ids = dict(causal(batch)), READY["csm"].ids
    tokens, labels = inputs.pop("input_ids"), inputs.pop("labels")
    return inputs | {
        "text_ids": tokens[..., 0].copy(),
        "codes": tokens[..., 1:].copy(),
        "is_audio": np.isin(
            tokens[..., 0], np.append(ids.after_speech or (), ids.frame_token or 0)
        ),
        "labels": labels[..., 1:].copy(),
    }


def dia(batch: Batch) -> Batch:
    """The labels are shifted, and have a line for each codebook of each row."""
    encoded, codes = _encoder_inputs(batch, "dia"), batch["tokens"][..., 1:].astype(np.int64)
    labels = np.where(batch["loss_mask"][..., 1:], codes, _IGNORED)[:, 1:].transpose(0, 2, 1)
    real = _mask(batch["tokens_lengths"] - 1, labels.shape[2])
    return encoded | {
        "decoder_input_ids": np.where(
            real[..., None], codes[:, :-1], READY["dia"].ids.code_pad or 0
        ),
        "decoder_attention_mask": real,
        "labels": np.ascontiguousarray(labels.reshape(-1, labels.shape[2])),
    }


def parler(batch: Batch) -> Batch:
    """The class puts the transcript before the codes itself, and makes its inputs of the labels.

    So the transcript is padded on the left, and the labels keep the marks round the codes.
    """
    encoded, tokens = _encoder_inputs(batch, "parler"), batch["tokens"].astype(np.int64)
    text_ends = (tokens[..., 1] == READY["parler"].ids.code_start).argmax(axis=1)
    sizes, rows = batch["tokens_lengths"] - text_ends - 1, np.arange(len(tokens))[:, None]
    # A static batch has `example_mask`, and keeps its shapes.
    widths = [tokens.shape[1]] * 2 if "example_mask" in batch else [text_ends.max(), sizes.max()]
    text = text_ends[:, None] + np.arange(-widths[0], 0)
    speech = np.minimum(text_ends[:, None] + 1 + np.arange(widths[1]), tokens.shape[1] - 1)
    is_label = length_mask(sizes * batch["loss_mask"].any(axis=(1, 2)), widths[1])
    return encoded | {
        "prompt_input_ids": np.where(text >= 0, tokens[rows, text, 0], 0),
        "prompt_attention_mask": (text >= 0).astype(np.int64),
        "labels": np.where(is_label[..., None], tokens[rows, speech, 1:], _IGNORED),
    }


BY_FORMAT: dict[object, Callable[[Batch], Batch]] = {"csm": csm, "dia": dia, "parler": parler}


def _encoder_inputs(batch: Batch, name: str) -> dict[str, np.ndarray]:
    if "tokens_segment_ids" in batch:
        raise OptionError(
            f'The PyTorch class of format="{name}" would let packed examples see one another. '
            "Leave pack out, and pass batch_tokens."
        )
    ids = batch["description"].astype(np.int64)
    return {"input_ids": ids, "attention_mask": _mask(batch["description_lengths"], ids.shape[1])}


def _mask(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.asarray(length_mask(lengths, width), np.int64)
