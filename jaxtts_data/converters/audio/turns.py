"""Who speaks when, from a diarizer's RTTM files, and where a recording has one voice."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.audio.pauses import FRAME_SECONDS, MARGIN, runs, speech_frames
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError

_SECONDS = r"\d*\.?\d+(?:e[-+]?\d+)?"
_TURN = re.compile(
    rf"SPEAKER\s+(?P<recording>\S.*?)\s+\S+\s+(?P<start>{_SECONDS})\s+(?P<length>{_SECONDS})"
    r"\s+<NA>\s+\S+\s+(?P<speaker>(?!<NA>)\S.*?)(?:\s+(?:<NA>|[\d.]+))?\s+<NA>",
    re.IGNORECASE,
)
# Comments, and the format's lines that are no turns.
_OTHER = re.compile(
    r";;|#|(SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU"
    r"|CB|A/P)\s"
)
_SECONDS_PAST_THE_END = 2
_NOBODY, _SEVERAL = -1, -2


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str


class Part(NamedTuple):
    """Some frames of one speaker. If they have none, `reason` says why they are left out."""

    start: int
    end: int
    speaker: str = ""
    reason: str = ""


class Diarization:
    """The RTTM files in a folder, at any depth. All are checked, and each is read again for use.

    Attributes:
        digest: A hash of the recordings' turns.
    """

    def __init__(self, folder: Path, ids: Iterable[str]) -> None:
        by_name = defaultdict[str, list[str]](list)
        for id in ids:
            by_name[_path(id).name].append(id)
        self.digest, self._places = "", dict[str, tuple[Path, str]]()
        for file in _files(folder):
            recordings = _read(file)
            own = file.relative_to(folder if folder.is_dir() else folder.parent).with_suffix("")
            for name, turns in recordings.items():
                # pyannote calls any audio that it got in memory "waveform".
                names = [own] * (len(recordings) == 1) + [own.parent / name]
                found = {_recording(_path(n.as_posix()), by_name, file) for n in names} - {""}
                if len(found) > 1:
                    raise InputError(
                        f"{file} is named after one recording, but its second column names "
                        f"another, {name!r}. Correct the one that is wrong."
                    )
                for id in found:
                    if id in self._places:
                        other = self._places[id][0]
                        raise InputError(f"{other} and {file} both describe {id!r}. Remove one.")
                    self._places[id] = file.absolute(), name
                    self.digest = digest(self.digest, id, turns)
        if not self._places:
            example = next(iter(by_name.values()), ["episode"])[0]
            raise InputError(
                f"{folder} has no RTTM file for any of the recordings. Name each after its "
                f"recording's id, as in {example}.rttm."
            )

    def turns(self, id: str, seconds: float) -> list[Turn]:
        """Those of a recording that lasts this long."""
        if id not in self._places:
            raise RejectedError("missing_rttm", f"No RTTM file describes it. Add {id}.rttm.")
        file, name = self._places[id]
        turns = _read(file)[name]
        if (end := max((turn.end for turn in turns), default=0)) > seconds + _SECONDS_PAST_THE_END:
            raise RejectedError(
                "wrong_rttm",
                f"It lasts {seconds:.1f} s, but {file.name} has a turn that ends at {end:.1f} s. "
                "Run the diarizer on this very audio.",
            )
        return turns


def parts(turns: list[Turn], probabilities: Array) -> Iterator[Part]:
    """In order: what each speaker has alone, with the pauses in it, and the speech that is left."""
    speakers = list(dict.fromkeys(turn.speaker for turn in turns))
    who = np.full(len(probabilities), _NOBODY)
    for start, end, speaker in turns:
        frames = who[math.floor(start / FRAME_SECONDS) : math.ceil(end / FRAME_SECONDS)]
        number = speakers.index(speaker)
        frames[:] = np.where(np.isin(frames, (_NOBODY, number)), number, _SEVERAL)
    is_speech = speech_frames(probabilities)
    for start, end in runs(who == _NOBODY):
        before, after = (
            who[start - 1] if start else _NOBODY,
            who[end] if end < len(who) else _NOBODY,
        )
        # The two models differ a little on where speech ends. More than that may be anyone's.
        reach = min(MARGIN, (end - start) // 2)
        if before == after and not is_speech[start + MARGIN : max(end - MARGIN, 0)].any():
            reach = end - start
        who[start : start + reach], who[end - reach : end] = (
            max(before, _NOBODY),
            max(after, _NOBODY),
        )
    starts = np.flatnonzero(np.diff(who, prepend=_SEVERAL - 1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(who)], strict=False):
        if who[start] >= 0:
            yield Part(start, end, speakers[who[start]])
        elif who[start] == _SEVERAL:
            if end - start > 1:  # Turns that only meet share a frame.
                yield Part(start, end, reason="overlapped_speech")
        elif is_speech[start:end].sum() > MARGIN:
            yield Part(start, end, reason="no_speaker")


def _files(folder: Path) -> list[Path]:
    if not folder.exists():
        raise InputError(f"{folder} does not exist. Pass a local folder of RTTM files.")
    found = (f for f in folder.rglob("*") if f.suffix.lower() == ".rttm" and f.name[0] != ".")
    return sorted(found) if folder.is_dir() else [folder]


def _read(file: Path) -> dict[str, list[Turn]]:
    """The turns of each recording that a file names. An empty file has one without any."""
    recordings = defaultdict[str, list[Turn]](list)
    try:
        lines = list(text.lines(file, Source(file)))
    except text.EncodingError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    for number, written in lines:
        line = unicodedata.normalize("NFC", written.strip())
        if turn := _TURN.fullmatch(line):
            start, length = float(turn["start"]), float(turn["length"])
            if length:
                recordings[turn["recording"]].append(Turn(start, start + length, turn["speaker"]))
        elif not _OTHER.match(line):
            raise InputError(
                f"{file}, line {number} is not a turn in RTTM: {line[:80]!r}. It must be like "
                "'SPEAKER episode 1 12.5 3.2 <NA> <NA> anna <NA> <NA>', with the start and the "
                "length in seconds."
            )
    return dict(recordings) or {file.stem: []}


def _recording(name: PurePosixPath, by_name: dict[str, list[str]], file: Path) -> str:
    """The id that a name stands for, or "". Either may lack the outer folders."""
    ids = by_name.get(name.name, [])
    fitting = [id for id in ids if _path(id) == name] or [
        id
        for id in ids
        if all(a == b for a, b in zip(_path(id).parts[::-1], name.parts[::-1], strict=False))
    ]
    if len(fitting) > 1:
        raise InputError(
            f"{file} may describe any of {some_of(fitting, 3)}. Put it in folders like those "
            f"of its recording, as in {fitting[0]}.rttm."
        )
    return fitting[0] if fitting else ""


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", name))
