"""`attach`: arrays that were computed later, added to a corpus by id."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.base.errors import CorpusError, InputError, OptionError
from jaxtts_data.base.wording import as_lines, counted
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.object_store import on_disk
from jaxtts_data.store import index
from jaxtts_data.store.attaching import attach_array
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import UNFINISHED, Manifest
from jaxtts_data.store.record import check_name

from .arrays import load_arrays, path_or_array
from .intake.paths import clean_id, walk
from .pipeline.destination import abandon, locked
from .summary import by_name
from .utterance import RejectedError, Rejection

_LISTED = 1000


@dataclass(frozen=True)
class Attachment:
    """Attributes:
    attached: How many records got the array now.
    without: How many records still lack it.
    rejected: How many arrays were not stored, by reason.
    rejections: The first 1,000 of those.
    """

    path: Path
    name: str
    attached: int
    without: int
    rejected: dict[str, int]
    rejections: tuple[Rejection, ...]

    def __str__(self) -> str:
        lines = [f"Attached {self.name!r} to {counted(self.attached, 'record')} of {self.path}."]
        if self.without:
            lines.append(f"{counted(self.without, 'record')} without it.")
        if self.rejected:
            lines.append(f"Not stored: {by_name(self.rejected)}.")
        return as_lines([*lines, *(f"  {rejection}" for rejection in self.rejections[:10])])


def attach(
    corpus: StrPath,
    name: str,
    arrays: StrPath | Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
) -> Attachment:
    """Adds an array to records, without rewriting their audio. Open the corpus again to see it.

    A recipe that reads only attached arrays reads no audio. If this fails or is stopped, the corpus
    stays as it was.

    Args:
        corpus: The corpus's folder.
        arrays: Arrays or `.npy` paths by id, as a mapping or as pairs in any order; or a folder
            of `<id>.npy` files.
        strict: Fail at an array that cannot be stored, such as one whose id is unknown.
        overwrite: Replace all that was attached under this name.
        append: Keep that, and add the array to records that lack it.
    """
    path = on_disk(corpus, "A corpus to attach to")
    Manifest.read(path)
    with locked(path):
        base = Folder(path)
        _check_name(base, name, overwrite=overwrite, append=append)
        has = np.zeros(len(base), bool)
        if append and name in base.manifest.attached:
            has = np.array(base.table([index.row_column(name)])[0].is_valid())
        before = int(has.sum())
        rejected: Counter[str] = Counter()
        rejections: list[Rejection] = []

        def entries() -> Iterator[tuple[int, str, Array]]:
            for entry in _entries(base, name, _pairs(arrays), has):
                if not isinstance(entry, Rejection):
                    yield entry
                elif strict:
                    raise InputError(f"{entry} Nothing was attached.")
                else:
                    rejected[entry.reason] += 1
                    rejections.extend([entry][: _LISTED - len(rejections)])
            if rejections and has.sum() == before:
                raise InputError(f"Nothing was attached: {by_name(rejected)}.\n{rejections[0]}")

        try:
            attach_array(base, name, entries(), keep=append)
        except BaseException:
            abandon(path)
            raise
    count = int(has.sum())
    return Attachment(
        path, name, count - before, len(has) - count, dict(rejected), tuple(rejections)
    )


def _check_name(base: Folder, name: str, *, overwrite: bool, append: bool) -> None:
    if overwrite and append:
        raise OptionError("--overwrite and --append contradict each other. Pass one of them.")
    try:
        check_name(name)
    except InputError as error:
        raise OptionError(str(error)) from None
    if any(Path(base.path, UNFINISHED).glob("*.receipt")):
        raise CorpusError(
            f"A conversion into {base.path} was interrupted. Run it again to finish it, or remove "
            f"{base.path / UNFINISHED} to give it up."
        )
    if name in base.manifest.attached:
        if not (overwrite or append):
            raise CorpusError(
                f"{name!r} is attached to {base.path} already. Pass --overwrite to replace it, "
                "or --append to add it to more records."
            )
        if overwrite and (own := int(_holding_their_own(base, name).sum())):
            raise CorpusError(
                f"{name!r} cannot be replaced in {base.path}: it is stored with the audio of "
                f"{counted(own, 'record')} appended later. Nothing was changed. Use another name."
            )
    elif name in base.manifest.arrays or name in base.schema.names:
        raise CorpusError(f"The records of {base.path} have their own {name!r}. Use another name.")


def _holding_their_own(base: Folder, name: str) -> Array:
    """The records that were appended with an array of this name, after it had been attached."""
    if name not in base.manifest.attached:
        return np.zeros(len(base), bool)
    table = base.table([f"{name}.shape", index.row_column(name)])
    return np.asarray(np.array(table[0].is_valid()) & np.array(table[1].is_null()))


def _pairs(arrays: Any) -> Iterable[Any]:
    if not isinstance(arrays, str | os.PathLike):
        return arrays.items() if isinstance(arrays, Mapping) else arrays
    folder = Path(arrays).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Pass the one that holds the <id>.npy files.")
    files = (file for _, files in walk(folder) for file in files if file.suffix.lower() == ".npy")
    return ((clean_id(file.relative_to(folder).as_posix()[:-4]), file) for file in files)


def _entries(
    base: Folder, name: str, pairs: Iterable[Any], has: Array
) -> Iterator[tuple[int, str, Array] | Rejection]:
    """Marks in `has` each record that it yields."""
    hashes = base.table([index.ID_HASH])[0].to_numpy()
    order = np.argsort(hashes)
    hashes = hashes[order]
    inline = _holding_their_own(base, name)
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"arrays must yield pairs of an id and an array, not {type(pair)}.")
        id = str(pair[0])
        place = min(int(hashes.searchsorted(np.uint64(digest64(id)))), len(hashes) - 1)
        position = int(order[place])
        try:
            if int(hashes[place]) != digest64(id):
                example = base.read(0, ())["id"]
                raise RejectedError("unknown_id", f"No record has this id. One is {example!r}.")
            if has[position] or inline[position]:
                raise RejectedError("duplicate_id", f"The record has {name!r} already.")
            array = load_arrays({name: path_or_array(pair[1])})[name]
        except RejectedError as error:
            yield error.at(id, "")
        else:
            has[position] = True
            yield position, id, array
