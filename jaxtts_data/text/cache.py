"""Token ids for a whole corpus: computed once, and kept outside it.

A cache file is an Arrow table with a row for each record of a corpus's folder. It is written a
piece at a time and mapped into memory, so a corpus of any size fits, and processes share it.
"""

import bisect
import contextlib
import itertools
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, MissingExtraError
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.files.cache import cache_folder, cached
from jaxtts_data.store.folder import Folder
from jaxtts_data.text import romanisers
from jaxtts_data.text.adapter import NO_IDS, Adapter, fingerprint_of
from jaxtts_data.text.adapter import check_tokenizer as check_tokenizer
from jaxtts_data.text.protocol import AnyTokenizer

# Raise this whenever a file's layout changes, or a built-in tokenizer refuses other texts.
_VERSION = 2
_PIECE_RECORDS = 65_536
_SCHEMA = pa.schema(
    {
        "ids": pa.large_list(pa.int32()),
        "length": pa.int32(),
        "lowest": pa.int32(),
        "crc": pa.uint32(),
        "blank": pa.bool_(),
        "reserved": pa.bool_(),
        "error": pa.string(),
        "check": pa.uint32(),
    }
)
_SUMMARY = ("length", "lowest", "crc", "blank", "reserved")


class Tokens:
    """The token ids of every record of a corpus. `tokens[i]` is a read-only int32 array.

    They are cached on disk if the tokenizer has a `fingerprint` or is Hugging Face's: in
    `JAXTTS_CACHE_DIR`, or else in `jaxtts_data` under the user's cache folder.

    Attributes:
        lengths: Each record's number of tokens.
        blank: True where the text is empty or white space.
        failed: True where the tokenizer raised an error. `error` gives its message.
        reserved: True where an id is among the tokenizer's `reserved_ids`, such as "unknown".
        lowest: Each record's lowest id.
        fingerprint: A hash of all the ids.
    """

    def __init__(self, corpus: Corpus, tokenizer: AnyTokenizer) -> None:
        self.adapter = Adapter(tokenizer)
        self.corpus = corpus
        fingerprint, tables = fingerprint_of(tokenizer), {}
        for folder in {part.folder for part in corpus.view.parts}:
            wanted = np.zeros(len(folder), bool)
            for part in (part for part in corpus.view.parts if part.folder is folder):
                wanted[slice(None) if part.positions is None else part.positions] = True
            tables[folder] = _Table(folder, self.adapter, fingerprint, wanted)
        self._tables = tables

        def column(name: str) -> Array:
            return np.concatenate(
                [p.take(tables[p.folder].column(name)) for p in corpus.view.parts]
            )

        self.lengths = column("length")
        self.lowest = column("lowest")
        self.blank = column("blank")
        self.failed = column("error")
        self.reserved = column("reserved")
        self.fingerprint = digest(self.lengths, column("crc"))

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, position: int) -> Array:
        folder, row = self.corpus.view.locate(position)
        return self._tables[folder].ids(row)

    def take(self, positions: Array) -> list[Array]:
        """The ids of several records."""
        return [self[position] for position in positions.tolist()]

    def error(self, position: int) -> str | None:
        folder, row = self.corpus.view.locate(position)
        message: str | None = self._tables[folder].table["error"][row].as_py()
        return message


class _Table:
    """One folder's tokens: all of them if they can be kept, and else the `wanted` records'."""

    def __init__(
        self, folder: Folder, adapter: Adapter, fingerprint: str | None, wanted: Array
    ) -> None:
        self.path: Path | None = None
        pieces = None
        if fingerprint:
            # The romanisers are no part of a tokenizer's fingerprint, which stored runs may hold:
            # installing one must not keep a run in English from resuming.
            # Nor is `legacy_refusals`, which exists to keep a stored run's fingerprint.
            outside = (romanisers.versions(), getattr(adapter.tokenizer, "legacy_refusals", False))
            name = digest(_VERSION, folder.manifest.fingerprint, fingerprint, *outside)
            self.path = cache_folder() / f"tokens-{name[:32]}.arrow"
            # If a wanted record needs the missing extra too, it is raised again below.
            with contextlib.suppress(MissingExtraError):
                pieces = _fill(self.path, folder, adapter)
        if pieces is None:
            pieces = list(_tokenize(folder, adapter, wanted))
        self.table = pa.Table.from_batches(pieces, _SCHEMA)
        self._starts = [0, *itertools.accumulate(len(piece) for piece in pieces)]
        self._pieces = [
            (ids.values.to_numpy(), ids.offsets.to_numpy().data, piece["crc"].to_numpy().data)
            for piece in pieces
            for ids in [piece["ids"]]
        ]

    def column(self, name: str) -> Array:
        cells = self.table[name]
        return np.asarray(cells.is_valid() if name == "error" else cells)

    def ids(self, row: int) -> Array:
        place = bisect.bisect_right(self._starts, row) - 1
        values, offsets, crcs = self._pieces[place]
        row -= self._starts[place]
        ids: Array = values[offsets[row] : offsets[row + 1]]
        if zlib.crc32(ids.data) != crcs[row]:
            raise CorpusError(f"The token cache {self.path} is damaged. Delete it and start again.")
        return ids


def _read(path: Path, records: int) -> list[pa.RecordBatch] | None:
    """The file's pieces, or None if it is missing or not whole."""
    try:
        with pa.memory_map(str(path)) as mapped:
            reader = pa.ipc.open_file(mapped)
            pieces = [reader.get_batch(n) for n in range(reader.num_record_batches)]
        for piece in pieces:
            piece.validate()
            if piece["check"][0].as_py() != _check({name: piece[name] for name in _SUMMARY}):
                return None
    except (OSError, KeyError, pa.ArrowException):
        return None
    return pieces if sum(map(len, pieces)) == records else None


def _fill(path: Path, folder: Folder, adapter: Adapter) -> list[pa.RecordBatch] | None:
    """The cache file's content. It is written first if need be. None if it cannot be written."""

    def write(temporary: Path) -> None:
        with pa.ipc.new_file(str(temporary), _SCHEMA) as writer:
            for piece in _tokenize(folder, adapter):
                writer.write_batch(piece)

    try:
        return cached(path, lambda path: _read(path, len(folder)), write)
    except OSError as error:
        log.warning(
            "Tokens cannot be cached in %s (%s), so every start will compute them. "
            "Set JAXTTS_CACHE_DIR to a folder that you can write, such as one in %s.",
            path.parent,
            error,
            tempfile.gettempdir(),
        )
        return None


def _tokenize(
    folder: Folder, adapter: Adapter, wanted: Array | None = None
) -> Iterator[pa.RecordBatch]:
    reserved = np.array(sorted(adapter.reserved_ids), np.int32)
    positions = itertools.count()
    for texts in folder.index.in_batches(["text", "language"], _PIECE_RECORDS):
        rows, errors, blank = [], [], []
        for text, language, position in zip(*texts.to_pydict().values(), positions, strict=False):
            blank.append(not text.strip() or (wanted is not None and not wanted[position]))
            try:
                ids, error = (NO_IDS, None) if blank[-1] else adapter.attempt(text, language)
            except MissingExtraError:
                raise
            except Exception as fault:
                fault.add_note(
                    f"While tokenizing record {folder.index.cell('id', position)!r} of "
                    f"{folder.location}. A tokenizer that raises ValueError for a text has its "
                    "record excluded."
                )
                raise
            rows.append(ids)
            errors.append(error)
        lengths = np.array([len(ids) for ids in rows], np.int32)
        offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
        values = np.concatenate(rows)
        lowest = np.zeros(len(rows), np.int32)
        lowest[lengths > 0] = np.minimum.reduceat(values, offsets[:-1][lengths > 0])
        seen = np.cumulative_sum(np.isin(values, reserved), include_initial=True)
        columns: dict[str, Any] = {
            "ids": pa.LargeListArray.from_arrays(offsets, values),
            "length": lengths,
            "lowest": lowest,
            "crc": np.array([zlib.crc32(ids.data) for ids in rows], np.uint32),
            "blank": np.array(blank),
            "reserved": np.diff(seen[offsets]) > 0,
            "error": errors,
        }
        columns["check"] = np.full(len(rows), _check(columns), np.uint32)
        yield pa.RecordBatch.from_pydict(columns, _SCHEMA)


def _check(columns: dict[str, Any]) -> int:
    """A checksum of the columns that planning reads. Each row's ids have their own."""
    return zlib.crc32(b"".join(np.asarray(columns[name]).tobytes() for name in _SUMMARY))
