"""Records' labels and fields, with their own types, read as cheaply as can be."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.files.overlap import overlapped
from jaxtts_data.store import columns
from jaxtts_data.store.folder import Folder


def values_in_section(
    folder: Folder, section: pa.Table, start: int, places: Array
) -> Iterator[dict[str, Any]]:
    """The labels and fields of some records of a section of the index, which begins at `start`.

    The index changes the types of some fields. Its hash shows when, and the record is then read.
    """
    names = [*columns.labels_and_fields(section.schema), columns.LABEL_HASH, columns.EDITS]
    rows = section.select([name for name in names if name in section.column_names]).take(places)

    def values(item: tuple[int, dict[str, Any]]) -> dict[str, Any]:
        place, cells = item
        expected, edits = cells.pop(columns.LABEL_HASH), cells.pop(columns.EDITS, None)
        known = {name: cell for name, cell in cells.items() if cell is not None}
        known = columns.edited(known, json.loads(edits or "{}"))
        if columns.stored_label_hash(known) == expected:
            return known
        return folder.read_own(start + place, ())

    items = zip(places.tolist(), rows.to_pylist(), strict=True)
    return overlapped(values, items, folder.reads_at_once)


def values_of(folder: Folder, positions: Array) -> Iterator[dict[str, Any]]:
    """The labels and fields of the records at ascending positions."""
    start = 0
    for number, size in enumerate(folder.index.section_sizes):
        first, end = positions.searchsorted([start, start + size])
        if first < end:
            section = folder.index.section(number)
            yield from values_in_section(folder, section, start, positions[first:end] - start)
        start += size
