"""Hashes of single columns of a view, so that a run can depend on some and not on others."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from jaxtts_data.corpus import columns
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.cache import Values

_PIECE_RECORDS = 65_536


def array_digest(view: View, array: str) -> str | None:
    return column_digest(view, columns.hash_column(array))


def column_digest(view: View, name: str) -> str | None:
    """A hash of a stored column's cells in these records, or None if none of them has a value.

    It does not depend on how the records are spread over folders and sections. Stored runs hold it.
    """

    def make() -> Values:
        sizes, content, any_value = xxhash.xxh3_64(), xxhash.xxh3_64(), False
        for cells in _pieces(view, name):
            any_value |= cells.null_count < len(cells)
            if name.startswith("_"):  # These hold hashes, which need no sizes.
                content.update(cells.cast(pa.uint64()).fill_null(0).to_numpy().data)
                continue
            # As text, 3 is the same in a column of integers, of floats or of mixed values.
            texts = cells.cast(pa.large_string())
            sizes.update(pc.binary_length(texts).fill_null(-1).to_numpy().data)
            _, offsets, data = (texts := texts.fill_null("")).buffers()
            bounds = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
            content.update(memoryview(data)[bounds[0] : bounds[-1]])
        return {"of": sizes.hexdigest() + content.hexdigest() if any_value else None}

    result: str | None = view.cached("column digest", [name], make)["of"]
    return result


def _pieces(view: View, name: str) -> Iterator[pa.Array]:
    for part in view.parts:
        if name not in part.folder.index.names:
            yield from [pa.nulls(len(part))] if len(part) else []
            continue
        start = 0
        for piece in part.folder.index.in_batches([name], _PIECE_RECORDS):
            cells = piece[name]
            if part.positions is not None:
                first, end = part.positions.searchsorted([start, start + len(piece)])
                cells = cells.take(part.positions[first:end] - start)
            start += len(piece)
            yield from [cells] if len(cells) else []
