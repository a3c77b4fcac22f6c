"""What a reader is given, and what it answers when asked whether a source is its own."""

import codecs
import contextlib
import heapq
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

from jaxtts_data.errors import OptionError
from jaxtts_data.store.manifest import INDEX, SHARDS, UNFINISHED

from .extras import Extras
from .intake.names import AUDIO_SUFFIXES, is_audio_name
from .options import option

# How sure a match is. The highest wins, and a tie is an error that names both.
GUESS, GENERIC, MANIFEST, LAYOUT = 0, 10, 20, 40

_SPLITS = re.compile(
    r"(?<![a-z])(train|training|validation|valid|val|dev|eval|test)(?![a-z])", re.IGNORECASE
)
_LIST_NAME = re.compile(r"\.[ct]sv|meta|manifest|list|train|val|dev|test", re.IGNORECASE)
_JUNK = ("__MACOSX", "lost+found")
_MOST_CANDIDATES = 200


@dataclass(frozen=True)
class Intake:
    """The options that every format takes."""

    audio_root: Path | None = option(None, "Where the audio is, if the manifest's paths are wrong.")
    encoding: str | None = option(None, "Of text files that are not Unicode, such as cp1252.")
    separator: str | None = option(None, "Between a table's cells: one character, or 'tab'.")
    quoting: Literal["csv", "none"] | None = option(
        None, "Whether quotes wrap a table's cells (csv) or belong to its text (none)."
    )

    def __post_init__(self) -> None:
        if self.audio_root is not None and not self.audio_root.is_dir():
            raise OptionError(f"--audio-root {self.audio_root} is not a folder.")
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\n'):
            raise OptionError(f"--separator must be one character or 'tab': {self.separator!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise OptionError(
                f"--encoding {self.encoding!r} is not known. Try cp1252, cp1251, gbk or shift_jis."
            ) from None


@dataclass(frozen=True)
class Match:
    """Attributes:
    inputs: The manifests or folders to read.
    others: Files of the same format that will not be read.
    undecided: The inputs are alternatives, and the user must choose.
    """

    inputs: tuple[Path, ...]
    rank: int
    others: tuple[Path, ...] = ()
    undecided: bool = False


@dataclass(frozen=True)
class Source:
    """Attributes:
    path: SRC, as an absolute path.
    named: The user named the format, so a doubtful source is to be read and not passed over.
    extras: Takes the corpus's `metadata` and `shared` arrays.
    lenient: Any bytes pass for text. See `tolerant`.
    """

    path: Path
    intake: Intake = field(default_factory=Intake)
    named: bool = False
    extras: Extras = field(default_factory=Extras)
    lenient: bool = False

    @property
    def notes(self) -> Counter[str]:
        return self.extras.notes

    @cached_property
    def folder(self) -> Path:
        """SRC, or the folder that it is in."""
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def files(self) -> list[Path]:
        """SRC if it is a file, or else the visible files directly in it."""
        return self.listing(self.path)[0] if self.path.is_dir() else [self.path]

    @cached_property
    def listing(self) -> Callable[[Path], tuple[list[Path], list[Path]]]:
        """`listing` for `find`: every reader looks into the same folders, and some are huge."""
        return lru_cache(1024)(_glimpse)

    def child(self, folder: Path, name: str) -> Path | None:
        """What a folder holds under this name, in any letter case."""
        if os.path.exists(folder / name):  # noqa: PTH110 (Path's raises without permission)
            return folder / name
        paths = itertools.chain(*self.listing(folder))
        return next((path for path in paths if path.name.lower() == name.lower()), None)

    def is_another_file(self, path: Path) -> bool:
        """Whether SRC names one file, and not this one."""
        return self.path != path and not self.path.is_dir()

    def tolerant(self) -> "Source":
        """This source, but taking any bytes for text: for a glance, or for ASCII columns."""
        return Source(self.path, Intake(encoding="latin-1"), lenient=True)

    def name(self, path: Path) -> str:
        """What to call a file in a message, without this machine's folders."""
        inside = path != self.folder and path.is_relative_to(self.folder)
        return path.relative_to(self.folder).as_posix() if inside else path.name

    def manifests(
        self, suffixes: Iterable[str], fits: Callable[[Path], bool], rank: int
    ) -> Match | None:
        """Looks for manifests by content: SRC itself, or the files in it with these suffixes.

        One named `metadata` wins. Several are read together if each names another split.
        """
        if not self.path.is_dir():
            return Match((self.path,), rank) if self.named or fits(self.path) else None
        endings = tuple(suffix + gz for suffix in suffixes for gz in ("", ".gz"))
        candidates = [file for file in self.files if file.name.lower().endswith(endings)]
        # There may be a million transcripts beside them.
        candidates.sort(key=lambda file: not _LIST_NAME.search(file.name))
        found = [
            f for f in candidates[:_MOST_CANDIDATES] if not (f.suffix == ".txt" and is_sidecar(f))
        ]
        found = [file for file in found if fits(file)]
        main = [file for file in found if stem(file).lower() == "metadata"]
        if len(main) == 1:
            return Match(tuple(main), rank + 15, tuple(f for f in found if f not in main))
        splits = {split_of(file) for file in found}
        undecided = len(found) > 1 and (len(splits) < len(found) or "" in splits)
        return Match(tuple(found), rank, undecided=undecided) if found else None


def listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's files and its folders, sorted, without hidden ones and what macOS leaves."""
    with os.scandir(folder) as entries:
        names = sorted((e.name, e.is_dir()) for e in entries if e.name[0] != ".")
    files = [folder / name for name, is_folder in names if not is_folder]
    return files, [folder / name for name, is_folder in names if is_folder and name not in _JUNK]


def _glimpse(folder: Path) -> tuple[list[Path], list[Path]]:
    """As `listing`, but with only the first thousand audio files, and none if it is locked."""
    names: list[tuple[str, bool]] = []
    clips: list[tuple[str, bool]] = []
    with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] != "." and entry.name not in _JUNK:
                is_clip = is_audio_name(entry.name) and not entry.is_dir()
                (clips if is_clip else names).append((entry.name, entry.is_dir()))
    if (SHARDS, True) in names and {(INDEX, False), (UNFINISHED, True)} & set(names):
        return [], []  # A converted corpus, perhaps the one that is being written.
    names = sorted(names + heapq.nsmallest(1000, clips))
    files = [folder / name for name, is_folder in names if not is_folder]
    return files, [folder / name for name, is_folder in names if is_folder]


def is_sidecar(path: Path) -> bool:
    """Whether a file describes the one audio file of its name."""
    return any(
        path.with_name(name + suffix).exists()
        for name in {stem(path), path.stem}
        for suffix in AUDIO_SUFFIXES[:6]
    )


def stem(path: Path) -> str:
    """A file's name up to its first dot."""
    return path.name.partition(".")[0]


def split_of(path: Path) -> str:
    """The split that a file's name mentions, such as "train" for metadata_train.csv, or ""."""
    found = _SPLITS.findall(path.name)
    return str(found[0]).lower() if len(found) == 1 else ""
