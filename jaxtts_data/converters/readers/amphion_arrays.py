"""One NaturalSpeech2 utterance's codes, pitch and durations: loaded, checked and aligned."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.amphion import align
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.pickles import load_pickle
from jaxtts_data.base.wording import some_of
from jaxtts_data.files.remote_path import as_path

from ..arrays import check_size, load_arrays
from ..utterance import RejectedError, Utterance
from .features import as_float, numbers

FEATURES = {"code": "code", "pitch": "pitch", "duration": "durations"}
"""Our name for each of Amphion's. We cannot use `duration`, which is a record's seconds."""
ZERO_PITCH = 'zero_pitch (train with zero_pitch="interpolate")'
_MOST_CODEBOOKS = 64
_MOST_FRAMES = 2**31 - 1


@dataclass(frozen=True)
class Codes:
    """What a corpus's codes look like. `codebooks` is None until it is known."""

    frames_first: bool
    size: int
    codebooks: int | None = None

    def swapped(self, shape: tuple[int, ...]) -> str:
        """The message for codes that have this shape as they are read."""
        found, wanted = (shape[::-1], shape) if self.frames_first else (shape, shape[::-1])
        order = "codebooks_first" if self.frames_first else "frames_first"
        return (
            f"The code has shape {found}, where {wanted} is expected: its axes are swapped. "
            f"If all are saved so, pass --code-axes {order}."
        )


class CodeShape(NamedTuple):
    shape: tuple[int, ...]
    is_swapped: bool

    @property
    def codebooks(self) -> int:
        return self.shape[1 if self.is_swapped else 0]


def code_shape(codes: Codes, utterance: Utterance) -> CodeShape:
    """The axes are swapped if the first is nearer than the second to the durations' sum."""
    code, _, durations = _load(codes, utterance)
    first, second = (abs(size - float(durations.sum(dtype=np.float64))) for size in code.shape)
    return CodeShape(code.shape, first < second and code.shape[1] <= _MOST_CODEBOOKS)


def prepare(codes: Codes, utterance: Utterance) -> Utterance:
    code, pitch, durations = _load(codes, utterance)
    phone_id = np.asarray(utterance.arrays["phone_id"])
    code, pitch, durations = _code(code, codes), _pitch(pitch), _durations(durations, len(phone_id))
    frames, total, pitches = code.shape[1], int(durations.sum()), len(pitch)
    try:
        code, pitch, durations = align(code, pitch, durations)
    except InputError as error:
        raise RejectedError(
            "negative_last_duration",
            f"{error} Check that the durations count code frames, and belong to this clip.",
        ) from error
    kept, longest = len(pitch), max(frames, total, pitches)
    notes = {
        "code_cut": frames > kept,
        "last_duration_shortened": total > kept,
        "pitch_cut": pitches > kept,
        "pitch_extended": pitches < kept,
        "lengths_far_apart (check the frame rates)": longest - min(kept, pitches) > 8 + kept / 10,
        ZERO_PITCH: not pitch.all(),
    }
    return utterance.replace(
        arrays={"code": code, "pitch": pitch, "durations": durations, "phone_id": phone_id},
        notes=(*utterance.notes, *(name for name, applies in notes.items() if applies)),
    )


def _load(codes: Codes, utterance: Utterance) -> tuple[Array, Array, Array]:
    values = _unpickled(as_path(utterance.files[0])) if utterance.files else None
    values = values or load_arrays(utterance.arrays)
    code = numbers(values["code"], "code", 2)
    pitch, durations = (numbers(values[name], name, 1) for name in ("pitch", "durations"))
    return code.T if codes.frames_first else code, pitch, durations


def _unpickled(path: Path) -> dict[str, Any]:
    check_size(path.name, path.stat().st_size)
    try:
        content = load_pickle(path)
    except InputError as error:
        raise RejectedError("bad_pickle", str(error)) from error
    if not isinstance(content, dict) or not content.keys() >= set(FEATURES):
        holds = some_of(content) if isinstance(content, dict) else f"a {type(content).__name__}"
        raise RejectedError(
            "bad_pickle", f"{path} should be a dict with {some_of(FEATURES)}, but holds {holds}."
        )
    return {ours: content[theirs] for theirs, ours in FEATURES.items()}


def _code(code: Array, codes: Codes) -> Array:
    if codes.codebooks not in (None, len(code)):
        if code.shape[1] == codes.codebooks:
            raise RejectedError("swapped_code_axes", codes.swapped(code.shape))
        raise RejectedError(
            "codebook_count_mismatch",
            f"The code has shape {code.shape}, but most have shape ({codes.codebooks}, frames). "
            "Encode every clip at one bandwidth.",
        )
    if (code % 1).any():
        raise RejectedError("bad_code", "The code holds fractions. Save the codec's indices.")
    if code.min().item() < 0 or code.max().item() >= codes.size:
        raise RejectedError(
            "code_out_of_range",
            f"The code runs from {code.min():g} to {code.max():g}, outside 0 to {codes.size - 1}. "
            "Remove any padding or, for a larger codec, pass --codebook-size.",
        )
    return code.astype(np.int16, order="C")


def _pitch(pitch: Array) -> Array:
    if pitch.min() < 0:
        raise RejectedError(
            "negative_pitch",
            f"The pitch goes down to {pitch.min():g}. Save it in Hz, not normalised, with 0 for "
            "unvoiced frames.",
        )
    return as_float(pitch, "pitch", "float32")


def _durations(durations: Array, phones: int) -> Array:
    if len(durations) != phones:
        raise RejectedError(
            "phone_count_mismatch",
            f"The phones have shape ({phones},), but the durations have shape {durations.shape}. "
            "Take both from one alignment, silences included.",
        )
    if (durations % 1).any():
        raise RejectedError(
            "bad_duration", "The durations hold fractions. Save them in code frames, not seconds."
        )
    if durations.min() < 0:
        place = int(durations.argmin())
        raise RejectedError(
            "negative_last_duration" if place == phones - 1 else "bad_duration",
            f"Phone {place + 1} of {phones} lasts {durations[place]:g} frames. Align it again.",
        )
    if not 0 < (total := durations.sum(dtype=np.float64)) <= _MOST_FRAMES:
        raise RejectedError(
            "bad_duration", f"The durations come to {total:g} frames. Align the clip again."
        )
    return durations.astype(np.int32)
