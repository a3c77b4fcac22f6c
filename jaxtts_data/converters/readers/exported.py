"""A folder that `jaxtts-data export` wrote. It gives back the same records."""

import heapq
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.arrays import load_arrays
from jaxtts_data.converters.exports import ABOUT, MANIFEST, MARK, VERSION, records_in
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.columns import Entry
from jaxtts_data.converters.manifests.json_and_arrow import json_entries
from jaxtts_data.converters.manifests.paths import Locator
from jaxtts_data.converters.source import LAYOUT, Match, Reader, Source, files_below
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.corpus import arrivals, names


def find(source: Source, options: None) -> Match | None:
    about, manifest = source.folder / ABOUT, source.folder / MANIFEST
    if (source.folder / "data").is_dir() and not manifest.is_file():
        manifest = about  # It lists the tables.
    if not about.is_file() or source.is_another_file(manifest):
        return None
    head = [line for _, line in text.head(about, source)[:3]]
    if not any(MARK in line for line in head[:2]):
        return None
    tables = files_below(source, re.compile(r".*\.parquet"), 3)
    floats = '"codec": "float32"' in head[-1]
    return Match((manifest, *tables), LAYOUT + 1, codec="float32" if floats else "pcm16")


def read(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    try:
        about = json.loads((source.folder / ABOUT).read_bytes())
        if about.get("version", 1) > VERSION:
            raise InputError(f"A newer jaxtts_data exported {source.folder}. Upgrade to read it.")
        tables = [[source.folder / n for n in names] for names in about.get("tables", {}).values()]
        source.extras.metadata.update(about["metadata"])
        shared = {name: source.folder / file for name, file in about["shared"].items()}
        if "ids" in about:
            lists = {label: pa.array(about["ids"][label], pa.string()) for label in names.LABELS}
            source.extras.ids, source.extras.arrivals = lists, dict(about["arrivals"])
            pa.Table.from_pylist(list(source.extras.arrivals.values()), arrivals.SCHEMA)  # A check.
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{source.folder / ABOUT} is not as it was exported: {error!r}."
        ) from error
    for name, file in shared.items():
        source.extras.shared.update(load_arrays({name: file}))
    if "tables" in about:
        splits = (_rows(paths, source) for paths in tables)
        yield from (row for _, row in heapq.merge(*splits, key=lambda pair: pair[0]))
        return
    locator = Locator(source, [source.folder])
    for row in json_entries(source.folder / MANIFEST, source):
        yield row if isinstance(row, Rejection) else _item(row, source, locator)


def _rows(paths: Sequence[Path], source: Source) -> Iterator[tuple[int, Utterance]]:
    """The records of one split's tables, each after its position in the corpus."""
    for path in paths:
        try:
            with (
                path.open("rb") as raw,
                pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False) as file,
            ):
                groups = (
                    file.read_row_group(n, use_threads=False) for n in range(file.num_row_groups)
                )
                records = (record for group in groups for record in records_in(group))
                for number, (position, record) in enumerate(records, 1):
                    yield position, Utterance(**record, where=f"{source.name(path)}, row {number}")
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is missing, or not as it was exported: {error!r}. Copy or export it "
                "again. If you changed it, convert with --format parquet."
            ) from error


def _item(row: Entry, source: Source, locator: Locator) -> Item:
    cells, id = row.cells, str(row.cells.get("id", ""))
    try:
        return Utterance(
            id,
            **{name: cells.get(name, "") for name in ("text", "speaker", "language", "split")},
            audio=locator.audio(cells["file_name"]) if "file_name" in cells else None,
            arrays={name: source.folder / file for name, file in cells.get("arrays", {}).items()},
            fields=dict(cells.get("fields", {})),
            where=row.where,
        )
    except RejectedError as error:
        return error.at(id, row.where)
    except (TypeError, AttributeError, ValueError) as error:
        return Rejection(id, "bad_row", row.where, f"It is not as it was exported: {error!r}.")


EXPORTED = Reader(
    "A folder that `jaxtts-data export` wrote. It gives back the same records.", find, read
)
