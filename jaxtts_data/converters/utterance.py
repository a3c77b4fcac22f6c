"""What readers yield and `write` takes: utterances, and the rejections that stand in for them."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import one_line
from jaxtts_data.corpus import record
from jaxtts_data.storage.disk import StrPath


@dataclass(frozen=True)
class Span:
    """An audio file that lies inside another file, such as a member of a tar."""

    path: Path
    offset: int
    size: int
    name: str = ""


@dataclass(frozen=True)
class Command:
    """A shell command that writes an audio file to its standard output."""

    line: str
    folder: Path


Encoded = Path | bytes | Span | Command


@dataclass(frozen=True)
class Tracks:
    """A recording whose channels lie in several files: each file, and its channels to use."""

    parts: tuple[tuple[Encoded, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Utterance:
    """A clip to be stored, with its audio not yet decoded. A label that is not known is "".

    Attributes:
        id: Unique in the corpus. Splits and evaluation draws hash it.
        audio: A file's path, a file's bytes, an array of samples, or None. An array is int16, int32
            or float in [-1, 1], with or without an axis of channels, and needs `sample_rate`.
        sample_rate: The rate of an array. A file knows its own.
        start, end: The part of the audio to keep, in seconds. An end of None or -1 is its end.
        channels: The channels to average, counted from 0. By default, all of them.
        arrays: Numeric arrays, or paths of `.npy` files, by name.
        fields: JSON values, by name. Each becomes a column of the index.
        prepare: Slow work for a worker process. It gets this utterance with `arrays` loaded, and
            returns the one to store, under the same id. It may raise `RejectedError`.
        files: The files that `prepare` reads, so that a resumed run notices when they change.
        notes: Names to count in the summary, if the utterance is stored.
        where: The file and line that it came from, for messages.
    """

    id: str
    _: KW_ONLY
    text: str = ""
    speaker: str = ""
    language: str = ""
    split: str = ""
    audio: StrPath | Encoded | Tracks | Array | None = None
    sample_rate: int | None = None
    start: float = 0.0
    end: float | None = None
    channels: tuple[int, ...] | None = None
    arrays: Mapping[str, Array | StrPath] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)
    prepare: "Callable[[Utterance], Utterance] | None" = None
    files: Sequence[StrPath] = ()
    notes: tuple[str, ...] = ()
    where: str = ""

    def replace(self, **changes: Any) -> "Utterance":
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Rejection:
    """A row that cannot become a record: one line of `rejected.jsonl`.

    Attributes:
        id: The row's id, or "" if even that is unknown.
        reason: A short snake_case name to count it under.
        where: The file and line.
        message: What is wrong, as a sentence.
    """

    id: str
    reason: str
    where: str
    message: str

    def __str__(self) -> str:
        return one_line(f"{self.where or self.id}: {self.message}")


Item = Utterance | Rejection


class RejectedError(InputError):
    """Rejects the row that is being worked on. The rest of the conversion goes on."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return one_line(self.message)

    def at(self, id: str, where: str) -> Rejection:
        return Rejection(id, self.reason, where, self.message)


def files_of(item: Item) -> Iterator[Path]:
    """The files that a worker will open for an item, or the folder that its command runs in."""
    if isinstance(item, Rejection):
        return
    audio = item.audio
    parts = [part for part, _ in audio.parts] if isinstance(audio, Tracks) else [audio]
    for value in (*parts, *item.arrays.values(), *item.files):
        if isinstance(value, Path):
            yield value
        elif isinstance(value, Span):
            yield value.path
        elif isinstance(value, Command):
            yield value.folder


@dataclass
class Extras:
    """A corpus's metadata, shared arrays and notes. A reader may add to them while it reads.

    `ids` and `arrivals` are an export's: see `corpus.names.Lists` and `corpus.arrivals.by_id`.
    """

    metadata: dict[str, Any] = field(default_factory=dict)
    shared: dict[str, Array] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)
    ids: dict[str, Any] = field(default_factory=dict)
    arrivals: dict[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        """Puts the values in their stored form, or raises `InputError` if they have none."""
        try:
            self.metadata = json.loads(json.dumps(self.metadata))
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata must hold plain JSON values: {error}.") from error
        self.shared = {name: np.asarray(array) for name, array in self.shared.items()}
        for name, array in self.shared.items():
            if not isinstance(name, str) or not record.storable(array.dtype):
                raise InputError(f"The shared array {name!r} needs a str as its name, and numbers.")
