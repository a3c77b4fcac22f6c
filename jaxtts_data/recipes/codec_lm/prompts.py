"""The turns of other clips that come before a record's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data import OptionError
from jaxtts_data.recipes import NamedReference, PreviousClips, Rows, Rule, SameSpeakerByLength

from .clips import Clips
from .layouts import Turns


@dataclass(frozen=True, kw_only=True)
class Prompts:
    """One kind of prompt, for each record of a corpus.

    Attributes:
        clips: Those that the prompts come from.
        draw: Gives positions in `clips` for each turn, the nearest first, with -1 for none.
        longest, typical: The most and the mean room that each record's prompt takes, or 0.
        why_none: Describes the records that have none.
    """

    clips: Clips
    draw: Callable[[Rows], list[np.ndarray]]
    longest: np.ndarray
    typical: np.ndarray
    why_none: str
    exclude: tuple[Rule, ...] = ()
    depends_on: Mapping[str, Any] = field(default_factory=dict)

    def put_before(self, made: Turns, rows: Rows, drop: float, own: Clips) -> np.ndarray:
        """Adds the prompts to the rows' turns, and returns the positions that they take."""
        turns, lengths = self.draw(rows), np.zeros(len(rows.positions), np.int32)
        wanted = ~dropped(rows, drop)
        corpus = None if self.clips is own else self.clips.corpus
        for drawn in turns:
            # A turn that is damaged ends the prompt, so that it has no gap.
            spans, wanted = rows.others(np.where(wanted, drawn, -1), corpus, self.clips.array)
            if not wanted.any():
                break
            codes, found = spans.read(), np.flatnonzero(wanted).tolist()
            before = self.clips.turns(drawn[found], [codes[row] for row in found])
            for row, tokens in zip(found, before.tokens, strict=True):
                made.put_before(row, tokens)
            lengths[found] += [*map(len, before.tokens)]
        return lengths


def dropped(rows: Rows, share: float) -> np.ndarray:
    """The rows that do without something. If none can, nothing is drawn."""
    return rows.random.random() < share if share else np.zeros(len(rows.positions), bool)


def of_the_speaker(own: Clips, max_frames: float, choices: int) -> Prompts:
    usable = own.usable & (own.frames <= max_frames)
    others = SameSpeakerByLength(own.corpus, usable, own.lengths, choices)
    return Prompts(
        clips=own,
        draw=lambda rows: [others.draw(rows)],
        longest=others.longest,
        typical=others.typical,
        why_none="with no other clip of their speaker to take as a prompt",
    )


def named(own: Clips, max_frames: float) -> Prompts:
    """A reference may be outside the view. Only those that are named become part of the run."""
    corpus, references = own.corpus, NamedReference(own.corpus, own.array)
    # A clip that is its own prompt would teach the model to copy.
    is_self = pc.equal(corpus.column("reference").cast(pa.string()), corpus.column("id"))
    has_one = ~(
        references.alone.mask | references.missing.mask | is_self.fill_null(False).to_numpy()
    )
    if not has_one.any():
        raise OptionError(
            f'prompt="reference" needs a `reference` that is the id of another record with '
            f'{own.array!r}, and no record has one. Correct them, or use prompt="speaker".'
        )
    wanted, places = np.unique(references.positions[has_one], return_inverse=True)
    clips = Clips(corpus.whole.select(positions=wanted), own.maker, own.array)
    positions = np.full(len(corpus), -1)
    positions[has_one] = places
    unusable = Rule(
        "unusable_reference",
        has_one & ~clips.usable[positions],
        "with a reference clip whose own text or codes cannot be used",
        "Correct that clip, or name another.",
    )
    positions[unusable.mask | (clips.frames[positions] > max_frames)] = -1
    room = np.append(clips.lengths, 0)[positions]
    return Prompts(
        clips=clips,
        draw=lambda rows: [positions[rows.positions]],
        longest=room,
        typical=room,
        why_none="whose reference is none, themselves, or longer than max_prompt_frames",
        exclude=(references.missing, unusable),
        depends_on={
            "reference clips": (references.fingerprint, clips.text and clips.text.fingerprint)
        },
    )


def previous(own: Clips, max_frames: float, max_tokens: float, most_turns: int) -> Prompts:
    """As many of the clips before each one as are asked for, and as fit both limits."""
    before = PreviousClips(own.corpus, own.usable).positions
    counts, room, frames = np.zeros((3, len(before)), np.int64)
    growing, turn = np.arange(len(before)), before
    for _ in range(most_turns):
        longer, more_frames = room[growing] + own.lengths[turn], frames[growing] + own.frames[turn]
        fits = (more_frames <= max_frames) & (own.lengths[growing] + longer <= max_tokens)
        if not (fits := fits & (turn >= 0)).any():
            break
        growing, turn = growing[fits], before[turn[fits]]
        room[growing], frames[growing] = longer[fits], more_frames[fits]
        counts[growing] += 1

    def draw(rows: Rows) -> list[np.ndarray]:
        turns, own_counts = [rows.positions], counts[rows.positions]
        for number in range(own_counts.max()):
            turns.append(np.where(number < own_counts, before[turns[-1]], -1))
        return turns[1:]

    return Prompts(
        clips=own,
        draw=draw,
        longest=room,
        typical=room,
        why_none="that start a recording, or whose clip before is left out or does not fit",
        depends_on={"previous clips": (before, counts)},
    )
