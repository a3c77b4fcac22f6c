"""Alignments from a folder of TextGrids, as the Montreal Forced Aligner and Praat save them."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError, import_extra
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.extractors.agreement import disagreement
from jaxtts_data.extractors.contract import Failure, Record
from jaxtts_data.extractors.times import PAUSE, SILENCE, Interval, Timing, seconds

# A lossy decoder can pad a clip by about this much.
_MOST_SECONDS_APART = 0.1
_NO_WORD = ("<eps>", "<sil>", SILENCE, PAUSE)
# An aligner gives one such phone to a word that its dictionary lacks. That is usual for a name, but
# not for more than this share of a clip's words, or of their time.
_UNKNOWN_PHONES, _MOST_UNKNOWN = {"spn", "<unk>", "unk", "oov"}, 1 / 3


class TextGrid(NamedTuple):
    timing: Timing
    seconds: float


class Survey(NamedTuple):
    """What a whole folder holds: a hash of its alignments, and every phone in them."""

    digest: str
    phones: list[str]


class TextGrids:
    """The TextGrids in a folder, at any depth.

    Args:
        speakers: The corpus's. A folder that is named after one holds that speaker's files only.
    """

    def __init__(self, folder: Path, speakers: Collection[str]) -> None:
        self._folder, self._speakers = folder, frozenset(speakers)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.rglob("*")):
            # macOS leaves a "._" file beside each one that it copies.
            if path.suffix.lower() == ".textgrid" and not path.name.startswith("._"):
                self._by_name[_composed(path.stem)].append(path.relative_to(folder))
        if not self._by_name:
            raise InputError(
                f"{folder} is not a folder with .TextGrid files. Name the aligner's output folder."
            )

    def survey(self) -> Survey:
        hashed, phones = "", set[str]()
        for path in (path for paths in self._by_name.values() for path in paths):
            grid = self._read(path)
            hashed = digest(hashed, path.as_posix(), grid)
            if isinstance(grid, TextGrid):
                phones.update(phone.label for phone in grid.timing.phones)
        return Survey(hashed[:16], sorted(phones))

    def align(self, record: Record) -> Timing | Failure:
        paths = self._find(record)
        if not paths:
            return Failure(
                "missing_textgrid",
                f"{self._folder} has no {record['id']}.TextGrid. The aligner may have left it out.",
            )
        if len(paths) > 1:
            names = some_of([str(path) for path in paths])
            return Failure("ambiguous_textgrid", f"Any of {names} could be its own. Keep only one.")
        grid = self._read(paths[0])
        if isinstance(grid, Failure):
            return grid
        text, words = record.get("text") or "", [word.label for word in grid.timing.words]
        if abs(grid.seconds - seconds(record)) > _MOST_SECONDS_APART:
            problem = f"lasts {grid.seconds:.2f} s, and the audio {seconds(record):.2f} s"
        elif text.strip() and (where := disagreement(text, words, record.get("language") or "")):
            problem = f"has other words than the text: {where}"
        elif lack := _without_phones(grid.timing):
            return Failure("missing_phones", f"{paths[0]} {lack}")
        else:
            return grid.timing
        return Failure("mismatched_textgrid", f"{paths[0]} {problem}. Align this clip again.")

    def _find(self, record: Record) -> list[Path]:
        """The files that are named after a record. Of several, those in the likeliest folder."""
        *folders, name = _composed(record["id"]).split("/")
        own = {*folders, record["speaker"]}
        shared = {}
        for path in self._by_name.get(name, ()):
            parents = set(map(_composed, path.parent.parts))
            if parents & own or not parents & self._speakers:
                shared[path] = len(parents & own)
        return [path for path, count in shared.items() if count == max(shared.values())]

    def _read(self, path: Path) -> TextGrid | Failure:
        try:
            return _parse((self._folder / path).read_bytes())
        except OSError as error:
            return Failure("bad_textgrid", f"{path} cannot be read: {error.strerror}.")
        except InputError as error:
            return Failure("bad_textgrid", f"{path} {error}")


def praatio(module: str) -> ModuleType:
    return import_extra(f"praatio.utilities.{module}", extra="alignment", purpose="A TextGrid")


def _parse(data: bytes) -> TextGrid:
    again = "Save it again with Praat's 'Save as text file'."
    try:
        text = _composed(data.decode(json.detect_encoding(data)))
    except UnicodeError:
        raise InputError(f"is not UTF-8 or UTF-16 text. {again}") from None
    # praatio counts on the header's one blank line, and on an end to the last line.
    lines = [line.strip() for line in re.split("[\r\n]", text) if line.strip()]
    text = "\n".join([*lines[:2], "", *lines[2:], ""])
    try:
        grid = praatio("textgrid_io").parseTextgridStr(text, includeEmptyIntervals=True)
        end = float(grid["xmax"])
        words, phones = (_tier(grid["tiers"], name, end) for name in ("word", "phone"))
    except InputError:
        raise
    except (praatio("errors").PraatioException, ValueError, LookupError, AttributeError):
        raise InputError(f"is damaged, or is no TextGrid. {again}") from None
    if all(phone.label in (SILENCE, PAUSE) for phone in phones):
        raise InputError("has no phones. Align this clip again.")
    words = [word for word in words if word.label not in _NO_WORD]
    if not _length(words):
        raise InputError("has no words. Align this clip again.")
    return TextGrid(Timing(words, phones), end)


def _tier(tiers: list[dict[str, Any]], kind: str, end: float) -> list[Interval]:
    """The labelled intervals of the tier "phones", or "Anna - phones" as MFA names a speaker's."""
    tiers = [tier for tier in tiers if tier["class"] == "IntervalTier"]
    found = [tier for tier in tiers if re.fullmatch(rf"(.* - )?{kind}s?", tier["name"].lower())]
    if len(found) != 1:
        names = some_of([tier["name"] for tier in tiers])
        raise InputError(f"must have one interval tier called '{kind}s', but has {names}.")
    intervals = [Interval(label, float(a), float(b)) for a, b, label in found[0]["entries"]]
    times = [round(time, 4) for _, *both in intervals for time in both]
    if not times or times != sorted(times) or abs(times[-1] - end) > _MOST_SECONDS_APART:
        raise InputError(f"has {kind}s that overlap, or that stop before its end. Copy it again.")
    return [interval for interval in intervals if interval.label]


def _without_phones(timing: Timing) -> str:
    """What is wrong, if a word has no phones, or too many have only the mark of an unknown one."""
    unknown = []
    for word in timing.words:
        own = {p.label for p in timing.phones if p.start < word.end and p.end > word.start}
        own -= {SILENCE, PAUSE}
        if not own and word.end - word.start > _MOST_SECONDS_APART:
            return f"has no phones for the word {word.label!r}. Align this clip again."
        if own and {phone.lower() for phone in own} <= _UNKNOWN_PHONES:
            unknown.append(word)
    shares = len(unknown) / len(timing.words), _length(unknown) / _length(timing.words)
    if max(shares) <= _MOST_UNKNOWN:
        return ""
    return (
        f"has only the unknown phone spn for {len(unknown)} of its "
        f"{counted(len(timing.words), 'word')}: {some_of([word.label for word in unknown])}. "
        "Align it with its language's dictionary, or add these words to that."
    )


def _length(intervals: list[Interval]) -> float:
    return sum(end - start for _, start, end in intervals)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
