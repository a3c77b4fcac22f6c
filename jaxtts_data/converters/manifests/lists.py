"""Reading any table or JSON, and the roles of the columns of a list that has no header."""

import itertools
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.languages import is_language
from jaxtts_data.converters.folders import is_audio_name
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.columns import NONE, ROLES, Columns, Entry, column_key
from jaxtts_data.converters.manifests.delimited import COMMON_IN_TEXT, Table, filled_width
from jaxtts_data.converters.manifests.json_and_arrow import first_objects, json_entries
from jaxtts_data.converters.manifests.times import are_spans
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Rejection

Cells = Sequence[str]
# Columns are judged from this many rows, so that each of a few thousand speakers can repeat.
_EVIDENCE_ROWS = 20_000
_LJSPEECH_ROWS = 1_000
# More numbers than this are more likely lengths than speakers, unless something else shows it.
_FEW_NUMBERS = 10
_LJSPEECH = ["audio", "raw_text", "normalized_text"]
# GPT-SoVITS, Bert-VITS2 and MeloTTS use the first four. Their cleaning step adds the rest.
_SOVITS = ["audio", "speaker", "language", "text", "phones", "tones", "word2ph"]
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")
# One word, or up to three that start with capitals, and no punctuation of a sentence.
_NAME = re.compile(r"(?!.*[,!?。，！？、])(\S{1,130}|[^\sa-z]\S*( [^\sa-z]\S*){1,2})(?<!\.)")
_NUMBER = re.compile(r"[-+]?\d[-\d.,:]* ?(m?s)?")
_FILE = re.compile(r".*\.(np[yz]|pth?|pkl|txt|lab|json|textgrid|png|bin|mel|f0)|\S*[/\\]\S*\.\w+")
# These repeat as speakers do: sample rates, splits, flags, folders, genders and emotions.
_NOT_SPEAKERS = re.compile(
    r"8000|11025|16000|22050|24000|32000|44100|48000|96000"
    r"|train(ing)?|val(id|idation)?|dev|eval|test|true|false|([/\\]|[a-z]:[/\\]|\.\.?/).*|.*[/\\]"
    r"|[mf]|(fe)?male|neutral|happy|sad|angry|anger|fear(ful)?|disgust(ed)?|surprised?"
    r"|calm|excited"
)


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


class _Shape(NamedTuple):
    """What the rules make of a list without a header, and how often each speaker is named."""

    names: list[str]
    optional_last: bool
    speakers: Counter[str]


def sniff(path: Path, source: Source, options: ListOptions) -> Table | None:
    """The file as a table, or None. Names that the user gave also mark a line as its header."""
    return Table.sniff(path, source, {*options.named.values(), *(options.names or ())} - {NONE})


def audio_place(table: Table) -> int | None:
    """The index of the first column that holds mostly names of audio files."""
    for place, cells in enumerate(zip(*table.sample, strict=True)):
        if 2 * sum(map(is_audio_name, cells)) >= len(cells):
            return place
    return None


def first_entries(path: Path, source: Source, options: ListOptions) -> list[dict[str, Any]]:
    """The first JSON objects, or the first rows of a table with named columns, as cells by key."""
    if objects := first_objects(path, source):
        return objects
    table = sniff(path, source, options)
    if not table or not (keys := options.names or table.header):
        return []
    return [dict(itertools.zip_longest(keys, c[: len(keys)])) for c in table.sample or [[]]]


def keys_of(path: Path, source: Source, options: ListOptions) -> list[str]:
    return list(dict.fromkeys(key for row in first_entries(path, source, options) for key in row))


def any_entries(path: Path, source: Source, options: ListOptions) -> Iterator[Entry | Rejection]:
    """The entries of JSON or of a table, whichever the file holds."""
    if first_objects(path, source):
        return json_entries(path, source)
    return table_entries([path], source, options)


def table_entries(
    paths: Sequence[Path], source: Source, options: ListOptions, *, id_is_audio: bool = False
) -> Iterator[Entry | Rejection]:
    """The entries of tables, under the names that the user, the header or the rules give.

    With `id_is_audio`, a table without a column of audio names its files by id, as LJSpeech does.
    """
    tables = [_table(path, source, options) for path in paths]
    shapes: dict[tuple[int, int | None], _Shape] = {}
    for table in tables:
        if not (names := options.names or table.names):
            # A short list of validation clips is judged together with the training list.
            if (form := _form(table)) not in shapes:
                shapes[form] = _shape([t for t in tables if not t.names and _form(t) == form])
            yield from _rows_without_header(table, shapes[form])
            continue
        if options.names and filled_width(names) != table.width:
            _check_count(table, names)
        by_role = options.roles(map(column_key, names))
        if id_is_audio and "audio" not in by_role:
            names = ["audio" if column_key(n) == by_role.get("id") else n for n in names]
        yield from table.rows(names)


def column_flags(
    rows: Sequence[Mapping[str, Any]],
    columns: Columns,
    is_clip: Callable[[str], bool] = is_audio_name,
) -> str:
    """For a hint: the flags that would name the audio and the text which these entries have."""
    keys = dict.fromkeys(key for row in rows for key in row)
    roles = {role: key for role, key in columns.roles(keys).items() if key in keys}
    texts = {key: [row[key] for row in rows if isinstance(row.get(key), str)] for key in keys}
    flags = []
    if "audio" not in roles and columns.audio_column != NONE:
        if not (clips := [key for key, cells in texts.items() if key and _most(cells, is_clip)]):
            return ""
        roles["audio"] = clips[0]
        flags += ["--audio-column", clips[0]]
    if "text" not in roles and columns.text_column != NONE:
        free = {key: cells for key, cells in texts.items() if key and key not in roles.values()}
        flags += ["--text-column", _likeliest_text(free) or NONE]
    return shlex.join(flags)


def _table(path: Path, source: Source, options: ListOptions) -> Table:
    if table := sniff(path, source, options):
        return table
    text.check_readable([path], source)
    raise InputError(
        f"{path} is not a table: it is empty, or its lines have no bar, tab, comma or semicolon "
        "between cells. For another character, pass --separator."
    )


def _check_count(table: Table, names: list[str]) -> None:
    """Refuses --columns if it leaves out a column of the header, or fits no row."""
    enough = len(names) >= table.width or not table.names
    if enough and any(filled_width(c) <= len(names) <= len(c) for c in table.cells()):
        return
    advice = f"Name them all, as in --columns {shlex.quote(','.join(table.header or ()))}."
    if not table.names:
        advice = _advice(_columns(_evidence(table), table), _audio_column(table))
    raise OptionError(
        f"--columns has {len(names)} names, but {table.name} has {table.width} columns. {advice}"
    )


def _audio_column(table: Table) -> int:
    """The column that names the clips, by file or else by id. Failing both, the first."""
    if (place := audio_place(table)) is not None:
        return place
    columns = enumerate(zip(*table.sample[:20], strict=True))
    return next((n for n, cells in columns if _most(cells, table.source.survey.has_clip)), 0)


def _form(table: Table) -> tuple[int, int | None]:
    return table.width, audio_place(table)


def _evidence(table: Table) -> list[list[str]]:
    """The rows to judge by: the first ones, and later ones that fill more columns."""
    every = table.cells()
    rows = list(itertools.islice(every, _EVIDENCE_ROWS))
    rows += itertools.islice((c for c in every if any(c[table.width :])), _EVIDENCE_ROWS)
    # Rows that name no clip may be an unknown header or comments, and would mislead.
    clips = [] if audio_place(table) is None else [c for c in rows if any(map(is_audio_name, c))]
    return clips or [cells for cells in rows if not cells[0].startswith("# ")] or rows


def _columns(rows: list[list[str]], table: Table) -> list[Cells]:
    """Each column's cells. Rows with an unusual number of cells are left out."""
    width = max([table.width, *(filled_width(c) for c in rows if len(c) == table.padded)])
    fitting = [cells for cells in rows if len(cells) >= width >= filled_width(cells)]
    return [[cells[place] for cells in fitting] for place in range(width)]


def _shape(tables: list[Table]) -> _Shape:
    """Names the columns by the rules, or asks."""
    table, rows = tables[0], [cells for table in tables for cells in _evidence(table)]
    columns, audio = _columns(rows, table), _audio_column(table)
    separator, names = table.splitter.separator, None
    # "a.wav,Well, hello" is one text with a comma in it, if other rows have fewer cells.
    uneven = separator in COMMON_IN_TEXT and len({len(cells) for cells in rows}) > 1
    if audio == 0 and len(columns) <= 3 and not uneven and _is_ljspeech(rows):
        names = _LJSPEECH
    elif len(columns) == 2 or not uneven:
        names = _usual_names(columns, audio)
    if names is None:
        may_be_cut = separator in COMMON_IN_TEXT and len(columns) > 2
        quote = f" If the text holds {separator!r}, put it in double quotes instead."
        raise InputError(
            f"{table.name} has {len(columns)} columns and no header that is known, so their roles "
            f"are unclear. {_advice(columns, audio)}{quote if may_be_cut else ''}"
        )
    often_short = 4 * sum(len(cells) == 2 for cells in rows) >= len(rows)
    speakers = Counter(columns[names.index("speaker")] if "speaker" in names else ())
    return _Shape(names, names is _LJSPEECH and often_short, speakers)


def _rows_without_header(table: Table, shape: _Shape) -> Iterator[Entry | Rejection]:
    names, optional_last, speakers = shape
    separator = table.splitter.separator
    for row in table.rows(names, optional_last=optional_last):
        if isinstance(row, Entry) and _is_cut(row.cells, speakers):
            message = (
                f"The row's text seems to hold {separator!r}, as its cells are unlike the other "
                f"rows': {[cell[:40] for cell in row.cells.values()]}. If they are right, pass "
                f"{_flags(names)}."
            )
            yield Rejection("", "wrong_cell_count", row.where, message)
        else:
            yield row


def _is_cut(cells: dict[str, str], speakers: Counter[str]) -> bool:
    """Whether a row such as `a|She sold|the old boat.` breaks the rule that named the columns."""
    if speaker := cells.get("speaker"):
        return speakers[speaker] == 1 and not _NAME.fullmatch(speaker)
    third = cells.get("normalized_text")
    return bool(third) and not _spells_out(cells["raw_text"], cells["normalized_text"])


def _is_ljspeech(rows: list[list[str]]) -> bool:
    """Whether the third cell is mostly empty or repeats the second, and else spells it out."""
    pairs = [(*cells[1:3], "")[:2] for cells in rows if 2 <= filled_width(cells) <= 3]
    same = [not third or _says_the_same(raw, third) for raw, third in pairs[:_LJSPEECH_ROWS]]
    filled = [(raw, third) for raw, third in pairs if third][:_LJSPEECH_ROWS]
    spelled = sum(_spells_out(*pair) for pair in filled)
    return 2 * sum(same) > len(same) and 2 * spelled >= len(filled) > 0


def _says_the_same(raw: str, other: str) -> bool:
    """Whether the other text keeps half of the words, in whatever case and punctuation."""
    return raw == other or 2 * len(_words(raw) & _words(other)) >= len(_words(raw)) > 0


def _spells_out(raw: str, other: str) -> bool:
    """Spelling out a number may also change one word, as "5 km" becomes "five kilometres"."""
    if _says_the_same(raw, other):
        return True
    numbers = len(re.findall(r"\d+", raw))
    return numbers > 0 and len(_words(raw) - _words(other)) <= numbers


def _words(text: str) -> set[str]:
    return set(
        _WORD.findall(re.sub("[+\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower())))
    )


def _usual_names(columns: list[Cells], audio: int) -> list[str] | None:
    """The names of the columns if they are one of the trainers' lists, or else None."""
    if len(columns) in (4, 7) and audio == 0 and _most(columns[2], is_language):
        # Here one line is enough to show a speaker, unless it is a number.
        named = _most(columns[1], _is_name) and _may_be_text(columns[1])
        fits = named or not any(columns[1]) or _are_speakers(columns[1], columns[3], columns[0])
        cleaned = all(re.fullmatch(r"[\d ]*", cell) for cells in columns[5:] for cell in cells)
        return _SOVITS[: len(columns)] if fits and cleaned and _may_be_text(columns[3]) else None
    others = [n for n, cells in enumerate(columns) if n != audio and any(cells)]
    roles = {}
    if len(columns) == 2 and not others:
        roles = {1 - audio: "text"}
    elif len(others) == 1:
        cells = columns[others[0]]
        are_names = len(cells) > 2 and _repeats(cells) and _most(cells, _is_name)
        roles = {others[0]: "text"} if _may_be_text(cells) and not are_names else {}
    elif len(others) == 2:
        first, second = (columns[n] for n in others)
        if _may_be_text(second) and _are_speakers(first, second, columns[audio]):
            roles = {others[0]: "speaker", others[1]: "text"}
        # After the text, people note anything.
        elif _may_be_text(first) and _are_speakers(second, first, columns[audio], strictly=True):
            roles = {others[0]: "text", others[1]: "speaker"}
    names = roles | {audio: "audio"}
    return [names.get(n, "") for n in range(len(columns))] if roles else None


def _are_speakers(cells: Cells, texts: Cells, paths: Cells, *, strictly: bool = False) -> bool:
    """Whether a column holds names that repeat, and that are not something else which does.

    Args:
        strictly: They must also count from 0, or go with their paths. So must many numbers,
            though those may count from 1.
    """
    names = set(cells)
    if strictly:
        counted = "0" in names
    else:
        counted = bool(names & {"0", "1"}) or sum(map(str.isdecimal, names)) <= _FEW_NUMBERS
    lengths = ((str(len(text)), str(len(text.split()))) for text in texts)
    return (
        ((counted and _repeats(cells)) or _go_with_paths(cells, paths))
        and 2 * sum(map(_is_name, cells)) > len(cells)
        and not _most(cells, lambda cell: _NOT_SPEAKERS.fullmatch(cell.lower()))
        and not all(map(is_language, names - {""}))
        and (len(names) == 1 or not all(map(tuple.__contains__, lengths, cells)))
        and (len(names) == 1 or len(names) < len(set(texts)))
    )


def _go_with_paths(cells: Cells, paths: Cells) -> bool:
    """Whether each folder has one name, or each name is a word of its clips' paths."""
    if len(set(cells)) == len(cells):
        return False
    folders = [re.sub(r"[^/\\]*$", "", path) for path in paths]
    one_each = len(set(folders)) == len(set(zip(folders, cells, strict=True))) < len(cells)
    return (one_each and len(set(cells)) > 1) or all(
        cell in re.split(r"[-_/\\]", path)[:-1] for cell, path in zip(cells, paths, strict=True)
    )


def _advice(columns: list[Cells], audio: int) -> str:
    """The flags for the likeliest names, and for the other reading of a doubtful column.

    Nothing is stored under these names until the user passes them.
    """
    free = {
        f"column_{n + 1}": cells for n, cells in enumerate(columns) if n != audio and any(cells)
    }
    text = _likeliest_text(free) if len(free) > 1 else ""
    roles = {text: "text"}
    for a, b in itertools.pairwise(free):
        if "start" not in roles.values() and are_spans(free[a], free[b]):
            roles |= {a: "start", b: "end"}
        elif text in (a, b) and _is_ljspeech(
            [["", *p] for p in zip(free[a], free[b], strict=True)]
        ):
            roles |= {a: "raw_text", b: "normalized_text"}
    for key, cells in free.items():
        if key in roles:
            continue
        if "language" not in roles.values() and _most(cells, is_language):
            roles[key] = "language"
        elif (
            "speaker" not in roles.values()
            and _may_be_text(cells)
            and _are_speakers(cells, free.get(text, columns[audio]), columns[audio])
        ):
            roles[key] = "speaker"
    keys = (f"column_{n + 1}" * any(cells) for n, cells in enumerate(columns))
    names = ["audio" if n == audio else key and roles.get(key, key) for n, key in enumerate(keys)]
    example = [next(filter(None, cells), "")[:30] for cells in columns]
    said = (
        f"Its cells are like {example}. Name them in order, as in {_flags(names)} (the roles are "
        "audio, text, speaker, language, start and end; another name is kept as a field)."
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


def _likeliest_text(columns: Mapping[str, Cells]) -> str:
    """For a hint: the column with the most different words that could be spelled, or ""."""

    def words(key: str) -> int:
        cells = (cell for cell in columns[key][:200] if not re.search(r"^\{|[ˈˌː]", cell))
        return len({word for cell in cells for word in _WORD.findall(cell.lower())})

    return max((key for key in columns if _may_be_text(columns[key])), key=words, default="")


def _flags(names: list[str]) -> str:
    flags = f"--columns {shlex.quote(','.join(names))}"
    return flags if {"text", "raw_text"} & set(names) else f"{flags} --text-column none"


def _may_be_text(cells: Cells) -> bool:
    return any(cells) and not _most(cells, _is_number_or_file)


def _is_name(cell: str) -> bool:
    return cell.isdecimal() or (bool(_NAME.fullmatch(cell)) and not _is_number_or_file(cell))


def _is_number_or_file(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or is_audio_name(cell) or _FILE.fullmatch(cell.lower()))


def _repeats(cells: Cells) -> bool:
    """Whether at least a third of the cells repeat an earlier one."""
    filled = [cell for cell in cells if cell]
    return 3 * len(set(filled)) <= 2 * len(filled)


def _most(cells: Cells, test: Callable[[str], object]) -> bool:
    counts = Counter(filter(None, cells))
    return 2 * sum(count for cell, count in counts.items() if test(cell)) > counts.total()
