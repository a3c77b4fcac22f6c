"""What a process does with its share of the records that an extractor is to work on."""

import json
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array, resample, to_float
from jaxtts_data.base.errors import CorpusError, DamageError, Error, InputError, OptionError
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.shard_writer import AttachedWriter
from jaxtts_data.extractors.contract import (
    Extraction,
    Failure,
    Record,
    checked,
)
from jaxtts_data.storage.location import Location, overlapped

RAISED = "extractor_error"
"""The reason for a record at which the extractor raised an exception."""


@dataclass(frozen=True, eq=False)
class Share:
    """The records of one task, which alone decides its batches.

    Attributes:
        seconds: How much audio is read of each, from the longest to the shortest.
        batch_seconds: The most audio in a batch of several, if each is padded to the longest.
        crashed: The records that have crashed a worker, each with the signal's name. Once a worker
            has crashed at all, this is not None, and records are taken one at a time.
    """

    stem: str
    positions: Array
    seconds: Array
    batch_seconds: float
    marker: Path
    crashed: dict[int, str] | None = None


def note_crash(share: Share, signal: str) -> Share:
    """The share to try after a crash. Its marker holds the record that was being worked on."""
    if share.crashed is None:
        return replace(share, crashed={})
    if not share.marker.exists():
        return share
    position = int(share.marker.read_text())
    share.marker.unlink()
    return replace(share, crashed=share.crashed | {position: signal})


def load_model(extraction: Extraction, device: str) -> Any:
    return extraction.load(device) if extraction.load else None


class Worker:
    """The corpus and the model, which a process opens once.

    Args:
        route: How the process that started the job reaches the corpus.
    """

    def __init__(
        self, location: Location, route: str, scratch: Path, extraction: Extraction, device: str
    ) -> None:
        worker = f"A worker on {socket.gethostname()}"
        location.check_route(route, worker)
        if not location.exists():
            raise CorpusError(
                f"{worker} cannot see {location}. Every worker needs it at the same path, on a "
                "shared file system."
            )
        self._folder, self._extraction = Folder(location), extraction
        self._scratch = scratch if scratch.is_dir() else None
        self._model = load_model(extraction, device)

    def work(self, share: Share) -> dict[str, Any]:
        """Returns a shard for each array, and each record's fields as JSON, or its failure."""
        extraction = self._extraction
        fields: list[str | None] = []
        failures: list[list[str] | None] = []
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            writer = AttachedWriter(self._folder.location, Path(scratch), share.stem)
            for id, result in self._results(share):
                if isinstance(result, Failure):
                    failures.append(list(result))
                    fields.append(None)
                    continue
                failures.append(None)
                fields.append(json.dumps({name: result[name] for name in extraction.fields}))
                for name in extraction.arrays:
                    writer.add(id, name, result[name])
            return {"shards": writer.finish(), "fields": fields, "failures": failures}

    def _results(self, share: Share) -> Iterator[tuple[str, Record | Failure]]:
        """Each record's id and result, in order."""
        for batch in self._batches(share):
            if share.crashed is not None and batch[0] in share.crashed:
                signal = share.crashed[batch[0]]
                yield "", Failure("crashed", f"It crashed the extractor's process ({signal}).")
                continue
            if share.crashed is not None and self._scratch:
                share.marker.write_text(str(batch[0]))
            records = list(overlapped(self._read, batch, self._folder.reads_at_once))
            sound = [record for record in records if not isinstance(record, Failure)]
            results = zip([record["id"] for record in sound], self._extract(sound), strict=True)
            for record in records:
                yield ("", record) if isinstance(record, Failure) else next(results)

    def _batches(self, share: Share) -> Iterator[list[int]]:
        most = self._extraction.batch_records if share.crashed is None else 1
        start = 0
        while start < len(share.positions):
            seconds = share.seconds[start : start + most]
            fits = seconds[0] * np.arange(1, len(seconds) + 1) <= share.batch_seconds
            is_alike = seconds >= seconds[0] / 2
            count = max(1, int(np.sum(fits & is_alike)))
            yield share.positions[start : start + count].tolist()
            start += count

    def _read(self, position: int) -> Record | Failure:
        folder, extraction = self._folder, self._extraction
        try:
            stored = folder.read_own(position, ())
            arrays = [name for name in extraction.reads if name in folder.manifest.arrays]
            stored |= {name: folder.find(position, name).read() for name in arrays}
        except DamageError as error:
            return Failure("damaged", str(error))
        record = {name: stored[name] for name in ("id", *extraction.reads)}
        if "audio" in record:
            rate = record["sample_rate"] = extraction.sample_rate or stored["sample_rate"]
            record["audio"] = to_float(resample(record["audio"], stored["sample_rate"], rate))
        for name in arrays:
            record[name] = np.require(record[name], requirements="W")
        return record

    def _extract(self, records: list[Record]) -> list[Record | Failure]:
        """If the extractor raises, each record is tried alone, so that only those at fault fail."""
        extract = self._extraction.extract
        assert extract is not None
        try:
            results = list(extract(self._model, [dict(r) for r in records])) if records else []
        except Exception as error:
            of_the_machine = isinstance(error, Error | OSError | ImportError | MemoryError)
            if of_the_machine and not isinstance(error, InputError):
                raise
            message = f"{type(error).__name__}: {error}"
            if self._extraction.pads and "out of memory" in message.lower():
                message = _out_of_memory(records)
                if len(records) > 1:  # Smaller batches would make the rounding depend on the GPU.
                    raise OptionError(message) from None
            if len(records) == 1:
                return [Failure(RAISED, message)]
        else:
            return checked(self._extraction, results, len(records))
        return [result for record in records for result in self._extract([record])]


def _out_of_memory(records: list[Record]) -> str:
    if len(records) == 1:
        return (
            "The GPU ran out of memory at this clip alone. Cut it with `jaxtts-data segment`, or "
            "use a GPU with more memory free."
        )
    seconds = len(records) * len(records[0]["audio"]) / records[0]["sample_rate"]
    return (
        f"The GPU ran out of memory at a batch of {len(records):,} clips, {seconds:.0f} s with "
        f"their padding. Pass --batch-seconds {seconds // 2:.0f}, or fewer --workers. The finished "
        "work is kept."
    )
