"""From cues as they are shown to what one person says in each: no repeats, sounds or names."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from jaxtts_data.converters.manifests.cue_files import Cue
from jaxtts_data.converters.utterance import Rejection

# In seconds. Cues that are this near touch, and may overlap by as much.
_NEAR = 0.1
_REPEATED_WORDS = 3
_TURN = re.compile(r"(?:>>+|[-‐–—](?![-\d]))\s*")
# A remark may follow a name, as in "ANN (V.O.):".
_NAME = re.compile(
    r"\[([^\]]+)\]:\s*"
    r"|([^\W\d_][\w.'’-]*(?:,? [\w.'’#-]+){0,3})(?: ?\([^()]*\)| ?\[[^\]]*\])? ?:(?:\s+|$)"
)
_NUMBERED = re.compile(r"(?i)(speaker|spk)[ _-]?(\d+|[a-z])")
# Round brackets or stars within a sentence may hold speech, unless it is a common sound's name.
_SOUND = re.compile(
    r"\[[^\]]*\]|【[^】]*】|(^|(?<=[.?!] ))[(（][^()（）]*[)）]|^\*[^*]*\*$"
    r"|(?i:[(*](\w+ )?((laugh|chuckl|giggl|sigh|cough|gasp|groan|sniff|scoff|sobb?|cheer)"
    r"(e?s|ing|ter)|applause|music|clears throat)[)*])"
)
_SUNG = re.compile(r"[♪♫]|^# | #$")
# Chinese and Japanese have no space where a line breaks.
_WIDE_BREAK = re.compile(r"(?<=[\u3001-\u30ff\u3400-\u9fff，])\n(?=[\u3040-\u30ff\u3400-\u9fff])")
_GAP = re.compile(r"(?i)[\[(]\s*(_+|\?+|(inaudible|unintelligible|crosstalk|bleep)[^\])]*)\s*[\])]")


def without_repeats(cues: Sequence[Cue]) -> list[Cue]:
    """The cues in order of time, less what is certainly shown again without being said again."""
    merged: list[Cue] = []
    before = None
    for cue in sorted((cue for cue in cues if cue.lines), key=lambda cue: cue.start):
        # A copy of a cue, or the same cue with its next word highlighted.
        if before and (before.lines, before.voices) == (cue.lines, cue.voices):
            highlights = before.marked != cue.marked and "<u>" in before.marked + cue.marked
            again = cue.start < before.end + _NEAR if highlights else cue.start == before.start
        else:
            again = False
        if again:
            merged[-1] = replace(merged[-1], end=max(merged[-1].end, cue.end))
        else:
            merged.append(cue)
        before = cue
    return _ended_by_the_next(_unrolled(merged))


def _unrolled(cues: list[Cue]) -> list[Cue]:
    """Rolling captions show the last lines again above the new one. Only that is said."""
    pairs = list(itertools.pairwise(cues))
    carried = [_shared(before.lines, cue.lines) for before, cue in pairs]
    rolls = sum(
        0 < count < len(cue.lines) and cue.start < before.end + _NEAR
        for count, (before, cue) in zip(carried, pairs, strict=True)
    )
    if 2 * rolls <= sum(len(cue.lines) > 1 for cue in cues[1:]):
        return cues
    rest = zip(carried, cues[1:], strict=True)
    return [cues[0], *(replace(cue, lines=cue.lines[n:]) for n, cue in rest if cue.lines[n:])]


def _ended_by_the_next(cues: list[Cue]) -> list[Cue]:
    """Other rolling captions leave each line up until the next but one starts."""
    stays = sum(
        abs(cue.end - third.start) < _NEAR < cue.end - second.start and not cue.voices
        for cue, second, third in zip(cues, cues[1:], cues[2:], strict=False)
    )
    if stays < max(2, (len(cues) - 2) / 3):
        return cues
    ended = (replace(a, end=min(a.end, b.start)) for a, b in itertools.pairwise(cues))
    return [*ended, cues[-1]]


def _shared(before: Sequence[str], after: Sequence[str]) -> int:
    """How many things at the end of `before` are also the start of `after`."""
    sizes = range(min(len(before), len(after)), 0, -1)
    return next((size for size in sizes if before[-size:] == after[:size]), 0)


def spoken(cues: Sequence[Cue]) -> Iterator[Cue | Rejection]:
    """For each of `without_repeats`, its words alone and at most one voice, or why it has none."""
    # "Ann: Hello" has a name, and "Remember: no milk" has none. Most of a file's cues tell which.
    heads = Counter(name[2] for cue in cues if (name := _NAME.match(cue.text)) and name[2])
    named = 2 * heads.total() > len(cues) > 1
    names = {head for head, count in heads.items() if named and (count > 1 or _is_proper(head))}
    said = [_said(cue, names) for cue in cues]
    faults = _clashes([cue for cue, _ in said if cue.lines and cue.end > cue.start])
    for shown, (cue, turns) in zip(cues, said, strict=True):
        fault = faults.get(cue.where)
        if not cue.lines:
            fault = ("no_speech", "names a sound, or is sung")
        elif turns > 1 or len(cue.voices) > 1:
            fault = ("several_speakers", "has more than one speaker")
        elif _GAP.search(shown.text):
            fault = ("words_missing", "leaves out something that is said")
        if fault:
            yield Rejection("", fault[0], cue.where, f"The cue {shown.text[:60]!r} {fault[1]}.")
        else:
            yield cue


def _said(cue: Cue, names: Collection[str]) -> tuple[Cue, int]:
    """The cue without names, dashes and sounds, and how many turns of speech it has."""
    voices, turns = list(cue.voices), [""]
    shown = _WIDE_BREAK.sub("", "\n".join(cue.lines))
    lines = re.split(r"\n|(?=>>)(?<!>)|(?<=[.?!]) (?=- ?[^\W\d])", shown)
    for line in map(str.strip, lines):
        if dash := _TURN.match(line):
            line = line[dash.end() :]
        name = _NAME.match(line)
        if name and not (name[1] or name[2] in names or _is_label(name[2], line[name.end() :])):
            name = None
        if name:
            voices.append(name[1] or name[2])
            line = line[name.end() :]
        if dash or name:
            turns.append("")
        turns[-1] = f"{turns[-1]} {line}".strip()
    turns = [" ".join(_SOUND.sub(" ", turn).split()) for turn in turns]
    turns = [turn for turn in turns if re.search(r"\w", turn) and not _SUNG.search(turn)]
    return replace(cue, lines=tuple(turns), voices=tuple(dict.fromkeys(voices))), len(turns)


def _is_label(head: str, rest: str) -> bool:
    """Whether what stands before a colon is a speaker by its form alone, as ANN or Speaker 2."""
    capitals = head.isupper() and len(head) > 1 and not (" " in head and rest.isupper())
    return capitals or bool(_NUMBERED.fullmatch(head))


def _is_proper(head: str) -> bool:
    return not (head[0].islower() or head.split()[-1][0].islower())


def _clashes(cues: Sequence[Cue]) -> dict[str, tuple[str, str]]:
    """By their places, the cues that share time or words with another, and what to say of each."""
    faults: dict[str, tuple[str, str]] = {}

    def clash(reason: str, verb: str, one: Cue, other: Cue) -> None:
        faults.setdefault(one.where, (reason, f"{verb} the one at {other.where}"))
        faults.setdefault(other.where, (reason, f"{verb} the one at {one.where}"))

    latest = None
    for before, cue in itertools.pairwise(cues):
        latest = latest if latest and latest.end > before.end else before
        words = before.text.split()
        repeats = _shared(words, cue.text.split()) >= min(len(words), _REPEATED_WORDS)
        if cue.start < latest.end - _NEAR:
            clash("overlapping_cues", "overlaps", latest, cue)
        elif repeats and cue.start < before.end + _NEAR and cue.voices == before.voices:
            clash("repeated_cue", "has words, which may be said only once, of", before, cue)
    return faults


def letters(cues: Sequence[Cue]) -> str:
    """What is the same in two files that give the same words, however they break their lines."""
    shown = " ".join(cue.text for cue in cues)
    return re.sub(r"\[[^\]]*\]:|\W", "", shown)
