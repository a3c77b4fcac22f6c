"""The columns that give a segment of a recording, and their cells as seconds."""

import functools
import itertools
import math
import re
import shlex
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import soundfile

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.manifests.cells import label
from jaxtts_data.converters.manifests.columns import NONE, Columns, Entry
from jaxtts_data.converters.utterance import RejectedError

_Key = TypeVar("_Key")
_TIME = re.compile(r"[-+]?(\d+(:[0-5]?\d){1,2}(\.\d+)?|(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)")
# A column that is named so, and holds times, is never passed over without a question.
_NAMED_AS = {
    "start": re.compile(r"start|begin|onset|offset|^(from|beg|s_?time|t_?0|[tx]_?min)"),
    "end": re.compile(
        r"(^|_|^t|time|seg|segment|clip|audio|speech|utt)(end|stop|finish)"
        r"|^(offset|to(_|$|time|ms|sec)|e_?time|t_?1|[tx]_?max)"
    ),
    "duration": re.compile(r"dur|^(audio|clip|seg|segment)?_?len|^(n|num)_?(samples|frames)"),
}
_MILLISECONDS = re.compile(r"^ms_|(ms|msecs?|millis|milliseconds?)\W*$")
_OTHER_UNIT = re.compile(r"sample|frame|idx|index|tick|micro|nano|(?<!^[tx])[_(]([unc]s|min)\W*$")
_IF_CUT = "If the audio is cut already, pass --start-column none --end-column none instead."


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


def likely_span(columns: Mapping[_Key, Sequence[Any]]) -> tuple[_Key, _Key] | None:
    """For a hint: two neighbouring columns of times, of which the second's are all later."""
    for first, second in reversed(list(itertools.pairwise(columns))):
        with suppress(RejectedError):
            pairs = zip(columns[first], columns[second], strict=True)
            if all((seconds(a, "") or 0) < (seconds(b, "") or 0) for a, b in pairs):
                return first, second
    return None


class _Layout(NamedTuple):
    """By role: the columns of times, their rates, and other columns that are named like them."""

    keys: dict[str, str]
    rates: dict[str, float]
    doubtful: dict[str, list[str]]


class Segments:
    """Reads the start and the end of entries, and asks where another column may hold them."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._named = columns, columns.named
        self._layout = functools.lru_cache(256)(self._find_layout)

    def of(self, row: Entry, audio: Any, *, from_zero: bool) -> tuple[float | None, float | None]:
        """The start and the end in seconds. Without an end, a duration gives one.

        Args:
            from_zero: An empty start means 0, and not the whole recording.
        """
        keys, rates, doubtful = self._layout(tuple(row.cells))
        if doubtful and (found := self._unread_times(row)):
            raise InputError(
                f"{row.where}: {some_of(found.values())} may say where in its recording a text is "
                f"spoken. If so, pass {_flags(found)}{self._rate_flag(found.values(), audio)}. "
                + _IF_CUT
            )
        if keys.keys() <= {"duration"} and not from_zero:
            return None, None
        if len(rates) < len(keys):
            unit = self._rate_flag(keys.values(), audio)
            raise InputError(f"{row.where}: {some_of(keys.values())} need a unit. Pass{unit}.")

        def read(role: str) -> float | None:
            return seconds(row.cells.get(keys[role]), role, rates[role]) if role in keys else None

        start, end = read("start"), read("end")
        start = 0.0 if start is None and from_zero else start
        if start is not None and abs(start) > 1e9:
            raise RejectedError("segment_out_of_range", f"The segment starts at {start:g} s.")
        if start is not None and end is None and (duration := read("duration")) not in (None, -1):
            end = start + max(duration or 0, 0)
        return start, end

    def ask_about_shared(self, rows: Sequence[Entry]) -> None:
        """Stops if entries give one whole recording different texts, and differ in some numbers."""
        firsts: dict[str, Entry] = {}
        for row in rows:
            roles = self._columns.roles(row.cells)
            audio, text = row.cells.get(roles.get("audio", "")), roles.get("text", "")
            if "start" in {*roles, *self._named} or not audio or not isinstance(audio, str):
                continue
            if self._unread_times(row):
                return  # `of` asks about those.
            first = firsts.setdefault(audio, row)
            pairs = {key: (first.cells.get(key), cell) for key, cell in row.cells.items()}
            numbers = {
                key: (one, other)
                for key, (one, other) in pairs.items()
                if key not in roles.values()
                and str(one) != str(other)
                and re.fullmatch(r"[^a-z]*\d[^a-z]*", str(other)[:200])
            }
            if numbers and first.cells.get(text) != row.cells.get(text):
                advice = "put them in two columns, start and end"
                if span := likely_span(numbers):
                    advice = f"pass {_flags(dict(zip(('start', 'end'), span, strict=True)))}"
                raise InputError(
                    f"{row.where}: {audio} has several texts. If {some_of(numbers)} say where each "
                    f"is spoken, {advice}. {_IF_CUT}"
                )

    def _find_layout(self, names: tuple[str, ...]) -> _Layout:
        roles = self._columns.roles(names)
        keys = {role: roles[role] for role in _NAMED_AS if role in roles}
        # NeMo's source_audio_offset, for one, says where a clip was cut from.
        free = [n for n in names if n not in roles.values() and not n.startswith("source_")]
        settled = {*keys, *self._named}
        has_onset = any(name.startswith("onset") for name in free)
        if has_onset and keys.get("start") == "offset" and "start" not in self._named:
            free, settled = [*free, "offset"], settled - {"start"}  # Here the offset is the end.
        if self._named.get("start") == NONE or (
            "start" in settled and {"end", "duration"} & settled
        ):
            free = []
        free.sort(key=lambda name: "offset" in name)
        doubtful = {
            role: found
            for role, pattern in _NAMED_AS.items()
            if role not in settled and (found := list(filter(pattern.search, free)))
        }
        # --time-rate is for the columns in some other unit or, without those, for all.
        rate = self._columns.time_rate
        others = {role for role, key in keys.items() if _OTHER_UNIT.search(key)}
        rates = {role: 1.0 for role in keys if role not in others}
        rates |= {role: rate for role in others or keys if rate}
        rates |= {role: 1000.0 for role, key in keys.items() if _MILLISECONDS.search(key)}
        return _Layout(keys, rates, doubtful)

    def _unread_times(self, row: Entry) -> dict[str, str]:
        """By role, the columns that are named like a time of the segment, and hold one."""
        keys, _, doubtful = self._layout(tuple(row.cells))
        found: dict[str, str] = {}
        for role, names in doubtful.items():
            times = [key for key in names if key not in found.values() and is_time(row.cells[key])]
            if times and (role != "duration" or {"start", "end"} & {*keys, *found} == {"start"}):
                found[role] = times[0]
        return found

    def _rate_flag(self, keys: Collection[str], audio: Any) -> str:
        """What to add for columns that count neither seconds nor milliseconds, or ""."""
        if self._columns.time_rate or not any(map(_OTHER_UNIT.search, keys)):
            return ""
        if isinstance(audio, Path) and any("sample" in key for key in keys):
            with suppress(OSError, soundfile.LibsndfileError), audio.open("rb") as file:
                return f" --time-rate {soundfile.info(file).samplerate} (this clip's sample rate)"
        return " --time-rate N, where N of them make a second"


def _flags(keys: Mapping[str, str]) -> str:
    return " ".join(f"--{role}-column {shlex.quote(key)}" for role, key in keys.items())
