"""Finding the other record that a row's prompt comes from."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest, digest64
from jaxtts_data.base.errors import OptionError
from jaxtts_data.corpus.corpus import Corpus, corpus_of
from jaxtts_data.spec.contract import Example, Row, Rule
from jaxtts_data.store import columns
from jaxtts_data.store.record import piece_id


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

    def draw(self, row: Row) -> int | None:
        """The position of the other record."""
        if self.alone[row.position]:
            return None
        speaker = self._speakers[row.position]
        start, last = self._starts[speaker], self._sizes[speaker] - 1
        other = self._members[start + row.random.integers(last)]
        return int(self._members[start + last] if other == row.position else other)

    def read(self, row: Row) -> Example | None:
        other = self.draw(row)
        return None if other is None else row.try_read(other)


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

    def read(self, row: Row) -> Example | None:
        position = int(self._positions[row.position])
        return None if position < 0 else row.try_read(position, self._whole)


class Similar:
    """Draws one of the records that a record's field `similar` names, among those of the view."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        usable = np.flatnonzero(corpus.view.has("audio") & ("similar" in corpus.columns))
        hashes = corpus.view.id_hashes()[usable]
        order = np.argsort(hashes, kind="stable")
        self._hashes, self._positions = hashes[order], usable[order]

    def read(self, record: Example, row: Row) -> Example:
        """The other record, or `record` itself if it names none."""
        found = [position for name in record.get("similar") or () for position in self._find(name)]
        if not found:
            return record
        return row.try_read(found[row.random.integers(len(found))], self._corpus) or record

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
