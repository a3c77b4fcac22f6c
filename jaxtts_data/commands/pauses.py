"""From each frame's probability of speech to utterances. All places and lengths are in frames."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array

# Speech needs one frame above the first of these, and lasts while frames are above the second.
_STARTS, _GOES_ON = 0.5, 0.35
# How much of a pause an utterance keeps at each end, since the model misses soft sounds there.
_MARGIN = 5
# An utterance that is too short joins a neighbour that is no further away than this.
_FURTHEST = 48


class Stretch(NamedTuple):
    """`in_speech` says that it ends where there is no pause."""

    start: int
    end: int
    in_speech: bool = False


def find_utterances(probabilities: Array, least: int, most: int, pause: int) -> list[Stretch]:
    """All the speech, in order. Only a stretch that can join no other is shorter than `least`.

    Args:
        most: At least twice `least`, so that a longer stretch can always be divided.
        pause: A pause this long ends an utterance.
    """
    is_speech = np.zeros(len(probabilities), bool)
    for start, end in _runs(probabilities >= _GOES_ON):
        is_speech[start:end] = probabilities[start:end].max() >= _STARTS
    stretches = _joined(_between_pauses(is_speech, pause), least, most)
    return [
        part
        for stretch in stretches
        for part in _divided(stretch, probabilities, is_speech, least, most)
    ]


def _runs(flags: Array) -> list[list[int]]:
    """The start and the end of each run of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _between_pauses(is_speech: Array, pause: int) -> list[Stretch]:
    spoken: list[list[int]] = []
    for start, end in _runs(is_speech):
        if spoken and start - spoken[-1][1] < pause:
            spoken[-1][1] = end
        else:
            spoken.append([start, end])
    stretches = []
    for n, (start, end) in enumerate(spoken):
        earliest = (spoken[n - 1][1] + start) // 2 if n else 0
        latest = (end + spoken[n + 1][0]) // 2 if n + 1 < len(spoken) else len(is_speech)
        stretches.append(Stretch(max(start - _MARGIN, earliest), min(end + _MARGIN, latest)))
    return stretches


def _joined(stretches: list[Stretch], least: int, most: int) -> list[Stretch]:
    """Joins each short stretch to the nearer of its neighbours that has room for it."""
    joined: list[Stretch] = []
    waiting = stretches[::-1]
    while waiting:
        start, end, _ = waiting.pop()
        fits_before = joined and end - joined[-1].start <= most
        fits_after = waiting and waiting[-1].end - start <= most
        before = start - joined[-1].end if fits_before else np.inf
        after = waiting[-1].start - end if fits_after else np.inf
        if end - start >= least or min(before, after) > _FURTHEST:
            joined.append(Stretch(start, end))
        elif before <= after:
            joined[-1] = Stretch(joined[-1].start, end)
        else:
            waiting[-1] = Stretch(start, waiting[-1].end)
    return joined


def _divided(
    stretch: Stretch, probabilities: Array, is_speech: Array, least: int, most: int
) -> Iterator[Stretch]:
    """Cuts at the longest pause that leaves both sides long enough, or where speech is weakest."""
    start, end, _ = stretch
    while end - start > most:
        first, last = start + least, min(start + most, end - least)
        if pauses := _runs(~is_speech[first : last + 1]):
            begins, ends = (first + n for n in max(pauses, key=lambda run: run[1] - run[0]))
            middle = (begins + ends) // 2
            yield Stretch(start, min(begins + _MARGIN, middle))
            start = max(ends - _MARGIN, middle)
        else:
            cut = last - int(probabilities[first : last + 1][::-1].argmin())
            yield Stretch(start, cut, in_speech=True)
            start = cut
    yield Stretch(start, end)
