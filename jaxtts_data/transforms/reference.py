"""NaturalSpeech2's steps, on records with `code`, `pitch`, `durations` and `phone_id`."""

from dataclasses import dataclass
from typing import Any, Literal

import grain
import numpy as np

from jaxtts_data.base.amphion import align
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.flags import RowFlag
from jaxtts_data.base.options import one_of
from jaxtts_data.plan.hashing import Random

_FRAME_KEYS = ("code", "pitch", "phone_id_frame")
_PHONE_KEYS = ("durations", "phone_id")


@dataclass(frozen=True)
class AlignFrames(grain.transforms.Map):
    """Gives `code`, `pitch` and `durations` the same number of frames, as Amphion does."""

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        code, pitch, durations = align(record["code"], record["pitch"], record["durations"])
        return {**record, "code": code, "pitch": pitch, "durations": durations}


@dataclass(frozen=True)
class InterpolatePitch(grain.transforms.Map):
    """Replaces zeros in `pitch` by a straight line in Hz between their voiced neighbours."""

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        pitch = record["pitch"]
        voiced = np.flatnonzero(pitch)
        if len(voiced) == len(pitch):
            return record
        if not len(voiced):
            raise InputError(f"Record {record['id']!r} has no voiced frame to interpolate from.")
        filled = np.interp(np.arange(len(pitch)), voiced, pitch[voiced])
        return {**record, "pitch": filled.astype(np.float32)}


@dataclass(frozen=True)
class SplitReference(grain.transforms.RandomMap):
    """Moves 10% to 50% of an aligned record's phones, and their frames, to `ref_*` keys.

    What is left is joined, and stays under `code`, `pitch`, `durations` and `phone_id`. Both parts
    get `phone_id_frame`, each phone repeated by its duration. If either part would have no frames,
    the split is moved by as few phones as possible.

    If the record has a `reference_record`, the prompt is taken from that one instead, and the
    target is the whole record.

    Attributes:
        clip_mode: "start" takes the first phones. "mid" starts anywhere, but never takes the last.
    """

    clip_mode: Literal["start", "mid"] = "start"

    def __post_init__(self) -> None:
        one_of("clip_mode", self.clip_mode, ("start", "mid"))

    def random_map(
        self, record: dict[str, Any], rng: Random | np.random.Generator
    ) -> dict[str, Any]:
        other = record.get("reference_record")
        source = other or record
        # A list of a few dozen numbers is quicker to work on than an array.
        durations, phones = source["durations"].tolist(), len(record["durations"])
        if len(durations) - durations.count(0) < 2:
            raise InputError(f"Record {source['id']!r} needs two phones with frames to be split.")
        size = max(1, int(rng.integers(int(0.1 * phones), int(0.5 * phones), endpoint=True)))
        size = min(size, len(durations) - 1)
        if self.clip_mode == "mid":
            first = int(rng.integers(0, len(durations) - size - 1, endpoint=True))
        else:
            first = int(durations[0] == 0 and size == 1)
        first, end = _with_frames(durations, first, first + size)

        start = sum(durations[:first])
        frames = (start, start + sum(durations[first:end]))
        example = dict(record)
        example["phone_id_frame"] = record["phone_id"].repeat(record["durations"])
        if other:
            source = {**other, "phone_id_frame": other["phone_id"].repeat(other["durations"])}
        else:
            source = example
        for keys, (low, high) in ((_FRAME_KEYS, frames), (_PHONE_KEYS, (first, end))):
            for key in keys:
                array = source[key]
                example["ref_" + key] = array[..., low:high]
                if not other:
                    rest = array[..., high:]
                    example[key] = np.concatenate([array[..., :low], rest], -1) if low else rest
        return example


def _with_frames(durations: list[int], first: int, end: int) -> tuple[int, int]:
    in_prompt = any(durations[first:end])
    if in_prompt and (any(durations[end:]) or any(durations[:first])):
        return first, end
    sounding = [phone for phone, frames in enumerate(durations) if frames]
    if in_prompt:
        return first, sounding[-1]
    if sounding[-2] >= end:
        return first, min(phone for phone in sounding if phone >= end) + 1
    return max(phone for phone in sounding if phone < first), end


@dataclass(frozen=True)
class ShortenPhones(grain.transforms.Map):
    """Drops phones from the end of a split example's target or prompt, until it fits.

    It sets `RowFlag.SHORTENED` in `row_flags`. A first phone that alone is too long is cut.

    Attributes:
        prefix: "" for the target, and "ref_" for the prompt.
    """

    max_frames: int
    max_phones: int | None = None
    prefix: Literal["", "ref_"] = ""

    def map(self, example: dict[str, Any]) -> dict[str, Any]:
        durations = example[self.prefix + "durations"]
        phones = min(len(durations), self.max_phones or len(durations))
        if phones == len(durations) and len(example[self.prefix + "pitch"]) <= self.max_frames:
            return example
        ends = np.cumsum(durations)
        phones = min(phones, int(np.searchsorted(ends, self.max_frames, side="right")))
        kept = slice(phones)
        durations = durations[kept]
        if not durations.any():
            first = int(np.argmax(ends > 0))
            kept = slice(first, first + 1)
            durations = np.minimum(ends[kept], self.max_frames).astype(durations.dtype)
        frames = int(durations.sum())
        shorter = {key: example[self.prefix + key][..., :frames] for key in _FRAME_KEYS}
        shorter |= {"durations": durations, "phone_id": example[f"{self.prefix}phone_id"][kept]}
        return {
            **example,
            **{self.prefix + key: array for key, array in shorter.items()},
            "row_flags": example.get("row_flags", 0) | RowFlag.SHORTENED,
        }
