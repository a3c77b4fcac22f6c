"""Text without audio: lines of text, JSON Lines, Parquet, or a saved Hugging Face dataset."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import some_of

from ..intake import jsons, parquet, text
from ..intake.cells import label
from ..intake.columns import Columns
from ..intake.names import column_key
from ..options import option
from ..source import GUESS, Match, Source
from ..utterance import Item, RejectedError, Rejection, Utterance, transcribed
from . import text_files

_LABELS = ("text", "speaker", "language", "split")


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
    if source.path.is_dir() and not text_files.is_saved_dataset(source.path):
        return None
    try:
        files = [file for part in text_files.parts(source) for file in part.files]
        keys = _keys(files[0], source) if files else []
    except InputError:
        return None  # It may be another reader's.
    return match if len(keys) == 1 and _roles(options, tuple(keys)).get("text") in keys else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    parts = text_files.parts(source)
    if not parts:
        raise InputError(f"{source.path} holds no .txt, .jsonl, .json, .parquet or .arrow file.")
    for part in parts:
        ids = (f"{options.id_prefix}{part.name}:{number}" for number in itertools.count(1))
        for file in part.files:
            kind = text_files.kind(file, source)
            if kind != "lines":
                yield from _records(file, kind, source, options, ids, part.split)
                continue
            if options.text_column and file == source.path:
                raise OptionError(
                    f"{file} is plain text, with no columns. Leave out --text-column."
                )
            name = source.name(file)
            for number, line in text.lines(file, source):
                where = f"{name}, line {number}"
                yield transcribed(Utterance(next(ids), text=line, split=part.split, where=where))


def _records(
    file: Path,
    kind: text_files.Kind,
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
    rows = (
        jsons.json_entries(file, source)
        if kind == "json"
        else parquet.parquet_entries(file, source)
    )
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
            )
        )


@functools.lru_cache(256)
def _roles(options: Options, keys: tuple[str, ...]) -> dict[str, str]:
    roles = Columns(text_column=options.text_column).roles(keys)
    return {role: roles[role] for role in _LABELS if role in roles}


def _keys(file: Path, source: Source) -> list[str]:
    """A file's columns, as far as its start shows them."""
    kind = text_files.kind(file, source)
    if kind == "columns":
        schema = parquet.schema_of(file)
        return [column_key(name) for name in schema.names] if schema else []
    rows = jsons.first_objects(file, source) if kind == "json" else []
    return list(dict.fromkeys(key for row in rows for key in row))
