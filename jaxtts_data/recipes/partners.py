"""Finding the other record that a row's prompt comes from."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest, digest64
from jaxtts_data.base.errors import OptionError
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.corpus import Corpus, corpus_of
from jaxtts_data.corpus.record import piece_id
from jaxtts_data.spec import Rows, Rule, Spans


class SameSpeaker:
    """Draws another of the speaker's records, among the `usable` ones of the view.

    A record whose speaker is unknown, or has no other, gets none. `alone` marks those.
    """

    def __init__(self, corpus: Corpus, usable: Array) -> None:
        speakers = corpus.column("speaker_id").to_numpy()
        known = (
            usable & (speakers != corpus.speakers.index("")) if "" in corpus.speakers else usable
        )
        members = np.flatnonzero(known)
        self._members = members[np.argsort(speakers[members], kind="stable")]
        self._sizes = np.bincount(speakers[members], minlength=len(corpus.speakers))
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._speakers = speakers
        self.alone: Array = usable & (self._sizes[speakers] < 2)
        if usable.any() and not known.any():
            raise OptionError(
                "A prompt from the same speaker needs speakers, and the corpus names none. "
                "Convert it with --speaker NAME, or with a column of speakers."
            )

    def draw(self, rows: Rows) -> Array:
        """For each row the position of the other record, or -1."""
        own, paired = rows.positions, ~self.alone[rows.positions]
        starts, last = self._starts[self._speakers[own]], self._sizes[self._speakers[own]] - 1
        drawn = self._members.take(starts + rows.random.integers(last, where=paired), mode="clip")
        # The last of the speaker's records is never drawn, so it can stand in for the row's own.
        others = np.where(drawn == own, self._members.take(starts + last, mode="clip"), drawn)
        return np.where(paired, others, -1)

    def spans(self, rows: Rows) -> tuple[Spans, Array]:
        return rows.others(self.draw(rows))


class NamedReference:
    """Reads the record whose id is in the field `reference`, even if it is outside the view.

    Attributes:
        alone: True for records that name none.
        missing: The records that name one that does not exist, or has no audio.
    """

    def __init__(self, corpus: Corpus, usable: Array) -> None:
        self._whole = corpus_of(corpus.view.whole())
        names = corpus.column("reference").cast(pa.string()).fill_null("")
        found = []
        for number, part in enumerate(corpus.view.parts):
            wanted = names.slice(corpus.view.starts[number], len(part))
            places = pc.index_in(wanted, part.folder.index.table(["id"])["id"].combine_chunks())
            found.append(pc.add(places, self._whole.view.starts[number]).fill_null(-1).to_numpy())
        self._positions = np.concatenate(found)
        named = np.asarray(pc.not_equal(names, ""))
        absent = (self._positions < 0) | (self._whole.lengths()[self._positions] < 2)
        self.alone: Array = usable & ~named
        self.missing = Rule(
            "missing_reference",
            named & absent,
            "with a reference clip that is not in the corpus",
            "Each `reference` must be the id of a record with audio.",
        )
        hashes = self._whole.column(columns.hash_column("audio")).fill_null(0).to_numpy()
        self.fingerprint = digest(hashes[self._positions[named & ~absent]])

    def spans(self, rows: Rows) -> tuple[Spans, Array]:
        return rows.others(self._positions[rows.positions], self._whole)


class Similar:
    """Draws one of the records that a record's field `similar` names, among those of the view."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        usable = np.flatnonzero(corpus.view.has("audio") & ("similar" in corpus.columns))
        hashes = corpus.view.id_hashes()[usable]
        order = np.argsort(hashes, kind="stable")
        self._hashes, self._positions = hashes[order], usable[order]

    def draw(self, positions: Array, rows: Rows) -> Array:
        """For the record at each position, one that it names, or -1 if it names none."""
        found = [self._named_by(position) for position in positions.tolist()]
        counts = np.array([len(named) for named in found])
        drawn = rows.random.integers(counts, where=counts > 0)
        return np.array([named[n] if named else -1 for named, n in zip(found, drawn, strict=True)])

    def _named_by(self, position: int) -> list[int]:
        if not len(self._positions):
            return []
        folder, there = self._corpus.view.locate(position)
        names = folder.read_own(there, ()).get("similar") or ()
        return [found for name in names for found in self._find(name)]

    def _find(self, name: str) -> Iterator[int]:
        """The record with an id, or the pieces that conversion cut that recording into."""
        for id_ in itertools.chain([name], (piece_id(name, n) for n in itertools.count())):
            wanted = np.uint64(digest64(id_))
            place = int(np.searchsorted(self._hashes, wanted))
            found = place < len(self._hashes) and self._hashes[place] == wanted
            if found:
                yield int(self._positions[place])
            if found == (id_ == name):
                return
