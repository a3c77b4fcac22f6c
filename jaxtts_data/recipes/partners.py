"""Ways to choose the other record that a row's prompt comes from.

Each `draw` gives a position for every row, or -1 for none, as `Rows.others` takes them.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest, digest64
from jaxtts_data.base.errors import OptionError
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.fields import as_text
from jaxtts_data.corpus.record import piece_id
from jaxtts_data.plan.randomness import mix
from jaxtts_data.spec import Rows, Rule


class SameSpeaker:
    """Draws another of the speaker's records, among the `usable` ones of the view.

    Attributes:
        alone: The records that get none, since their speaker is unknown or has no other.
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
        self._clips = _first_copies(corpus, known)
        clips = self._members[self._clips[self._members] == self._members]
        counts = np.bincount(speakers[clips], minlength=len(corpus.speakers))
        # For each clip, the speaker's next one, and for the last the first.
        first = (np.cumsum(counts) - counts)[speakers[clips]]
        self._next = np.full(len(corpus), -1)
        self._next[clips] = clips[
            first + (np.arange(len(clips)) - first + 1) % counts[speakers[clips]]
        ]
        self.alone = _own_prompt(usable & (counts[speakers] < 2))
        if not known.any():
            raise OptionError(
                "A prompt from the same speaker needs speakers, and the corpus names none. "
                "Convert it with --speaker NAME, or with a column of speakers."
            )

    def draw(self, rows: Rows) -> Array:
        """For each row the position of the other record, or -1."""
        own, paired = rows.positions, ~self.alone.mask[rows.positions]
        starts, last = self._starts[self._speakers[own]], self._sizes[self._speakers[own]] - 1
        drawn = self._members.take(starts + rows.random.integers(last, where=paired), mode="clip")
        # The last of the speaker's records is never drawn, so it can stand in for the row's own.
        others = np.where(drawn == own, self._members.take(starts + last, mode="clip"), drawn)
        others = np.where(
            self._clips[others] == self._clips[own], self._next[self._clips[own]], others
        )
        return np.where(paired, others, -1)


class SameSpeakerByLength:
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
        speakers = view_of(corpus).ids("speaker")
        named = np.array([bool(name) for name in corpus.speakers])[speakers]
        if not named.any():
            raise OptionError(
                'prompt="speaker" needs speakers, and the corpus names none. Convert it with '
                '--speaker NAME or with a column of speakers, or pass prompt="start".'
            )
        clips = _first_copies(corpus, usable & named)
        members = np.flatnonzero(usable & named & (clips == np.arange(len(corpus))))
        members = members[np.lexsort((lengths[members], speakers[members]))]
        # After the last member comes -1, which a record without a prompt gets.
        self._members = np.append(members, -1)
        self._place = np.full(len(corpus), len(members) + 1)
        self._place[members] = np.arange(len(members))
        self._place = self._place[clips]
        sizes = np.bincount(speakers[members], minlength=len(corpus.speakers))
        others = sizes[speakers] - (self._place < len(members))
        self._counts = np.minimum(others, choices)
        skipped = view_of(corpus).id_hashes() % (others - self._counts + 1).astype(np.uint64)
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


class NamedReference:
    """Finds the record whose id is in the field `reference`, among those of `corpus.whole`.

    Args:
        array: What the recipe reads of a reference.

    Attributes:
        positions: For each record, where its reference is in `corpus.whole`, or -1.
        alone: The records that name none.
        missing: The records that name one that does not exist, or lacks the array.
        fingerprint: A hash of the array in those that are named.
    """

    def __init__(self, corpus: Corpus, array: str = "audio") -> None:
        if "reference" not in corpus.columns:
            raise OptionError(
                'prompt="reference" needs a `reference` field, and the corpus has none. '
                'Convert a manifest with a reference column, or use prompt="speaker".'
            )
        whole = corpus.whole
        names = corpus.column("reference").cast(pa.string()).fill_null("")
        found = []
        for number, part in enumerate(view_of(corpus).parts):
            wanted = names.slice(view_of(corpus).starts[number], len(part))
            places = pc.index_in(wanted, part.folder.index.table(["id"])["id"].combine_chunks())
            found.append(pc.add(places, view_of(whole).starts[number]).fill_null(-1).to_numpy())
        self.positions: Array = np.concatenate(found)
        named = np.asarray(pc.not_equal(names, ""))
        least = 2 if array == "audio" else 1
        absent = (self.positions < 0) | (whole.lengths(array)[self.positions] < least)
        self.alone = _own_prompt(~named)
        self.missing = Rule(
            "missing_reference",
            named & absent,
            "with a reference clip that is not in the corpus",
            f"Each `reference` must be the id of a record with {array}.",
        )
        hashes = whole.column(columns.hash_column(array)).fill_null(0).to_numpy()
        self.fingerprint = digest(hashes[self.positions[named & ~absent]])

    def draw(self, rows: Rows) -> Array:
        """For each row the position in `corpus.whole` of its reference, or -1."""
        return np.asarray(self.positions[rows.positions])


class PreviousClips:
    """Finds the clip before each one in its recording, by the fields `recording` and `start`.

    A record has none if the view lacks that clip or it is not `usable`. So what was held out is
    never a prompt, and no earlier clip takes its place.

    Attributes:
        positions: For each record, where that clip is in the view, or -1.
    """

    def __init__(self, corpus: Corpus, usable: Array) -> None:
        if lacking := [name for name in ("recording", "start") if name not in corpus.columns]:
            raise OptionError(
                'prompt="previous" needs the fields `recording` and `start`, and the corpus has no '
                f"`{lacking[0]}`. `jaxtts-data segment` writes them, and `jaxtts-data edit` adds "
                "your own."
            )
        view, self.positions = view_of(corpus), np.full(len(corpus), -1)
        for folder in dict.fromkeys(part.folder for part in view.parts):
            # Corpora may use the same names, so each folder's recordings are its own.
            own = [(n, part) for n, part in enumerate(view.parts) if part.folder is folder]
            here = np.concatenate([view.starts[n] + np.arange(len(part)) for n, part in own])
            there = np.concatenate([part.take(np.arange(len(folder))) for _, part in own])
            in_view = np.full(len(folder) + 1, -1)
            in_view[there] = np.where(usable[here], here, -1)
            before = _clips_before(folder.index.table(["recording", "start"]))
            self.positions[here] = in_view[before[there]]


def _clips_before(table: pa.Table) -> Array:
    """For each line, the one of its recording that starts last before it does, or -1."""
    before = np.full(len(table), -1)
    if table.num_columns < 2:
        return before
    try:
        starts = table["start"]
        starts = as_text(pc.utf8_trim_whitespace(starts)) if starts.type == pa.string() else starts
        starts = starts.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise OptionError(
            f'prompt="previous" needs numbers in the field `start`: {error}. Correct it with '
            "`jaxtts-data edit`."
        ) from error
    names = as_text(pc.utf8_trim_whitespace(as_text(table["recording"])))
    recordings = pc.index_in(names, names.unique().drop_null()).fill_null(-1).to_numpy()
    order = np.flatnonzero((recordings >= 0) & ~np.isnan(starts))
    order = order[np.lexsort((starts[order], recordings[order]))]
    recordings, starts = recordings[order], starts[order]
    # Clips that start together, as two channels may, do not come before one another.
    is_new = (np.diff(recordings, prepend=-1) != 0) | (np.diff(starts, prepend=np.nan) != 0)
    places = np.maximum.accumulate(np.arange(len(order)) * is_new) - 1
    before[order] = np.where((places >= 0) & (recordings[places] == recordings), order[places], -1)
    return before


class SimilarClips:
    """Draws one of the records that a record's field `similar` names, among those of the view.

    An id means a record of the same folder, since joined corpora may use it for other clips.
    """

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, parts = corpus, view_of(corpus).parts
        self._salts = {part.folder.location: mix(n) for n, part in enumerate(parts)}
        salts = np.array([self._salts[part.folder.location] for part in parts], np.uint64)
        usable = np.flatnonzero(view_of(corpus).has("audio") & ("similar" in corpus.columns))
        hashes = (view_of(corpus).id_hashes() ^ salts.repeat(list(map(len, parts))))[usable]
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
        folder, there = view_of(self._corpus).locate(position)
        names = folder.read_own(there, ()).get("similar") or ()
        return [found for name in names for found in self._find(name, self._salts[folder.location])]

    def _find(self, name: str, salt: int) -> Iterator[int]:
        """The record with an id, or the pieces that conversion cut that recording into."""
        for id_ in itertools.chain([name], (piece_id(name, n) for n in itertools.count())):
            wanted = np.uint64(digest64(id_) ^ salt)
            place = int(np.searchsorted(self._hashes, wanted))
            found = place < len(self._hashes) and self._hashes[place] == wanted
            if found:
                yield int(self._positions[place])
            if found == (id_ == name):
                return


def _first_copies(corpus: Corpus, among: Array) -> Array:
    """For each record, where its clip first comes `among` those of a mask, or else its position.

    Joined views can hold a clip twice, and so can a corpus joined with a copy at another rate.
    """
    view, firsts = view_of(corpus), np.arange(len(corpus))
    if len(view.parts) == 1:
        return firsts
    tenths = np.rint(10 * view.column("duration").to_numpy()).astype(np.uint64)
    keys = mix(mix(view.id_hashes() ^ tenths) ^ view.ids("speaker").astype(np.uint64))
    order = np.argsort(~among, kind="stable")
    _, first, clip = np.unique(keys[order], return_index=True, return_inverse=True)
    firsts[order] = order[first[clip]]
    return firsts


def _own_prompt(alone: Array) -> Rule:
    return Rule("own_prompt", alone, "with no other clip to take a prompt from")
