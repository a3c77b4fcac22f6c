"""Amphion's conventions for NaturalSpeech2: its phones, how it aligns frames, and its batches."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import whole

__all__ = ["PHONES"]

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_STRESSED = [vowel + stress for vowel in _VOWELS.split() for stress in ("", "0", "1", "2")]

PHONES = (*sorted(_STRESSED + _CONSONANTS.split()), "sp", "spn", "sil", "<s>", "</s>")
"""ARPAbet and five marks, in the order of their ids. Id 0 is both "AA" and padding."""


def align(code: Array, pitch: Array, durations: Array) -> tuple[Array, Array, Array]:
    """Gives codes `(codebooks, T)`, pitch and phone durations the same number of frames.

    That is the lesser of T and the durations' sum. Pitch is cut, or extended with its last value.
    Durations that run past the codes lose the excess from the last phone.
    """
    total = int(durations.sum())
    frames = min(code.shape[-1], total)
    if total > frames:
        if total - frames > durations[-1]:
            raise InputError(
                f"The durations come to {total} frames, but the codes have shape {code.shape}, and "
                f"the last phone's {durations[-1]} frames cannot absorb the difference."
            )
        durations = durations.copy()
        durations[-1] -= total - frames
    if len(pitch) < frames:
        pitch = np.pad(pitch, (0, frames - len(pitch)), mode="edge")
    return code[..., :frames], pitch[:frames], durations


def batch_by_size(
    lengths: Sequence[int] | Array,
    indices: Iterable[int] | None = None,
    *,
    max_tokens: int | None = None,
    max_sentences: int | None = None,
    required_batch_size_multiple: int = 1,
) -> list[list[int]]:
    """Groups records as Amphion and fairseq do. Nearly every batch has a shape of its own.

    Args:
        lengths: Each record's length, such as `corpus.lengths("code")`.
        indices: The records, in the order in which to take them. By default, shortest first.
        max_tokens: The most that a batch's size times its longest length may be.
        max_sentences: The most records in a batch.
        required_batch_size_multiple: A batch's size is rounded down to a multiple of this, and
            the records that are left over start the next batch.
    """
    most_tokens = math.inf if max_tokens is None else whole("max_tokens", max_tokens)
    most_records = math.inf if max_sentences is None else whole("max_sentences", max_sentences)
    multiple = whole("required_batch_size_multiple", required_batch_size_multiple)
    batches: list[list[int]] = []
    batch: list[int] = []
    longest = 0
    for index in map(int, np.argsort(lengths, kind="stable") if indices is None else indices):
        if lengths[index] > most_tokens:
            raise OptionError(
                f"Record {index} has length {lengths[index]}, which is more than "
                f"max_tokens={max_tokens}. Raise max_tokens, or leave the record out of indices."
            )
        longest = max(longest, int(lengths[index]))
        if batch and (len(batch) >= most_records or (len(batch) + 1) * longest > most_tokens):
            size = len(batch) // multiple * multiple or len(batch)
            batches.append(batch[:size])
            batch = batch[size:]
            longest = max(int(lengths[kept]) for kept in (*batch, index))
        batch.append(index)
    return [*batches, batch] if batch else batches
