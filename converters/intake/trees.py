"""What the corpora that come as a tree of speakers' folders have in common."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..source import Source
from ..utterance import Item, RejectedError, Utterance, transcribed
from . import text
from .paths import Locator

_WIDEST = 200


def folders_with(source: Source, holds: Callable[[Path], bool], depth: int) -> list[Path]:
    """The topmost folders that pass a test, from SRC to `depth` below it, in order.

    SRC may also be a file in such a folder. A folder with hundreds of folders in it is taken for
    one of speakers, and not searched.
    """

    def search(folder: Path, left: int) -> Iterator[Path]:
        if holds(folder):
            yield folder
        elif left and len(inner := source.listing(folder)[1]) <= _WIDEST:
            for path in inner:
                yield from search(path, left - 1)

    return list(search(source.folder, depth if source.path.is_dir() else 0))


def has_file(source: Source, pattern: re.Pattern[str], depth: int) -> bool:
    """Whether a name matches, in a quick look down the first few branches of SRC."""

    def search(folder: Path, left: int) -> bool:
        files, folders = source.listing(folder)
        if any(pattern.fullmatch(file.name) for file in files[:1000]):
            return True
        branches = folders[: 12 if left == depth else 2]
        return left > 0 and any(search(inner, left - 1) for inner in branches)

    return source.path.is_dir() and search(source.path, depth)


def files_below(source: Source, pattern: re.Pattern[str], depth: int) -> list[Path]:
    """SRC if its name matches, or else the files that do, to `depth` folders below it."""

    def search(folder: Path, left: int) -> Iterator[Path]:
        files, folders = source.listing(folder)
        yield from (file for file in files if pattern.fullmatch(file.name))
        for inner in folders if left and len(folders) <= _WIDEST else ():
            yield from search(inner, left - 1)

    if source.path.is_dir():
        return list(search(source.path, depth))
    return [source.path] if pattern.fullmatch(source.path.name) else []


def located(locator: Locator, written: str, folder: Path, utterance: Utterance) -> Item:
    """The utterance with its audio file, or its rejection for lack of that or of text."""
    try:
        return transcribed(utterance.replace(audio=locator.audio(written, folder)))
    except RejectedError as error:
        return error.at(utterance.id, utterance.where)


def genders(source: Source, folder: Path, name: str) -> dict[str, dict[str, Any]]:
    """Each speaker's fields, from a `speaker | gender | ...` table in `folder` or just above."""
    path = source.child(folder, name) or source.child(folder.parent, name)
    found = {}
    # Only the first two cells are used, so a name in a legacy encoding does no harm.
    for _, line in text.lines(path, source.tolerant()) if path else ():
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) > 1 and cells[1] in ("F", "M"):
            found[cells[0]] = {"gender": cells[1]}
    return found


def librivox_subset(chapter: Path) -> str:
    """The split of `<subset>/<speaker>/<chapter>`, such as "train-clean-100"."""
    name = chapter.parent.parent.name
    return name if re.match(r"(train|dev|test)\b", name) else ""
