"""What the corpora that come as a tree of speakers' folders have in common."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.paths import Locator
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Item, RejectedError, Utterance, transcribed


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
