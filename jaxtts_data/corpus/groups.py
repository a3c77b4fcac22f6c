"""Records and seconds by speaker, language or any other column."""

import pyarrow as pa

from jaxtts_data.corpus.view import View


def totals_by(corpus: View, column: str) -> pa.Table:
    """Each value's `name`, `records` and `seconds`, with the most records first."""
    return (
        pa.table({"name": corpus.column(column), "duration": corpus.column("duration")})
        .group_by("name", use_threads=False)
        .aggregate([("duration", "count"), ("duration", "sum")])
        .rename_columns({"duration_count": "records", "duration_sum": "seconds"})
        .sort_by([("records", "descending"), ("name", "ascending")])
    )
