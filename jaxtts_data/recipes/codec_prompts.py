"""Prompts that are whole clips, and whose length the plan knows."""

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.spec.all_rows import Rows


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
