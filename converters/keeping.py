"""What a corpus keeps beside its records when it is written again, and the commit that keeps it.

Attached arrays stay in shards of their own, so that `compute` and `attach` can still replace them.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.digest import file_hasher
from jaxtts_data.base.errors import InputError
from jaxtts_data.corpus.overview import EARLIER_AUDIO
from jaxtts_data.corpus.view import View
from jaxtts_data.files.location import Claim, Location
from jaxtts_data.store import columns, provenance
from jaxtts_data.store.committing import switch
from jaxtts_data.store.folder import Folder, merge
from jaxtts_data.store.manifest import REJECTED, SHARDS, File, Manifest
from jaxtts_data.store.new_shard import NewShard, widen
from jaxtts_data.store.writer import write_index, write_shared

_AUDIO_HASH = columns.hash_column("audio")


class Written(NamedTuple):
    """A shard of records, and a shard for each array that is attached to some of them.

    Attributes:
        positions: Where each record was in the source.
        owners: For each attached array, those of the `positions` that have it.
    """

    own: NewShard
    positions: list[int]
    attached: dict[str, NewShard]
    owners: dict[str, list[int]]

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Written":
        attached = {name: NewShard.from_json(new) for name, new in values["attached"].items()}
        own = NewShard.from_json(values["own"])
        return Written(own, values["positions"], attached, values["owners"])

    def to_json(self) -> dict[str, Any]:
        attached = {name: new.to_json() for name, new in self.attached.items()}
        return self._asdict() | {"own": self.own.to_json(), "attached": attached}

    @property
    def shards(self) -> list[NewShard]:
        return [self.own, *self.attached.values()]

    def is_in(self, folder: Location) -> bool:
        return all(new.is_in(folder) for new in self.shards)


def attached_names(source: View) -> set[str]:
    return {name for part in source.parts for name in part.folder.manifest.attached}


class Kept:
    """Making one refuses a source that cannot be joined with `base`, before any work is done.

    Args:
        source: The corpus whose records are kept whole, or None if they are cut up.
        base: The corpus that is appended to.
    """

    def __init__(self, source: View | None, base: Folder | None) -> None:
        self._base = base
        sources = [part.folder for part in source.parts] if source else []
        folders = [base, *sources] if base else sources
        self._metadata = merge("metadata", (folder.manifest.metadata for folder in folders))
        self._shared = merge("shared array", (folder.shared for folder in folders))
        made = [folder.manifest.computed for folder in folders]
        merge("computed output", ({name: _method(how) for name, how in m.items()} for m in made))
        self._computed = {name: dict(how) for entries in made for name, how in entries.items()}
        wanted = [_AUDIO_HASH, *(c for n in self._computed for c in provenance.schema(n).names)]
        present = [name for name in wanted if any(name in f.index.names for f in sources)]
        self._earlier = pa.table({name: source.column(name) for name in present} if source else {})

    def commit(
        self, claim: Claim, written: Sequence[Written], rejected: Sequence[Mapping[str, str]]
    ) -> None:
        """As `store.writer.commit`, with attached arrays and provenance in the same step."""
        claim.confirm()
        base = self._base
        arrays = dict(base.manifest.arrays) if base else {}
        attached = {n: list(files) for n, files in base.manifest.attached.items()} if base else {}
        schemas = [self._earlier.schema, *([base.index.schema] if base else [])]
        for new in itertools.chain.from_iterable(each.shards for each in written):
            widen(arrays, new.arrays)
            schemas.append(new.open_index(claim.folder).schema_arrow)
        rows = {columns.row_column(name): pa.int64() for each in written for name in each.attached}
        schema = columns.common_schema([*schemas, pa.schema(rows)])
        if both := arrays.keys() & set(schema.names):
            raise InputError(f"{min(both)!r} is an array in some records and a field in others.")

        def sections() -> Iterator[pa.Table]:
            yield from base.index.sections() if base else ()
            for each in written:
                section = _with_attached(claim.folder, each, attached)
                yield self._with_provenance(section, each.positions)

        # Going through the sections also completes `attached` and `_computed`.
        index = write_index(claim, schema, sections())
        manifest = Manifest(
            **index,
            rejected=_write_rejected(claim, [*(base.rejected() if base else ()), *rejected]),
            shards=(base.manifest.shards if base else []) + [each.own.shard for each in written],
            arrays=dict(sorted(arrays.items())),
            attached=attached,
            shared=write_shared(claim, self._shared),
            metadata=self._metadata,
            computed=self._computed,
        )
        switch(claim, manifest)

    def _with_provenance(self, section: pa.Table, positions: list[int]) -> pa.Table:
        """Values that were up to date stay so. If their audio changed, the manifest says that."""
        if not (self._computed and self._earlier.num_columns):
            return section
        earlier = self._earlier.take(positions)
        cells = {name: earlier[name] for name in earlier.column_names if name != _AUDIO_HASH}
        changed = np.zeros(len(section), bool)
        if _AUDIO_HASH in section.column_names:
            changed = np.array(
                pc.not_equal(section[_AUDIO_HASH], earlier[_AUDIO_HASH]).fill_null(False)
            )
        for name, how in self._computed.items():
            inputs, stale = provenance.inputs_column(name), provenance.stale_column(name)
            moved = (
                changed & provenance.is_set(earlier, inputs) & ~provenance.is_set(earlier, stale)
            )
            if "audio" in how["reads"] and moved.any():
                hashes = provenance.input_hashes(section, how["reads"])
                cells[inputs] = pc.if_else(moved, hashes, cells[inputs])
                how[EARLIER_AUDIO] = True
        return pa.table(dict(zip(section.column_names, section.columns, strict=True)) | cells)


def _method(how: Mapping[str, Any]) -> list[Any]:
    return [how[key] for key in ("extractor", "options", "model", "frame_rate")]


def _with_attached(folder: Location, each: Written, attached: dict[str, list[File]]) -> pa.Table:
    """A section of the index with its attached arrays' cells. Their shards join `attached`."""
    section = each.own.open_index(folder).read()
    for name, new in each.attached.items():
        cells, files = new.open_index(folder).read(), attached.setdefault(name, [])
        rows = sum(file.records for file in files) + np.arange(len(cells))
        files.append(new.shard)
        cells = cells.append_column(columns.row_column(name), pa.array(rows, pa.int64()))
        cells = cells.take(pc.index_in(pa.array(each.positions), pa.array(each.owners[name])))
        for column in cells.column_names:
            section = section.append_column(column, cells[column])
    return section


def _write_rejected(claim: Claim, entries: Sequence[Mapping[str, Any]]) -> File:
    lines = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    content = lines.encode(errors="replace")
    (state := file_hasher()).update(content)
    path = f"{SHARDS}/{state.hexdigest()[:12]}-{REJECTED}"
    (claim.folder / path).write(content)
    return File(path, len(content), state.hexdigest(), len(entries))
