"""The files that make up a corpus of text, and what kind each one is."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxtts_data.base.errors import InputError

from ..intake import jsons, text
from ..intake.paths import clean_id, walk
from ..source import Source, split_of

Kind = Literal["lines", "json", "columns"]
_SUFFIXES = (".txt", ".text", ".parquet", ".arrow", *jsons.SUFFIXES)
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")


@dataclass(frozen=True)
class Part:
    """Files whose texts are numbered together. With the name "book", the first id is "book:1"."""

    name: str
    files: tuple[Path, ...]
    split: str


def is_saved_dataset(folder: Path) -> bool:
    """Whether `datasets` wrote this folder with `save_to_disk`."""
    names = ("state.json", "dataset_info.json")
    return (folder / "dataset_dict.json").is_file() or all((folder / n).is_file() for n in names)


def parts(source: Source) -> list[Part]:
    """What there is to read, in order. Other files in a folder are counted in a note."""
    if is_saved_dataset(source.path):
        return list(_saved(source.path, source))
    found: list[Part] = []
    files = [] if source.path.is_dir() else [source.path]
    saved: list[Path] = []
    for folder, inside in walk(source.path) if source.path.is_dir() else ():
        if any(folder.is_relative_to(dataset) for dataset in saved):
            continue
        if is_saved_dataset(folder):
            saved.append(folder)
            found += _saved(folder, source)
        else:
            taken = [f for f in inside if _suffix(f) in _SUFFIXES and f.name not in _DESCRIPTIONS]
            source.notes["file_not_read"] += len(inside) - len(taken)
            files += taken
    names = [clean_id(source.name(file)) for file in files]
    bare = [name[: name.lower().rfind(_suffix(Path(name)))] for name in names]
    counts = Counter(bare)
    splits = [
        split_of(f) or split_of(Path(name).parent) or source.split_by_place(f)
        for f, name in zip(files, names, strict=True)
    ]
    # One book among many may well have "train" in its title.
    splits = splits if all(splits) else [""] * len(files)
    for file, name, short, split in zip(files, names, bare, splits, strict=True):
        found.append(Part(short if counts[short] == 1 else name, (file,), split))
    return found


def kind(path: Path, source: Source) -> Kind:
    if path.suffix.lower() in (".parquet", ".arrow"):
        return "columns"
    if _suffix(path) in (".csv", ".tsv"):
        raise InputError(
            f"{path} is a table. Leave out --format text, and pass --audio-column none. "
            "If each line is one utterance, rename it to end in .txt."
        )
    first = text.glance(path, source, text.lines, 1)
    is_json = _suffix(path) in jsons.SUFFIXES or any(line.startswith('{"') for _, line in first)
    return "json" if is_json else "lines"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _saved(folder: Path, source: Source, split: str = "") -> Iterator[Part]:
    """A saved dataset's splits. Its folders may also hold caches, which are not part of it."""
    if (folder / "dataset_dict.json").is_file() and not split:
        for name in _listed(folder / "dataset_dict.json", "splits", source):
            yield from _saved(folder / str(name), source, str(name))
        return
    state = folder / "state.json"
    entries = _listed(state, "data_files", source)
    cells = jsons.first_objects(state, source)[0]
    if cells.get("indices_data_files") or cells.get("indices_files"):
        raise InputError(
            f"{folder} was saved as a selection of its rows. Load it, and save it again with a "
            "recent release of datasets."
        )
    files = tuple(folder / str(e.get("filename") if isinstance(e, dict) else e) for e in entries)
    split = split or str(cells.get("split") or "")
    yield Part(split or "row" if folder == source.path else source.name(folder), files, split)


def _listed(path: Path, key: str, source: Source) -> list[Any]:
    value = next(iter(jsons.first_objects(path, source)), {}).get(key)
    if not isinstance(value, list):
        raise InputError(f"{path} is missing or damaged. Save the dataset again.")
    return value
