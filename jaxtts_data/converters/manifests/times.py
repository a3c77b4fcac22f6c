"""The columns that give a segment of a recording, and their cells as seconds."""

import functools
import io
import itertools
import math
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.audio.headers import read_at
from jaxtts_data.converters.audio.loudness import OF_ONE_LEVEL
from jaxtts_data.converters.manifests.cells import label
from jaxtts_data.converters.manifests.columns import NONE, Columns, Entry
from jaxtts_data.converters.utterance import RejectedError, Span

# The key of a column, for each of the roles "start", "end" and "duration" that has one.
_Keys = Mapping[str, str]
_SPAN = ("start", "end")
FIRST_ROWS = 32
# A span is at least this long, and may miss the length of its clip by as much.
_SLACK_SECONDS = 0.1
_TIME = re.compile(r"[-+]?(\d+(:[0-5]?\d){1,2}(\.\d+)?|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)")
# Also the forms that `seconds` rejects, such as "1.5s" and a timecode with frames.
_LIKE_A_TIME = re.compile(r"\W*\d[\d:.,;]* ?[a-z]{0,4}")
_TWO_TIMES = re.compile(r"\W*?(\d[\d:.,]*)s?\W*?(?:[-,>\u2013\u2192]|to)\W*(\d[\d:.,]*)s?\W*")
_MILLISECONDS = re.compile(r"^ms_|(?<!ss_)(ms|msecs?|millis|milliseconds?)\W*$")
_OTHER_UNIT = re.compile(r"sample|frame|idx|index|tick|micro|nano|(?<!^[tx])[_(]([unc]s|min)\W*$")
# What may follow "start" in the name of a time: "start_time_ms" is one, and "start_token" is not.
_UNIT = (
    r"([\W_]*(time|stamp|code|point|pos|offset|at|in|hh|mm|[mnuc]?s|(m|milli|micro|nano)?sec(ond)?"
    r"|milli|min|sample|frame|idx|index|tick))*\W*$"
)
_NAMED_AS = {
    "start": re.compile(
        r"(start|begin|onset|offset|(^|time_?)from|tc_?in"
        rf"|^(beg|seek|s?_?time|t_?[01]|[tx]_?min|first_?(sample|frame))){_UNIT}"
    ),
    "end": re.compile(
        r"((^|_|^t|time|seg|segment|clip|audio|speech|utt)(end|stop|finish)|(^|time_?)to"
        rf"|(tc|time)_?out|^(offset|e_?time|t_?[12]|[tx]_?max|last_?(sample|frame))){_UNIT}"
    ),
    "duration": re.compile(
        rf"(dur(ation)?|^(audio|clip|seg|segment)?_?len(gth)?|^n(um)?_?(samples|frames)){_UNIT}"
    ),
}


class Audio(NamedTuple):
    """What a cell of audio holds.

    Attributes:
        name: It becomes the utterance's id if no column gives one.
        uncut: It is a whole recording. Audio that is embedded in its entry is usually cut already.
    """

    content: Any
    name: str
    sample_rate: int | None = None
    uncut: bool = False


class _Clip(NamedTuple):
    """What an audio file's header says. If it cannot be read, the clip may have any length."""

    seconds: float = math.inf
    rate: int = 0


def seconds(value: Any, name: str, rate: float = 1) -> float | None:
    """A time such as 1.5, "1,5" or "0:01.5", or None for an empty cell. -1 stays -1.

    Args:
        rate: How many of a plain number's units make a second.
    """
    text = unicodedata.normalize("NFKC", label(value, name)).replace("\u2212", "-")
    if not text:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise RejectedError(
            "bad_number", f"The {name} {text} could have a decimal or a thousands comma. Use a dot."
        )
    parts = text.lstrip("+-").replace(",", ".").split(":") if is_time(text) else ["nan"]
    total = sum(float(part) * 60.0**place for place, part in enumerate(reversed(parts)))
    if not math.isfinite(total):
        raise RejectedError(
            "bad_number", f"The {name} should be a time such as 1.5 or 0:01.5, not {text[:40]!r}."
        )
    total = -total if text[0] == "-" else total
    return total if len(parts) > 1 or total == -1 else total / rate


def is_time(value: Any) -> bool:
    return bool(_TIME.fullmatch(str(value).strip().replace(",", ".")))


def are_spans(starts: Sequence[Any], ends: Sequence[Any]) -> bool:
    """Whether two columns hold times, of which the second's are all later and no pair repeats."""
    pairs = list(zip(starts, ends, strict=True))
    with suppress(RejectedError):
        spans = {(seconds(start, ""), seconds(end, "")) for start, end in pairs if is_time(start)}
        # A padded start may lie just below zero. A level in decibels lies further.
        ordered = all(-1 < (start or 0) < (end or 0) for start, end in spans)
        return ordered and len(spans) == len(pairs)
    return False


class Segments:
    """Reads the start and the end of entries, and asks where other columns may hold them.

    The audio decides whether to ask: times matter only if they mark a part of their clip.
    """

    def __init__(self, columns: Columns) -> None:
        self._columns, self._named = columns, columns.named
        self._layout = functools.lru_cache(256)(self._find_layout)
        self._measured = Counter[object]()

    def apply_to(self, audio: Audio) -> bool:
        return audio.uncut or any(self._named.get(role, NONE) != NONE for role in _SPAN)

    def of(self, row: Entry, audio: Audio, *, from_zero: bool) -> tuple[float | None, float | None]:
        """The start and the end in seconds. With `from_zero`, an empty start means 0."""
        keys = self._keys(row, audio)
        if keys.keys() <= {"duration"} and not from_zero:
            return None, None
        if not self._columns.time_rate and any(map(_has_other_unit, keys.values())):
            raise _question(row, keys, _rates(keys, _measure(audio))[0])
        start, end = _span(row.cells, keys, self._columns.time_rate or 1, from_zero=from_zero)
        if start is not None and abs(start) > 1e9:
            raise RejectedError("segment_out_of_range", f"The segment starts at {start:g} s.")
        return start, end

    def check_first(self, first: Sequence[tuple[Entry, Audio]]) -> None:
        """Asks about what only several entries can show: the unit, and times of any name."""
        used = [self._keys(row, audio) for row, audio in first]
        if not first or self._named.get("start") == NONE or self._columns.time_rate:
            return
        row = first[0][0]
        if any("start" in keys for keys in used):
            pairs = zip(first, used, strict=True)
            rates = (_rate_that_cuts(r.cells, k, _measure(a)) for (r, a), k in pairs)
            if (rate := next(rates)) and rate != 1 and all(other == rate for other in rates):
                raise _question(row, used[0], rate)
            return
        taken = {key for role, key in self._columns.roles(row.cells).items() if role != "end"}
        taken |= OF_ONE_LEVEL  # What `quality` measures, such as two silences, marks no part.
        free = [n for n in row.cells if n not in taken and not _NAMED_AS["duration"].search(n)]
        for names in reversed([*((name,) for name in free), *itertools.pairwise(free)]):
            if _mark_parts(first, names):
                raise _question(
                    row, dict(zip(_SPAN, names, strict=False)), 1, in_one_cell=len(names) == 1
                )

    def _find_layout(
        self, names: tuple[str, ...], uncut: bool
    ) -> tuple[_Keys, dict[str, list[str]]]:
        """The columns of times and, for the roles that have none, those that are named so."""
        roles = self._columns.roles(names)
        keys = {role: roles[role] for role in _NAMED_AS if role in roles and uncut}
        taken = {key for role, key in roles.items() if role not in _NAMED_AS}
        free = [name for name in names if name not in {*taken, *keys.values()}]
        has_onset = any(name.startswith("onset") for name in free)
        if has_onset and keys.get("start") == "offset" and "start" not in self._named:
            free.append(keys.pop("start"))  # Here the offset is the end.
        if self._named.get("start") == NONE or ("start" in keys and len(keys) > 1):
            return keys, {}
        free.sort(key=lambda name: "offset" in name)
        others = {
            role: found
            for role, pattern in _NAMED_AS.items()
            if role not in {*keys, *self._named} and (found := list(filter(pattern.search, free)))
        }
        return keys, others if {"start", "end"} & {*keys, *others} else {}

    def _keys(self, row: Entry, audio: Audio) -> _Keys:
        """The entry's columns of times. Asks about any other that is named so, and may be one."""
        keys, others = self._layout(tuple(row.cells), self.apply_to(audio))
        found = dict(keys)
        for role, names in others.items():
            times = (key for key in names if _LIKE_A_TIME.fullmatch(str(row.cells[key])))
            key = next((key for key in times if key not in found.values()), None)
            if key and (role != "duration" or found.keys() & _SPAN == {"start"}):
                found[role] = key
        if found == keys or audio.content is None:
            return keys
        # Entries that start at 0 may be whole clips, which show nothing about the others.
        from_zero = not str(row.cells.get(found.get("start", ""))).strip("0.:,")
        self._measured[kind := (*found.values(), from_zero)] += 1
        if self._measured[kind] <= FIRST_ROWS:
            rate = _rate_that_cuts(row.cells, found, _measure(audio))
            if rate is not None or keys.keys() & _SPAN:
                raise _question(row, found, 1 if rate is None else rate)
        return keys


def _span(
    cells: Mapping[str, Any], keys: _Keys, rate: float, *, from_zero: bool = False
) -> tuple[float | None, float | None]:
    """The start and the end in seconds. Without an end, a duration gives one.

    Args:
        rate: For the columns in another unit or, without those, for all but milliseconds.
    """
    counted = list(filter(_has_other_unit, keys.values())) or keys.values()

    def read(role: str) -> float | None:
        key = keys.get(role, "")
        return seconds(
            cells.get(key), role, 1000 if _has_ms(key) else rate if key in counted else 1
        )

    start, end = read("start"), read("end")
    start = 0.0 if start is None and from_zero else start
    if start is not None and end is None and (duration := read("duration")) not in (None, -1):
        end = start + max(duration or 0, 0)
    return start, end


def _rates(keys: _Keys, clip: _Clip) -> list[float]:
    """How many of these columns' units could make a second. 0 stands for an unknown number."""
    if named := next(filter(_has_other_unit, keys.values()), None):
        return [clip.rate if "sample" in named else 0]
    return [1, 1000, clip.rate or 1]


def _rate_that_cuts(cells: Mapping[str, Any], keys: _Keys, clip: _Clip) -> float | None:
    """The first of `_rates` at which the times mark a part of the clip.

    None if they lie outside it, or if it is as long as they say, and so is cut already.
    """
    for rate in _rates(keys, clip):
        try:
            start, end = _span(cells, keys, rate or 1)
        except RejectedError:  # They are times, in a form that is not read.
            return rate
        start, end = start or 0, clip.seconds if end is None or end == -1 else end
        if abs(end - start - clip.seconds) <= _SLACK_SECONDS:
            return None
        if not rate or start + _SLACK_SECONDS <= end <= clip.seconds + _SLACK_SECONDS:
            return rate
    return None


def _mark_parts(first: Sequence[tuple[Entry, Audio]], names: Sequence[str]) -> bool:
    """Whether two columns, or one that holds two times, mark another part of each clip."""
    spans = [[row.cells.get(name) for name in names] for row, _ in first]
    if len(names) == 1:
        spans = [_two_times(cell) for (cell,) in spans]
    if not are_spans(*zip(*spans, strict=True)):
        return False
    files = [audio.content for _, audio in first if isinstance(audio.content, Path)]
    rates = (
        _rate_that_cuts({"a": start, "b": end}, {"start": "a", "end": "b"}, _measure(audio))
        for (start, end), (_, audio) in zip(spans, first, strict=True)
    )
    # Any two counts might pass for milliseconds. So two columns need seconds, or a shared file.
    return len(set(files)) < len(files) or all(r == 1 or (r and len(names) == 1) for r in rates)


def _two_times(cell: Any) -> list[Any]:
    """The start and the end in a cell such as "1.5-3", [1.5, 3] or {"start": 1.5, "end": 3}."""
    written = str(cell.tolist() if isinstance(cell, np.ndarray) and cell.size == 2 else cell)
    found = _TWO_TIMES.fullmatch(re.sub(r"""["'][a-zA-Z_]+["']:""", "", written[:200]))
    return list(found.groups()) if found and not is_time(written) else ["", ""]


def _measure(audio: Audio) -> _Clip:
    content = audio.content
    if audio.sample_rate:
        return _Clip(len(content) / audio.sample_rate, audio.sample_rate)
    with suppress(OSError, soundfile.LibsndfileError):
        if isinstance(content, Span):
            with content.path.open("rb") as file:
                content = read_at(file, content.offset, content.size)
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            info = soundfile.info(file)
        return _Clip(info.duration, info.samplerate)
    return _Clip()


def _question(row: Entry, keys: _Keys, rate: float, *, in_one_cell: bool = False) -> InputError:
    advice = "pass " + " ".join(f"--{role}-column {shlex.quote(key)}" for role, key in keys.items())
    if in_one_cell:
        advice = "put its times in two columns, start and end"
    elif not rate:
        advice += " --time-rate N, where N of them make a second"
    elif rate != 1 and not all(map(_has_ms, keys.values())):
        advice += f" --time-rate {rate} (for {'milliseconds' if rate == 1000 else 'samples'})"
    return InputError(
        f"{row.where}: {some_of(keys.values())} may say where in its recording a text is spoken. "
        f"If so, {advice}. If the audio is cut already, pass --start-column none --end-column none "
        "instead."
    )


@functools.lru_cache(256)
def _has_ms(key: str) -> bool:
    return bool(_MILLISECONDS.search(key))


@functools.lru_cache(256)
def _has_other_unit(key: str) -> bool:
    return bool(_OTHER_UNIT.search(key))
