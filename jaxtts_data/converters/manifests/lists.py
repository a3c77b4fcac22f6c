"""Reading any table or JSON manifest. Without a header, the cells decide the columns' roles."""

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.converters.folders import is_audio_name
from jaxtts_data.converters.manifests import jsons, misfits, roles
from jaxtts_data.converters.manifests.columns import ROLES, Columns, column_key
from jaxtts_data.converters.manifests.paths import Locator, audio_folders
from jaxtts_data.converters.manifests.tables import EVIDENCE_LINES, Entry, Table, filled_width
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError, Rejection

_MEASURED_CLIPS = 200


@dataclass(frozen=True)
class ListOptions(Columns):
    """The options of a format whose tables may lack a header."""

    columns: str | None = option(
        None, "Names for a table's columns, in order, such as audio,speaker,language,text."
    )

    @property
    def names(self) -> list[str] | None:
        if self.columns is None:
            return None
        return [column_key(name) for name in re.split(r"[,|]", self.columns)]


def sniff(path: Path, source: Source, options: ListOptions) -> Table | None:
    """The file as a table, or None. Names that the user gave also mark a line as its header."""
    return Table.sniff(path, source, {*options.named.values(), *(options.names or ())})


def audio_place(table: Table) -> int | None:
    """The index of the first column that holds mostly names of audio files."""
    for place, cells in enumerate(zip(*table.sample, strict=True)):
        if 2 * sum(map(is_audio_name, cells)) >= len(cells):
            return place
    return None


def keys_of(path: Path, source: Source, options: ListOptions) -> list[str]:
    """The names of the columns of a table or of JSON objects, from a glance."""
    if objects := jsons.first_objects(path, source):
        return list(dict.fromkeys(key for cells in objects for key in cells))
    table = sniff(path, source, options)
    return (options.names or table.header or []) if table else []


def first_entries(path: Path, source: Source, options: ListOptions) -> list[dict[str, Any]]:
    """The first JSON objects, or the first lines of a table with a header, as cells by name."""
    if objects := jsons.first_objects(path, source):
        return objects
    table = sniff(path, source, options)
    if table is None or table.header is None:
        return []
    return [dict(zip(table.header, cells, strict=True)) for cells in table.sample]


def any_entries(path: Path, source: Source, options: ListOptions) -> Iterator[Entry | Rejection]:
    """The entries of JSON or of a table, whichever the file holds."""
    if jsons.first_objects(path, source):
        return jsons.json_entries(path, source)
    return table_entries([path], source, options)


def table_entries(
    paths: Sequence[Path], source: Source, options: ListOptions, *, id_is_audio: bool = False
) -> Iterator[Entry | Rejection]:
    """The entries of tables, under the names that the user, the header or the contents give.

    With `id_is_audio`, a table without a column of audio names its files by id, as LJSpeech does.
    """
    for path in paths:
        table = sniff(path, source, options)
        if table is None:
            raise InputError(
                f"{path} is not a table: it is empty, or its lines have no bar, tab, comma or "
                "semicolon between cells. For another character, pass --separator."
            )
        if options.names and table.header and len(options.names) != len(table.header):
            raise OptionError(f"--columns must name all {len(table.header)} columns of {path}.")
        if names := options.names or table.header:
            _check_count(table, names)
            by_role = options.roles(names)
            if id_is_audio and "audio" not in by_role:
                names = ["audio" if name == by_role.get("id") else name for name in names]
            yield from table.rows(names)
        else:
            yield from _rows_without_header(table)


def _check_count(table: Table, names: list[str]) -> None:
    """Refuses names for a table without a header that would fit none of its lines."""
    if table.header or any(filled_width(c) <= len(names) <= len(c) for c in table.cells()):
        return
    columns = _columns(table, _evidence(table))
    likeliest = _naming(table, columns).names
    raise OptionError(
        f"--columns has {len(names)} names, but {table.source.name(table.path)} has "
        f"{len(columns)} columns. {_advice(columns, likeliest)}"
    )


def _rows_without_header(table: Table) -> Iterator[Entry | Rejection]:
    lines, audio = _evidence(table), audio_place(table) or 0
    separator = table.splitter.separator
    if separator not in ",;" and audio == 0 and _third_cell_is_optional(lines):
        rows = table.rows(["audio", "raw_text", "normalized_text"], optional_last=True)
        return _rejecting(rows, _has_stray_third_cell)
    columns = _columns(table, lines)
    names, sure = _naming(table, columns)
    if not sure and separator not in ",;" and (narrower := _without_stray_cells(columns)):
        fewer = _naming(table, narrower) if audio < len(narrower) else None
        if fewer and fewer.sure and fewer.names[-1] == "text":
            return table.rows(fewer.names)
    quote = ""
    if separator in ",;" and len(columns) > 2:
        # "a.wav,Well, hello" is one text with a comma in it, and not the speaker "Well".
        speakers = columns[names.index("speaker")] if "speaker" in names else []
        look_spoken = 2 * len(set(speakers)) > len(speakers) and any(map(str.isalpha, speakers))
        sure = sure and not look_spoken and len({len(cells) for cells in lines}) == 1
        quote = f" If the text holds {separator!r}, put it in double quotes instead."
    if not sure:
        raise InputError(
            f"{table.source.name(table.path)} has {len(columns)} columns and no header that is "
            f"known, so their roles are unclear. {_advice(columns, names)}{quote}"
        )
    by_name = dict(zip(names, columns, strict=True))
    rows = table.rows(names)
    if "speaker" in names:
        is_odd = misfits.odd_name_test(by_name["speaker"])
        return _rejecting(rows, lambda cells: is_odd(cells["speaker"]))
    if "raw_text" in names:
        cut = sum(map(misfits.is_cut, by_name["raw_text"], by_name["normalized_text"]))
        if misfits.are_few(cut, len(columns[0])):
            return _rejecting(rows, lambda c: misfits.is_cut(c["raw_text"], c["normalized_text"]))
    return rows


def _naming(table: Table, columns: list[list[str]]) -> roles.Naming:
    """Names the columns, with the sizes of the first clips to tell lengths from speakers."""
    source, audio = table.source.tolerant(), audio_place(table) or 0
    locator = Locator(source, (source.folder, *audio_folders(source)))
    sizes = [0] * _MEASURED_CLIPS
    for n, written in enumerate(columns[audio][:_MEASURED_CLIPS]):
        with contextlib.suppress(RejectedError):  # Its line is rejected later.
            sizes[n] = locator.audio(written, table.path.parent).stat().st_size
    return roles.name_columns(columns, audio, sizes)


def _without_stray_cells(columns: list[list[str]]) -> list[list[str]]:
    """The other lines' columns, if only a few lines fill the last one, and no two alike."""
    *others, last = columns
    stray = [cell for cell in last if cell]
    if (
        len(others) < 2
        or len(set(stray)) < len(stray)
        or not misfits.are_few(len(stray), len(last))
    ):
        return []
    return [[cell for cell, end in zip(cells, last, strict=True) if not end] for cells in others]


def _evidence(table: Table) -> list[list[str]]:
    """The lines to judge roles by: the first ones, and later ones that fill more columns."""
    lines: list[list[str]] = []
    for cells in table.cells():
        wider = len(cells) > table.splitter.width and any(cells[table.splitter.width :])
        if len(lines) < EVIDENCE_LINES * (2 if wider else 1):
            lines.append(cells)
    # Lines that name no clip may be an unknown header or comments, and would mislead.
    clips = [] if audio_place(table) is None else [c for c in lines if any(map(is_audio_name, c))]
    return clips or [cells for cells in lines if not cells[0].startswith("# ")] or lines


def _columns(table: Table, lines: list[list[str]]) -> list[list[str]]:
    """Each column's cells. Lines with an unusual number of cells are left out."""
    usual = [cells for cells in lines if len(cells) == table.padded]
    width = max([table.splitter.width, *map(filled_width, usual)])
    fitting = [
        cells for cells in lines if len(cells) == width or len(cells) == table.padded >= width
    ]
    return [[cells[place] for cells in fitting] for place in range(width)]


def _advice(columns: list[list[str]], names: list[str]) -> str:
    """The flags for the likeliest names, and for the other reading of a doubtful column."""
    example = [next(filter(None, cells), "")[:30] for cells in columns]
    said = (
        f"Its cells are like {example}. Name them in order, as in {_flags(names)} (the roles are "
        "audio, text, speaker and language; a column of another name is kept as a field)."
    )
    doubtful = [n for n, name in enumerate(names) if name not in ("", "audio", *ROLES["text"])]
    if not doubtful:
        return said
    n = names.index("speaker") if "speaker" in names else doubtful[0]
    if len(names) == 2:
        holds, name = "what is spoken", "text"
    elif "speaker" in names:
        holds, name = "no speakers", f"column_{n + 1}"
    else:
        holds, name = "the speakers", "speaker"
    other = _flags([*names[:n], name, *names[n + 1 :]])
    return f"{said} If column {n + 1} holds {holds}, pass {other} instead."


def _flags(names: list[str]) -> str:
    flags = f"--columns {shlex.quote(','.join(names))}"
    return flags if {"text", "raw_text"} & set(names) else f"{flags} --text-column none"


def _third_cell_is_optional(lines: list[list[str]]) -> bool:
    """Whether many lines are `id|text`, and the others add the text in its normalised form."""
    short = sum(len(cells) == 2 for cells in lines)
    long = [cells for cells in lines if len(cells) == 3 and cells[2]]
    texts = [cells[1] for cells in long] + [cells[1] for cells in lines if len(cells) == 2]
    return 4 * short >= len(lines) and roles.is_normalised(
        texts, [c[2] for c in long] + [""] * short
    )


def _has_stray_third_cell(cells: dict[str, str]) -> bool:
    raw, third = cells["raw_text"], cells["normalized_text"]
    return bool(third) and (not roles.spells_out(raw, third) or misfits.is_cut(raw, third))


def _rejecting(
    rows: Iterator[Entry | Rejection], is_cut: Callable[[dict[str, str]], bool]
) -> Iterator[Entry | Rejection]:
    """Rejects lines such as `id|Rain came|early`, whose text the separator has cut in two."""
    for row in rows:
        if isinstance(row, Entry) and is_cut(row.cells):
            message = (
                "The row's text seems to hold the separator, as its cells are unlike the other "
                f"rows': {[cell[:40] for cell in row.cells.values()]}. If they are right, name the "
                "columns with --columns."
            )
            yield Rejection("", "wrong_cell_count", row.where, message)
        else:
            yield row
