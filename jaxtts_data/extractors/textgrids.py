"""Alignments from a folder of TextGrids, as the Montreal Forced Aligner and Praat save them."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError, import_extra
from jaxtts_data.base.wording import some_of
from jaxtts_data.extractors.contract import Failure, Record
from jaxtts_data.extractors.times import PAUSE, SILENCE, Interval, Timing, seconds

# A lossy decoder can pad a clip by about this much.
_MOST_SECONDS_APART = 0.1
_NO_WORD = ("<eps>", "<sil>", SILENCE, PAUSE)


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
        if abs(grid.seconds - seconds(record)) > _MOST_SECONDS_APART:
            problem = f"lasts {grid.seconds:.2f} s, and the audio {seconds(record):.2f} s"
        elif _differ([word.label for word in grid.timing.words], record.get("text", "").split()):
            problem = "has other words than the text"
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
    return TextGrid(Timing([word for word in words if word.label not in _NO_WORD], phones), end)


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


def _differ(labels: Iterable[str], text: Iterable[str]) -> bool:
    """Whether neither side has half of its words in the other, which allows for spelled numbers.

    Words in different scripts, such as pinyin and Chinese, cannot be compared.
    """
    one, other = ([_letters(word) for word in words if "<" not in word] for words in (labels, text))
    if not set("".join(one)) & set("".join(other)):
        return False
    return max(_share_in(one, "".join(other)), _share_in(other, "".join(one))) < 0.5


def _letters(word: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word.casefold())))


def _share_in(words: list[str], letters: str) -> float:
    return sum(len(word) for word in words if word in letters) / sum(map(len, words))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
