"""What a reader is given, and what it answers when asked whether a source is its own."""

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.languages import is_language
from jaxtts_data.converters.folders import (
    AUDIO_FOLDERS,
    Contents,
    Listing,
    Survey,
    stem,
    without_clips,
)
from jaxtts_data.converters.options import option
from jaxtts_data.converters.utterance import Extras, Item
from jaxtts_data.corpus.record import Codec
from jaxtts_data.storage.remote_path import is_file, is_folder

# How sure a match is. The highest wins, and a tie is an error that names both.
GUESS = 0  # Files of a kind that anything may hold, such as bare audio.
BESIDE = 5  # Files named as the recordings beside them, which any manifest overrules.
GENERIC = 10  # A kind of file that many formats share, such as any table.
MANIFEST = 20  # A manifest with this format's own header, keys or shape of line.
LAYOUT = 40  # Folders and names that only one data set has.
# What a manifest gains by the name `metadata`. It beats a format of the next rank, but no layout.
_METADATA_BONUS = 15

_SPLITS = re.compile(
    r"(?<![a-z])(train|training|validation|valid|val|dev|eval|test)(?![a-z])", re.IGNORECASE
)
_LIST_NAME = re.compile(r"\.[ct]sv|meta|manifest|list|train|val|dev|test", re.IGNORECASE)
_OTHER_SPLITS = re.compile(
    r"(other|held[-_]?out|hold[-_]?out|(in)?validated|unlabell?ed|unsupervised)([-_]?\d+)?",
    re.IGNORECASE,
)
# How many files are tried by their suffix alone. Any others are found by the clips that they name.
_MOST_CANDIDATES = 200


@dataclass(frozen=True)
class Intake:
    """The options that every format takes."""

    audio_root: Path | None = option(None, "Where the audio is, if the manifest's paths are wrong.")
    encoding: str | None = option(None, "Of text files that are not UTF-8, such as cp1252.")
    separator: str | None = option(None, "Between a table's cells: one character, or 'tab'.")
    quoting: Literal["csv", "none"] | None = option(
        None, "Whether quotes wrap a table's cells (csv) or belong to its text (none)."
    )
    skip_column: tuple[str, ...] = option((), "A column to leave out, spelled exactly. Repeatable.")
    as_written: bool = option(False, "Store texts even if they look damaged, or hold times.")

    def __post_init__(self) -> None:
        if self.audio_root is not None and not self.audio_root.is_dir():
            raise OptionError(f"--audio-root {self.audio_root} is not a folder.")
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise OptionError(f"--separator must be one character or 'tab': {self.separator!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise OptionError(
                f"--encoding {self.encoding!r} is not known. Try cp1252, cp1251, gbk or shift_jis."
            ) from None


@dataclass(frozen=True)
class Match:
    """A reader's answer that a source is in its format.

    Attributes:
        inputs: The manifests or folders to read.
        rank: How sure the reader is, from `GUESS` to `LAYOUT`.
        others: Files of the same format that will not be read.
        undecided: The inputs are alternatives, and the user must choose.
        codec: How to store the audio, unless the user says.
    """

    inputs: tuple[Path, ...]
    rank: int
    others: tuple[Path, ...] = ()
    undecided: bool = False
    codec: Codec = "pcm16"


@dataclass(frozen=True)
class Reader:
    """One format. `readers/__init__.py` says what `find` and `read` must do.

    Attributes:
        summary: One line that tells users what it reads.
        options: A dataclass of the format's own flags, if it has any.
    """

    summary: str
    find: Callable[["Source", Any], Match | None]
    read: Callable[["Source", Any, Sequence[Path]], Iterable[Item]]
    options: type | None = None


@dataclass(frozen=True)
class Source:
    """What the user asked to convert.

    Attributes:
        path: SRC, as an absolute path.
        named: The user named the format, so a doubtful source is to be read and not passed over.
        extras: Takes the corpus's `metadata` and `shared` arrays.
        lenient: Bytes that cannot be decoded are replaced, and raise no error.
        candidates: The files to try as manifests, whatever their suffixes.
    """

    path: Path
    intake: Intake = field(default_factory=Intake)
    named: bool = False
    extras: Extras = field(default_factory=Extras)
    lenient: bool = False
    candidates: tuple[Path, ...] = ()

    @property
    def notes(self) -> Counter[str]:
        return self.extras.notes

    @cached_property
    def folder(self) -> Path:
        """SRC, or the folder that it is in."""
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def files(self) -> list[Path]:
        """SRC if it is a file, or else the visible files directly in it that are not audio."""
        return self.listing(self.path).files if self.path.is_dir() else [self.path]

    @cached_property
    def listing(self) -> Callable[[Path], Listing]:
        """Gives a folder's files that are not audio, and its folders. The result is cached."""
        return lru_cache(1024)(without_clips)

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self.path)

    @cached_property
    def _loose_files(self) -> list[Path]:
        """The files directly in SRC that are no clip's transcript, likely manifests first."""
        contents = Contents.of(self.path)
        names = set(contents.files) - set(contents.transcripts().values())
        names = {name for name in names if not name.lower().endswith(".original.txt")}
        return [self.path / n for n in sorted(names, key=lambda n: (not _LIST_NAME.search(n), n))]

    def split_by_place(self, path: Path) -> str:
        """The split of a file that lies in a folder such as `heldout/`, or is named so, or "".

        A folder is a split if splits are often named so, or if it lies beside one such as `train/`.
        """
        if not self.path.is_dir() or not path.is_relative_to(self.path):
            return ""
        parent = self.path
        for name in path.relative_to(self.path).parts[:-1]:
            files, folders = self.listing(parent)
            saved = parent / "dataset_dict.json" in files
            beside = any(_SPLITS.match(folder.name) for folder in folders)
            ordinary = name.lower() in ("data", *AUDIO_FOLDERS) or is_language(name)
            if saved or _OTHER_SPLITS.fullmatch(name) or (beside and not ordinary):
                return name
            parent /= name
        return named[1] if (named := _OTHER_SPLITS.fullmatch(stem(path))) else ""

    def child(self, folder: Path, name: str) -> Path | None:
        """What a folder holds under this name, in any letter case."""
        if is_file(folder, name) or is_folder(folder, name):
            return folder / name
        paths = itertools.chain(*self.listing(folder))
        return next((path for path in paths if path.name.lower() == name.lower()), None)

    def is_another_file(self, path: Path) -> bool:
        """Whether SRC names one file, and not this one."""
        return self.path != path and not self.path.is_dir()

    def tolerant(self) -> "Source":
        """A lenient copy with notes of its own: for a glance, or where only ASCII is used."""
        return Source(self.path, self.intake, lenient=True)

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
        by_suffix = (file for file in self._loose_files if file.name.lower().endswith(endings))
        found = list(filter(fits, self.candidates or itertools.islice(by_suffix, _MOST_CANDIDATES)))
        main = [file for file in found if stem(file).lower() == "metadata"]
        if len(main) == 1:
            return Match(
                tuple(main), rank + _METADATA_BONUS, tuple(f for f in found if f not in main)
            )
        splits = {split_of(file) for file in found}
        undecided = len(found) > 1 and (len(splits) < len(found) or "" in splits)
        return Match(tuple(found), rank, undecided=undecided) if found else None


def split_of(path: Path) -> str:
    """The split that a file's name mentions, such as "train" for metadata_train.csv, or ""."""
    found = _SPLITS.findall(path.name)
    return str(found[0]).lower() if len(found) == 1 else ""


def split_in_path(source: Source, path: Path) -> str:
    """The split that the deepest name below SRC mentions: "train" for `train/bucket1`, or ""."""
    parts = path.relative_to(source.folder).parts
    return next(filter(None, (split_of(Path(part)) for part in reversed(parts))), "")


def are_alternatives(splits: Sequence[str]) -> bool:
    """Whether the user must choose among datasets with these splits, one for each dataset.

    Datasets are read together only if each has a split of its own. Otherwise one may be a copy or
    a part of another.
    """
    return len(splits) > 1 and (len(set(splits)) < len(splits) or "" in splits)


def folders_with(source: Source, holds: Callable[[Path], bool], depth: int) -> list[Path]:
    """The topmost folders that pass a test, from SRC to `depth` below it, in order.

    SRC may also be a file in such a folder.
    """

    def search(folder: Path, left: int) -> Iterator[Path]:
        if holds(folder):
            yield folder
        elif left:
            for path in source.listing(folder).folders:
                yield from search(path, left - 1)

    return list(search(source.folder, depth if source.path.is_dir() else 0))


def has_file(source: Source, pattern: re.Pattern[str], depth: int) -> bool:
    """Whether a file's name matches, in SRC or at most `depth` folders below it."""
    return any(
        len(folder.parts) - len(source.path.parts) <= depth and any(map(pattern.fullmatch, names))
        for folder, names in source.survey.files.items()
    )


def files_below(source: Source, pattern: re.Pattern[str], depth: int) -> list[Path]:
    """SRC if its name matches, or else all files below it that do, if one is within `depth`."""
    if not source.path.is_dir():
        return [source.path] if pattern.fullmatch(source.path.name) else []
    folders = source.survey.files.items() if has_file(source, pattern, depth) else ()
    return [folder / name for folder, names in folders for name in names if pattern.fullmatch(name)]
