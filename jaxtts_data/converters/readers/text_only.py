"""Text without audio: lines of text, JSON Lines, Parquet, or a saved Hugging Face dataset."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import AS_WRITTEN, are_timed, label, transcribed
from jaxtts_data.converters.manifests.columns import Columns
from jaxtts_data.converters.manifests.json_and_arrow import (
    JSON_SUFFIXES,
    column_types,
    first_objects,
    json_entries,
    parquet_entries,
)
from jaxtts_data.converters.manifests.paths import clean_id, walk
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import GUESS, Match, Reader, Source, split_of
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance

Kind = Literal["lines", "json", "columns"]
_SUFFIXES = (".txt", ".text", ".parquet", ".arrow", *JSON_SUFFIXES)
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_LABELS = ("text", "speaker", "language", "split")


@dataclass(frozen=True)
class _Part:
    """Files whose texts are numbered together. With the name "book", the first id is "book:1"."""

    name: str
    files: tuple[Path, ...]
    split: str


@dataclass(frozen=True)
class Options:
    text_column: str | None = option(None, "The column of text.")
    id_prefix: str = option("", "Starts every id, to tell sources apart when appending.")


def find(source: Source, options: Options) -> Match | None:
    """Without `--format text`, this claims only a table whose one column is text.

    Any other column might lead to audio, which this reader would lose.
    """
    match = Match((source.path,), GUESS + 1)
    if source.named:
        return match
    if source.path.is_dir() and not _is_saved_dataset(source.path):
        return None
    try:
        files = [file for part in _parts(source) for file in part.files]
        keys = _keys(files[0], source) if files else []
    except InputError:
        return None  # It may be another reader's.
    return match if len(keys) == 1 and _roles(options, tuple(keys)).get("text") in keys else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    parts = _parts(source)
    if not parts:
        raise InputError(f"{source.path} holds no .txt, .jsonl, .json, .parquet or .arrow file.")
    for part in parts:
        ids = (f"{options.id_prefix}{part.name}:{number}" for number in itertools.count(1))
        for file in part.files:
            kind = _kind(file, source)
            if kind != "lines":
                yield from _records(file, kind, source, options, ids, part.split)
                continue
            if options.text_column and file == source.path:
                raise OptionError(
                    f"{file} is plain text, with no columns. Leave out --text-column."
                )
            name = source.name(file)
            first = [line for _, line in text.head(file, source)]
            if are_timed(first) and not source.intake.as_written:
                message = (
                    "It holds times, as subtitles do. Keep only the words, or put it beside its "
                    f"recording and pass --format cues. {AS_WRITTEN}"
                )
                yield Rejection("", "not_a_transcript", name, message)
                continue
            for number, line in text.lines(file, source):
                where = f"{name}, line {number}"
                yield transcribed(
                    Utterance(next(ids), text=line, split=part.split, where=where), source
                )


def _is_saved_dataset(folder: Path) -> bool:
    """Whether `datasets` wrote this folder with `save_to_disk`."""
    names = ("state.json", "dataset_info.json")
    return (folder / "dataset_dict.json").is_file() or all((folder / n).is_file() for n in names)


def _parts(source: Source) -> list[_Part]:
    """What there is to read, in order. Other files in a folder are counted in a note."""
    if _is_saved_dataset(source.path):
        return list(_saved(source.path, source))
    found: list[_Part] = []
    files = [] if source.path.is_dir() else [source.path]
    saved: list[Path] = []
    for folder, inside in walk(source.path) if source.path.is_dir() else ():
        if any(folder.is_relative_to(dataset) for dataset in saved):
            continue
        if _is_saved_dataset(folder):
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
        found.append(_Part(short if counts[short] == 1 else name, (file,), split))
    return found


def _kind(path: Path, source: Source) -> Kind:
    if path.suffix.lower() in (".parquet", ".arrow"):
        return "columns"
    if _suffix(path) in (".csv", ".tsv"):
        raise InputError(
            f"{path} is a table. Leave out --format text, and pass --audio-column none. "
            "If each line is one utterance, rename it to end in .txt."
        )
    first = text.glance(path, source, text.lines, 1)
    is_json = _suffix(path) in JSON_SUFFIXES or any(line.startswith('{"') for _, line in first)
    return "json" if is_json else "lines"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _saved(folder: Path, source: Source, split: str = "") -> Iterator[_Part]:
    """A saved dataset's splits. Its folders may also hold caches, which are not part of it."""
    if (folder / "dataset_dict.json").is_file() and not split:
        for name in _listed(folder / "dataset_dict.json", "splits", source):
            yield from _saved(folder / str(name), source, str(name))
        return
    state = folder / "state.json"
    entries = _listed(state, "data_files", source)
    cells = first_objects(state, source)[0]
    if cells.get("indices_data_files") or cells.get("indices_files"):
        raise InputError(
            f"{folder} was saved as a selection of its rows. Load it, and save it again with a "
            "recent release of datasets."
        )
    files = tuple(folder / str(e.get("filename") if isinstance(e, dict) else e) for e in entries)
    split = split or str(cells.get("split") or "")
    yield _Part(split or "row" if folder == source.path else source.name(folder), files, split)


def _listed(path: Path, key: str, source: Source) -> list[Any]:
    value = next(iter(first_objects(path, source)), {}).get(key)
    if not isinstance(value, list):
        raise InputError(f"{path} is missing or damaged. Save the dataset again.")
    return value


def _records(
    file: Path,
    kind: Kind,
    source: Source,
    options: Options,
    ids: Iterator[str],
    split: str,
) -> Iterator[Item]:
    keys = _keys(file, source)
    roles = _roles(options, tuple(keys))
    if keys and roles.get("text") not in keys:
        wanted = repr(options.text_column) if options.text_column else "for the text"
        raise InputError(
            f"{source.name(file)} has no column {wanted}. It has {some_of(keys, 30)}. "
            "Name the right one with --text-column."
        )
    if others := [key for key in keys if key not in roles.values()]:
        source.notes[f"file_with_other_columns ({some_of(others, 6)})"] += 1
    rows = json_entries(file, source) if kind == "json" else parquet_entries(file, source)
    for row in rows:
        id = next(ids)
        if isinstance(row, Rejection):
            yield Rejection(id, row.reason, row.where, row.message)
            continue
        try:
            own = _roles(options, tuple(row.cells))
            cells = {role: label(row.cells.get(key), role) for role, key in own.items()}
        except RejectedError as error:
            yield error.at(id, row.where)
            continue
        yield transcribed(
            Utterance(
                id,
                text=cells.get("text", ""),
                speaker=cells.get("speaker", ""),
                language=cells.get("language", ""),
                split=cells.get("split") or split,
                where=row.where,
            ),
            source,
        )


@functools.lru_cache(256)
def _roles(options: Options, keys: tuple[str, ...]) -> dict[str, str]:
    roles = Columns(text_column=options.text_column).roles(keys)
    return {role: roles[role] for role in _LABELS if role in roles}


def _keys(file: Path, source: Source) -> list[str]:
    """A file's columns, as far as its start shows them."""
    kind = _kind(file, source)
    if kind == "columns":
        return list(column_types(file, source) or ())
    rows = first_objects(file, source) if kind == "json" else []
    return list(dict.fromkeys(key for row in rows for key in row))


TEXT = Reader(
    "Text without audio: lines of text, JSON Lines, Parquet, or a saved Hugging Face dataset.",
    find,
    read,
    Options,
)
