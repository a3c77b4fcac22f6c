"""`verify`: every checksum, and the index against every record."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from jaxtts_data.base.cores import available_cores
from jaxtts_data.base.errors import DamageError, InputError
from jaxtts_data.base.wording import as_lines, counted, one_line, printable, some_of
from jaxtts_data.converters.pipeline.reading import read_ahead
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.object_store import Location, locate
from jaxtts_data.jobs.progress import Report, progress_bar
from jaxtts_data.store import index
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import MANIFEST, RESTORE, File, Manifest
from jaxtts_data.store.record import LABELS, Record


@dataclass(frozen=True)
class Verification:
    """Attributes:
    problems: One sentence for each thing that is wrong. It names the file or the record.
    damaged_ids: The records that cannot be read, or are not what the index says.
    """

    path: Location
    files: int
    records: int
    problems: tuple[str, ...]
    damaged_ids: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        if self.ok:
            checked = f"{counted(self.files, 'file')} and {counted(self.records, 'record')}"
            return one_line(f"{self.path} is sound: {checked} checked.")
        lines = [f"{self.path} is damaged.", *(f"  {problem}" for problem in self.problems)]
        if self.damaged_ids:
            lost = counted(len(self.damaged_ids), "record")
            lines.append(f"{lost} of {self.records:,} affected: {some_of(self.damaged_ids)}.")
        return as_lines([*lines, RESTORE])


def verify(corpus: StrPath, *, progress: bool = False) -> Verification:
    """Reads the whole corpus. Damage is in the result, and is not raised.

    Raises:
        CorpusError: if there is no finished corpus at this path, or the drive fails.
    """
    path = locate(corpus)
    try:
        manifest = Manifest.read(path)
    except DamageError as error:
        return Verification(path, 1, 0, (_cause(error),))
    with progress_bar(progress, "Checking files") as report:
        pool = ThreadPoolExecutor(available_cores())
        try:
            faults = {}
            for file, fault in zip(
                manifest.files,
                pool.map(lambda f: _file_fault(path, f), manifest.files),
                strict=True,
            ):
                faults[file.path] = fault
                report(len(faults), len(manifest.files))
        finally:
            pool.shutdown(cancel_futures=True)
    problems = [f"{name} {fault}." for name, fault in faults.items() if fault]
    damaged: list[str] = []
    if not faults[manifest.index.path]:
        folder = Folder(path)
        problems += _manifest_faults(folder)
        with progress_bar(progress, "Checking records") as report:
            # A missing shard is one problem, and not one for each of its records.
            by_cause = itertools.groupby(_record_faults(folder, report), lambda f: f[1])
            for cause, group in by_cause:
                ids = [id for id, _ in group]
                problems.append(f"{cause}: {some_of(ids, 3)}.")
                damaged += ids
    records = manifest.index.records
    return Verification(path, len(faults) + 1, records, tuple(problems), tuple(damaged))


def _file_fault(folder: Location, file: File) -> str:
    try:
        actual = File.measure(folder / file.path, file.path, file.records)
    except FileNotFoundError:
        return "is missing"
    if actual.bytes != file.bytes:
        return f"has {actual.bytes:,} bytes instead of {file.bytes:,}"
    return "" if actual == file else "has a wrong checksum"


def _manifest_faults(folder: Folder) -> list[str]:
    fingerprint, rows = hashlib.sha256(), 0
    for table in folder.index_pieces():
        fingerprint.update(index.content_hashes(table).tobytes())
        rows += len(table)
    stored = sum(shard.records for shard in folder.manifest.shards)
    if not rows == stored == len(folder):
        return [f"The index has {rows:,} rows, but {MANIFEST} lists {stored:,} records."]
    if fingerprint.hexdigest() != folder.manifest.fingerprint:
        return [f"The index does not match the fingerprint in {MANIFEST}."]
    return []


def _record_faults(folder: Folder, report: Report) -> Iterator[tuple[str, str]]:
    shards = (itertools.repeat(shard.path, shard.records) for shard in folder.manifest.shards)
    rows = (row for table in folder.index_pieces() for row in table.to_pylist())
    places = enumerate(zip(rows, itertools.chain.from_iterable(shards), strict=False))

    def fault(place: tuple[int, tuple[dict[str, Any], str]]) -> tuple[str, str] | None:
        position, (row, shard) = place
        try:
            if column := _differing_column(folder.read(position), row, folder.manifest.arrays):
                return row["id"], f"The index and {shard} disagree on {column}"
        except DamageError as error:
            file = str(error).removeprefix(printable(f"{folder.path}/")).partition(": record")[0]
            if column := re.search(r"disagree on (\w+)", str(error)):
                return row["id"], f"The index and {file} disagree on {column[1]}"
            return row["id"], f"Cannot be read from {file}"
        except (InputError, TypeError, KeyError):
            return row["id"], f"Not a valid record in {shard}"
        return None

    for position, found in enumerate(read_ahead(fault, places, [folder])):
        report(position, len(folder))
        if found:
            yield found


def _differing_column(
    stored: dict[str, Any], row: Mapping[str, Any], names: Mapping[str, str]
) -> str | None:
    arrays = {name: stored.pop(name) for name in names if name in stored}
    labels = {name: stored.pop(name) for name in LABELS}
    record = Record(**labels, sample_rate=stored.pop("sample_rate", 0), fields=stored)
    expected = index.describe_record(record, arrays)
    expected[index.LABEL_HASH] = index.stored_label_hash(labels | stored)
    for column, cell in row.items():
        value = expected.get(column)
        # A field of mixed types is widened in the index. Its hash still covers it.
        widened = column in stored and value is not None and type(value) is not type(cell)
        same = value == cell or (value != value and cell != cell)  # NaN is a value here.
        if not (same or widened or column.endswith(".row")):
            return column.lstrip("_")
    return None


def _cause(error: DamageError) -> str:
    return str(error).removesuffix(RESTORE).strip()
