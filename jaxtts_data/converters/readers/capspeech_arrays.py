"""CapSpeech's own files: the vocabulary, a clip's phones, and T5 and CLAP embeddings."""

import contextlib
import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.files.remote_path import as_path

from ..intake import text
from ..source import Intake, Source, listing
from ..utterance import RejectedError, Utterance
from .features import FeatureFiles, as_float, load_npz, numbers

_ENTRY = re.compile(r"\s*([0-9]{1,9})\s+(\S+)\s*")
_SAMPLE_TAGS = 15


def read_vocabulary(path: Path, source: Source) -> dict[str, int]:
    """Each symbol's id, exactly as the file has it, since a checkpoint was trained with those."""
    ids: dict[str, int] = {}
    for number, line in text.lines(path, source):
        where = text.where(path, source, number)
        entry = _ENTRY.fullmatch(line)
        if entry is None and line.startswith("#"):
            source.notes["comment_line"] += 1
        elif entry is None:
            raise InputError(
                f"{where} should be an id, a space and a symbol, as in '7 AH0', but is "
                f"{line[:60]!r}. Put it right, or pass another --vocab-file."
            )
        elif ids.setdefault(entry[2], int(entry[1])) != int(entry[1]):
            raise InputError(
                f"{where} gives {entry[2]!r} the id {entry[1]}, but an earlier line gives it "
                f"{ids[entry[2]]}. Remove one of them."
            )
    if not ids:
        raise InputError(f"{path} is empty. Pass the phone vocabulary with --vocab-file.")
    if shared := len(ids) - len(set(ids.values())):
        source.notes["symbol_shares_an_id"] += shared
    return ids


@dataclass(frozen=True)
class Preparer:
    """Reads the two `files` of an utterance: its phones and its caption's embedding."""

    intake: Intake
    vocabulary: Mapping[str, int]
    phone_dtype: str
    t5_dtype: str
    t5_width: int | None

    def __call__(self, utterance: Utterance) -> Utterance:
        phones, t5 = self._phones(as_path(utterance.files[0])), load_t5(utterance)
        if self.t5_width not in (None, t5.shape[1]):
            raise RejectedError(
                "array_shape_mismatch",
                f"The T5 embedding has shape {t5.shape}, but most have shape (tokens, "
                f"{self.t5_width}). Embed every caption with one model.",
            )
        advice = (
            "Leave out --t5-dtype float16." if self.t5_dtype == "float16" else "Embed it again."
        )
        t5 = as_float(t5, "T5 embedding", self.t5_dtype, advice)
        return utterance.replace(arrays={"phone_id": phones, "t5": t5})

    def _phones(self, path: Path) -> Array:
        try:
            lines = [line for _, line in text.lines(path, Source(path, self.intake))]
        except InputError as error:
            raise RejectedError("bad_phones", str(error)) from error
        if len(lines) != 1:
            raise RejectedError(
                "bad_phones", f"{path} has {counted(len(lines), 'line')} of phones. It needs one."
            )
        symbols = lines[0].split()
        if unknown := dict.fromkeys(s for s in symbols if s not in self.vocabulary):
            raise RejectedError(
                "unknown_phone",
                f"{path} has {some_of(unknown)}, which the vocabulary lacks. "
                "Add them to it under new ids, or pass another --vocab-file.",
            )
        return np.array([self.vocabulary[symbol] for symbol in symbols], self.phone_dtype)


def load_t5(utterance: Utterance) -> Array:
    return numbers(load_npz(as_path(utterance.files[1])), "T5 embedding", 2)


class Tags:
    """A folder of CLAP vectors. `store` puts a tag's vector in the corpus, once."""

    def __init__(self, folder: Path, source: Source) -> None:
        self._folder, self._shared, self._files = folder, source.extras.shared, FeatureFiles(source)
        widths = []
        for path in [f for f in listing(folder).files if f.suffix.lower() == ".npz"][:_SAMPLE_TAGS]:
            with contextlib.suppress(RejectedError):  # `store` rejects the clips with this tag.
                widths.append(len(_vector(path)))
        self._width = statistics.mode(widths) if widths else None

    def store(self, tag: str) -> None:
        if f"clap/{tag}" in self._shared:
            return
        path = self._files.find(self._folder, f"{tag}.npz", reason="missing_tag_vector")
        vector = _vector(path)
        if self._width not in (None, len(vector)):
            raise RejectedError(
                "array_shape_mismatch",
                f"{path} has shape {vector.shape}, but most have shape ({self._width},).",
            )
        self._shared[f"clap/{tag}"] = vector


def _vector(path: Path) -> Array:
    name = f"CLAP vector {path.name}"
    return as_float(numbers(load_npz(path), name, 1), name, "float32")
