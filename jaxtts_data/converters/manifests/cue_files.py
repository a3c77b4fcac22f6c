"""Files of timed text as cues: SRT, WebVTT, Audacity's labels, and the JSON of Whisper."""

import html
import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pysubs2

from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.text import Line
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Rejection

_STAMP = r"(\d\d?:)?([0-5]?\d:[0-5]?\d)(?:[.,](\d+))?"
_TIMING = re.compile(rf"\s*{_STAMP}\s*-+ ?>\s*{_STAMP}(?:\s.*)?")
# A line that was meant to give a cue's times. It must never become the text of the cue before.
_MEANT_AS_TIMING = re.compile(rf"{_TIMING.pattern}$|.*\d\s*-->|.*-->\s*\d|\W*\d+:\d+:\d+[.,]\d")
_COMMENT = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]+)>")
# The times of single words, and ruby's readings. pysubs2 would leave both in the text.
_UNSPOKEN = re.compile(r"<\d[\d:.]+>|<rt\b.*?(?:</rt>|(?=</ruby>))")
_SECONDS = r' *"?(-?[0-9]+(?:[.,][0-9]+)?(?:[eE][-+]0?[0-9])?)"? *'
_LABEL = re.compile(rf"{_SECONDS}\t{_SECONDS}(?:\t(.*))?")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class Cue:
    """Lines of text, without markup, and when they are shown or said.

    Attributes:
        voices: The speakers that the format itself names.
        marked: The text with its markup.
    """

    where: str
    start: float
    end: float
    lines: tuple[str, ...]
    voices: tuple[str, ...] = ()
    language: str = ""
    marked: str = ""

    @property
    def text(self) -> str:
        return " ".join(self.lines)


def cues_in(path: Path, source: Source) -> list[Cue | Rejection]:
    """A file's cues, and a rejection for each that is malformed. Empty if it is not timed text."""
    if path.suffix.lower() == ".json":
        return list(_segments(path, source))
    head = [line for _, line in text.head(path, source)]
    rows = [line for line in head if not line.startswith("\\")]
    if 2 * sum(bool(_LABEL.fullmatch(line)) for line in rows) >= len(rows) > 0:
        return list(_labels(path, source))
    return list(_subtitles(path, source)) if any(map(_TIMING.fullmatch, head)) else []


def _subtitles(path: Path, source: Source) -> Iterator[Cue | Rejection]:
    """pysubs2 gets one cue at a time: it keeps no line numbers, and reads bad times as text."""
    lines = list(text.lines(path, source, blank=True))
    timings = [n for n, line in enumerate(lines) if _MEANT_AS_TIMING.match(line.text)]
    for at, stop in itertools.pairwise([-1, *timings, len(lines)]):
        body = lines[at + 1 : stop]
        paragraphs = _paragraphs(body, before_a_cue=stop < len(lines))
        # A number with more below it starts a cue that has lost its times.
        starts = (
            n
            for n, (first, *more) in enumerate(paragraphs)
            if first.text.strip().isdecimal() and more and (n or at < 0)
        )
        own = paragraphs[: next(starts, None)]
        if at >= 0:
            where = text.where(path, source, lines[at].number)
            if len(own) > 1 and body[0].text.strip():
                message = f"A blank line parts {own[1][0].text[:60]!r} from the text above it."
                yield Rejection("", "bad_cue", where, message)
            else:
                marked = r"\N".join(line.text for paragraph in own for line in paragraph)
                yield _subtitle(where, lines[at].text, marked)
        for stray in paragraphs[len(own) :]:
            message = f"{stray[-1].text[:60]!r} has no times above it."
            yield Rejection("", "bad_cue", text.where(path, source, stray[0].number), message)


def _paragraphs(body: list[Line], before_a_cue: bool) -> list[list[Line]]:
    """What lies between two lines of times, less comments and the next cue's number or name."""
    groups = itertools.groupby(body, lambda line: bool(line.text.strip()))
    paragraphs = [list(group) for filled, group in groups if filled]
    if paragraphs and before_a_cue:
        last = paragraphs[-1]
        alone, touches = len(last) == 1 and last[0] != body[0], last[-1] == body[-1]
        is_number = last[-1].text.strip().isdecimal()
        if (touches and (alone or is_number)) or (alone and is_number):
            last.pop()
    return [p for p in paragraphs if p and (p[0] == body[0] or not _COMMENT.match(p[0].text))]


def _subtitle(where: str, timing: str, marked: str) -> Cue | Rejection:
    events = []
    if found := _TIMING.fullmatch(timing):
        stamps = (found.groups()[:3], found.groups()[3:])
        times = " --> ".join(f"{h or '0:'}{rest},{(part or '0')[:3]}" for h, rest, part in stamps)
        words = re.sub(r"(?i)<br */?>", r"\\N", _UNSPOKEN.sub("", marked))
        events = pysubs2.SSAFile.from_string(f"{times}\n{words}", "srt").events
    if len(events) != 1:
        message = f"{timing[:60]!r} should be a cue's times, as in 00:01:02,500 --> 00:01:04,000."
        return Rejection("", "bad_cue", where, message)
    (event,) = events
    voices = tuple(html.unescape(name).strip() for name in _VOICE.findall(marked))
    lines = _lines(html.unescape(event.plaintext))
    return Cue(where, event.start / 1000, event.end / 1000, lines, voices, marked=marked)


def _labels(path: Path, source: Source) -> Iterator[Cue | Rejection]:
    for number, line in text.lines(path, source):
        where = text.where(path, source, number)
        if found := _LABEL.fullmatch(line):
            start, end = (float(cell.replace(",", ".")) for cell in found.groups()[:2])
            words = (found[3] or "").strip()
            # Audacity quotes nothing. These quotes can only be a spreadsheet's.
            if (quoted := _QUOTED.fullmatch(words)) and ('"' in quoted[1] or line[0] == '"'):
                words = quoted[1].replace('""', '"')
            yield Cue(where, start, end, _lines(words))
        elif not line.startswith("\\"):  # Such a line has the frequencies of the label above.
            message = f"{line[:60]!r} should be a start, an end and a text, between tabs."
            yield Rejection("", "bad_cue", where, message)


def _segments(path: Path, source: Source) -> Iterator[Cue | Rejection]:
    name, written = source.name(path), "".join(text.chunks(path, source))
    if '"segments"' not in written:
        return
    try:
        whole = json.loads(written)
    except json.JSONDecodeError as error:
        where = text.where(path, source, error.lineno)
        yield Rejection("", "bad_json", where, f"It is not JSON: {error.msg}.")
        return
    if not isinstance(whole, dict) or not isinstance(whole.get("segments"), list):
        return
    if whole.get("task") == "translate":
        message = "It is a translation, and not what is said. Run Whisper to transcribe."
        yield Rejection("", "not_a_transcript", name, message)
        return
    # WhisperX, which writes word_segments, may say "en" whatever language it has heard.
    language = "" if "word_segments" in whole else str(whole.get("language") or "")
    for number, segment in enumerate(whole["segments"], 1):
        where = f"{name}, segment {number}"
        if not _is_segment(segment):
            message = f"It needs a text, and a start and an end in seconds: {str(segment)[:80]}."
            yield Rejection("", "bad_cue", where, message)
            continue
        words = segment["words"] if isinstance(segment.get("words"), list) else []
        named = (part.get("speaker") for part in (segment, *words) if isinstance(part, dict))
        voices = tuple(str(voice) for voice in named if voice not in (None, ""))
        start, end = float(segment["start"]), float(segment["end"])
        yield Cue(where, start, end, _lines(segment["text"]), voices, language)


def _is_segment(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("text"), str):
        return False
    times = (value.get("start"), value.get("end"))
    return all(isinstance(time, int | float) and math.isfinite(time) for time in times)


def _lines(words: str) -> tuple[str, ...]:
    lines = (" ".join(line.split()) for line in re.sub("[\u200e\u200f]", "", words).splitlines())
    return tuple(filter(None, lines))
