"""Groups of records: by speaker, by recording, or by any other column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest64
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.corpus.view import View

RECORDING = "recording"
"""The field in which `segment` keeps the id of an utterance's recording."""

_PIECE_NUMBERS = r"(#\d{4,})+$"


def totals_by(corpus: View, column: str) -> pa.Table:
    """Each value's `name`, `records` and `seconds`, with the most records first."""
    return (
        pa.table({"name": corpus.column(column), "duration": corpus.column("duration")})
        .group_by("name", use_threads=False)
        .aggregate([("duration", "count"), ("duration", "sum")])
        .rename_columns({"duration_count": "records", "duration_sum": "seconds"})
        .sort_by([("records", "descending"), ("name", "ascending")])
    )


def group_hashes(corpus: View, by: str) -> Array:
    """A uint64 for each record, which depends on the name of its group alone."""
    names = _recordings(corpus) if by == RECORDING else _as_text(corpus, by)
    if names.null_count:
        first = corpus.cell("id", pc.index(names.is_null(), True).as_py())
        raise OptionError(
            f"Cannot split by {by}: it is missing in {counted(names.null_count, 'record')}, such "
            f"as {first!r}. Set it with `jaxtts-data edit`, or select the other records first."
        )
    distinct = names.unique()
    hashes = np.array([digest64(name) for name in distinct.to_pylist()], np.uint64)
    return np.asarray(hashes[pc.index_in(names, distinct).to_numpy()])


def _recordings(corpus: View) -> pa.ChunkedArray:
    """Each record's recording: the one that it names, or else its id without a piece's number."""
    ids = corpus.column("id")
    named = [
        _as_text(corpus, name) for name in (RECORDING, "recording_id") if name in corpus.columns
    ]
    if not named and not pc.any(pc.match_substring_regex(ids, _PIECE_NUMBERS)).as_py():
        raise OptionError(
            "Cannot split by recording: no record says which one it was cut from. Add a column "
            "named recording with `jaxtts-data edit`. If each record is a recording, leave out by."
        )
    return pc.replace_substring_regex(pc.coalesce(*named, ids), _PIECE_NUMBERS, "")


def _as_text(corpus: View, column: str) -> pa.ChunkedArray:
    """A column as text, with null for what is blank."""
    cells = corpus.column(column)
    if pa.types.is_nested(cells.type):
        raise OptionError(f"Cannot split by {column}, which holds lists. Name a label or a field.")
    cells = cells.cast(pa.string())
    return pc.if_else(pc.equal(cells, ""), None, cells)
