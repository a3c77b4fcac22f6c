"""Amphion's conventions for NaturalSpeech2 data, which its converter and its recipe both follow."""

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError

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
