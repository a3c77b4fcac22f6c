"""Stored codec tokens: their shape, their duration, and a check of their values."""

import shlex
from collections.abc import Sequence

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.recipes import arrays
from jaxtts_data.spec import Rows, Rule


def codebooks_of(corpus: Corpus, name: str, wanted: int | None) -> tuple[int, Rule]:
    """How many codebooks to use, and the records whose codes have another shape."""
    if name not in corpus.arrays:
        path = shlex.quote(str(corpus.view.parts[0].folder.location))
        raise OptionError(
            f"CodecLM needs the array {name!r}, but the corpus has {some_of(corpus.arrays)}. "
            f"Name its codes in array=, or run: jaxtts-data compute {path} codes"
        )
    arrays.warn_of_mixed_models(corpus, name)
    shape, odd = arrays.padded_shape(corpus, name, -1, "frames")
    if corpus.arrays[name].kind not in "iu" or len(shape) > 2:
        raise OptionError(
            f"{name!r} holds {corpus.arrays[name]} on {len(shape)} axes. CodecLM needs integers, "
            "of shape (codebooks, frames) or (frames,). Name such an array in array=."
        )
    whole = corpus.view.whole()
    first, last = (whole.lengths(name, axis=axis)[whole.has(name)] for axis in (0, -1))
    if np.ptp(first) and not np.ptp(last):
        raise OptionError(
            f"{name!r} differs in length on its first axis, and CodecLM needs the frames on the "
            "last. Store it transposed, as (codebooks, frames)."
        )
    stored = shape[0] if isinstance(shape[0], int) else 1
    if (wanted or 0) > stored:
        raise OptionError(f"codebooks={wanted} is more than the {stored} of {name!r}.")
    return wanted or stored, odd


def seconds_of(corpus: Corpus, name: str, frame_rate: float | None) -> Array | None:
    """The durations, in which a record without audio gets that of its frames, if that is known."""
    computed = {how.get("frame_rate") for how in corpus.view.how_made(name)}
    rate = frame_rate or (computed.pop() if len(computed) == 1 else None)
    if not (rate := rate or corpus.metadata.get("frame_rate")):
        return None
    durations = corpus.column("duration").to_numpy()
    return np.where(durations > 0, durations, corpus.lengths(name) / rate)


def joined(stored: Sequence[Array], codebooks: int, codebook_size: int) -> Array:
    """Some records' codes end to end, as int32. One that is out of range would be another's id."""
    codes = np.atleast_2d(np.concatenate(stored, axis=-1))[:codebooks]
    lowest, highest = codes.min(initial=0), codes.max(initial=0)
    if lowest < 0 or highest >= codebook_size:
        raise InputError(
            f"There is a code {lowest if lowest < 0 else highest}, and codebook_size="
            f"{codebook_size} allows 0 to {codebook_size - 1}. Pass the codec's own codebook_size."
        )
    return codes.astype(np.int32)


class PromptsOfOneLength:
    """Gives each record a few of its speaker's other clips to draw a prompt from.

    They are neighbours in length, so the room for the longest is nearly filled by any of them.
    The record's id decides which they are.

    Args:
        usable: The records that can be a prompt.
        lengths: How much room each record takes as a prompt.
        choices: The most clips that one record draws from.

    Attributes:
        longest, typical: The most and the mean room that each record's prompt takes, or 0.
    """

    def __init__(self, corpus: Corpus, usable: Array, lengths: Array, choices: int) -> None:
        speakers = corpus.view.ids("speaker")
        named = np.array([bool(name) for name in corpus.speakers])[speakers]
        if not named.any():
            raise OptionError(
                'prompt="speaker" needs speakers, and the corpus names none. Convert it with '
                '--speaker NAME or with a column of speakers, or pass prompt="start".'
            )
        members = np.flatnonzero(usable & named)
        members = members[np.lexsort((lengths[members], speakers[members]))]
        # After the last member comes -1, which a record without a prompt gets.
        self._members = np.append(members, -1)
        self._place = np.full(len(corpus), len(members) + 1)
        self._place[members] = np.arange(len(members))
        sizes = np.bincount(speakers[members], minlength=len(corpus.speakers))
        others = sizes[speakers] - (usable & named)
        self._counts = np.minimum(others, choices)
        skipped = corpus.view.id_hashes() % (others - self._counts + 1).astype(np.uint64)
        self._first = (np.cumsum(sizes) - sizes)[speakers] + skipped.astype(np.int64)

        room, everyone = np.append(lengths, 0), np.arange(len(corpus))
        self.longest: Array = room[self._choice(everyone, self._counts - 1)]
        total = sum(room[self._choice(everyone, n)] for n in range(int(self._counts.max())))
        self.typical: Array = total / np.maximum(self._counts, 1)

    def draw(self, rows: Rows) -> Array:
        """For each row the position of its prompt, or -1."""
        counts = self._counts[rows.positions]
        return self._choice(rows.positions, rows.random.integers(counts, where=counts > 0))

    def _choice(self, positions: Array, number: Array | int) -> Array:
        """Each record's choice of that number, counted from its shortest, or -1."""
        places = self._first[positions] + number
        places += places >= self._place[positions]  # A record is never its own prompt.
        exists = (number >= 0) & (number < self._counts[positions])
        return np.asarray(self._members[np.where(exists, places, -1)])
