"""Changing the records of a corpus without rewriting them: `attach`, `compute` and `edit` end here.

New arrays lie in shards of their own. New labels and fields lie in the index alone.
"""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus import arrivals, columns, provenance, staleness
from jaxtts_data.corpus.columns import stored_label_hash
from jaxtts_data.corpus.commit import abandon, stopped_work, switch, write_index, write_shared
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.index import Index
from jaxtts_data.corpus.manifest import Manifest
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.shard_writer import NewShard, widen
from jaxtts_data.storage.location import Claim, overlapped

_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode

_Changes = dict[int, dict[str, Any]]
"""New labels and fields, by a record's place in its section of the index."""


class Revision:
    """Changes that are gathered, and then committed together. Until then the corpus is as it was.

    Args:
        command: What `history` will say made the new version.

    Attributes:
        computed, metadata: What the manifest will hold. Change them in place.
        attached: Each attached array's shards, as they will be.
        shared: The corpus's shared arrays, if they are to change.
    """

    def __init__(self, claim: Claim, base: Folder, command: str) -> None:
        self._claim, self._base, self._command = claim, base, command
        self.computed, self.metadata = dict(base.manifest.computed), dict(base.manifest.metadata)
        self.shared: dict[str, Array] | None = None
        self._dtypes = dict(base.manifest.arrays)
        self.attached = {name: list(files) for name, files in base.manifest.attached.items()}
        self._cells = defaultdict[str, _Patch](_Patch)
        self._values = defaultdict[str, _Patch](_Patch)
        self._vouched: dict[str, Array] = {}
        self._stopped = stopped_work(claim.folder)

    def attach(self, name: str, new: NewShard, owners: Array) -> None:
        """Gives records an array, from a shard that an `AttachedWriter` wrote.

        Args:
            owners: For each entry of the shard, its record's position, or -1 for none.
        """
        widen(self._dtypes, new.arrays)
        cells = new.attach_after(self.attached.setdefault(name, []), self._claim.folder)
        self._set_cells(owners[owners >= 0], cells.filter(owners >= 0))

    def detach(self, name: str, positions: Array) -> None:
        """Takes an attached array from some records."""
        self._clear(positions, columns.of_array(name))

    def withdraw(self, name: str, among: Array) -> None:
        """Takes an attached array, and any extractor's notes, from the records of a mask.

        If no other record has them, the array's shards and the manifest's entries go too.
        """
        if name in self.attached:
            attached = provenance.flags(self._base, columns.row_column(name))
            self.detach(name, np.flatnonzero(attached & among))
            if among[attached].all():
                del self.attached[name]
                if (attached == provenance.has(self._base, name)).all():
                    del self._dtypes[name]
        if name in self.computed:
            self.note_given(name, np.flatnonzero(among))
            if among[provenance.flags(self._base, provenance.inputs_column(name))].all():
                del self.computed[name]

    def set_values(self, name: str, positions: Array, values: Sequence[Any]) -> None:
        """Sets a label or a field to plain JSON values. None empties one or removes the other."""
        if name in LABELS:
            values = [value or "" for value in values]
        patch = self._values[name]
        patch.types.add(columns.type_of(values))
        texts = [None if v is None else _to_json(v) for v in values]
        patch.add(positions, pa.array(texts, pa.large_binary()))

    def note_computed(
        self, name: str, positions: Array, inputs: Array, failures: Sequence[str | None]
    ) -> None:
        """Notes that an extractor worked on records whose `input_hashes` were these."""
        cells = [inputs, np.zeros(len(inputs), bool), failures]
        self._set_cells(positions, pa.table(cells, schema=provenance.schema(name)))

    def note_given(self, name: str, positions: Array) -> None:
        """Notes that what these records have under this name is not an extractor's work."""
        self._clear(positions, provenance.schema(name).names)

    def vouch(self, name: str, among: Array) -> None:
        """Notes that an extractor's work on the records of a mask outlasts these changes."""
        self._vouched[name] = among

    def commit(self, *, finishes: str | tuple[str, ...] = ()) -> None:
        """Makes the changes, if they are any, and marks the values that they leave stale.

        Args:
            finishes: The `key_start` of this revision's own tasks. Others' stopped work stays.
        """
        for patch in (*self._cells.values(), *self._values.values()):
            patch.sort()
        schema, shared = self._schema(), self._base.manifest.shared
        arrays = [name for name in self._dtypes if columns.hash_column(name) in schema.names]
        if self.shared is not None:
            shared = write_shared(self._claim, self.shared)
        manifest = dataclasses.replace(
            self._base.manifest,
            **write_index(
                self._claim, *arrivals.revised(self._base, schema, self._sections(schema))
            ),
            arrays={name: self._dtypes[name] for name in sorted(arrays)},
            attached={name: files for name, files in self.attached.items() if name in arrays},
            shared=shared,
            metadata=self.metadata,
            computed=self.computed,
        )
        keep = stopped_work(self._claim.folder, but=finishes)
        if self._is_as_it_was(manifest):
            abandon(self._claim, keep)
        else:
            switch(self._claim, manifest, self._command, self._base, keep=keep)

    def abandon(self) -> None:
        """Removes what was written for this revision. What a stopped run had finished stays."""
        abandon(self._claim, self._stopped)

    def _is_as_it_was(self, manifest: Manifest) -> bool:
        base = self._base
        if dataclasses.replace(manifest, index=base.manifest.index) != base.manifest:
            return False
        notes = [column for name in self.computed for column in provenance.schema(name).names]
        index = Index(manifest.index.read(self._claim.folder))
        return bool(index.table(notes).equals(base.index.table(notes)))

    def _set_cells(self, positions: Array, cells: pa.Table) -> None:
        for column in cells.schema:
            self._cells[column.name].types.add(column.type)
            self._cells[column.name].add(positions, cells[column.name])

    def _clear(self, positions: Array, names: Sequence[str]) -> None:
        known = [name for name in names if name in self._base.index.names or name in self._cells]
        self._set_cells(positions, pa.table({name: pa.nulls(len(positions)) for name in known}))

    def _schema(self) -> pa.Schema:
        """A column whose every cell is replaced takes the new cells' type, or goes if none has."""
        index, patches = self._base.index, self._cells | self._values
        types = [pa.field(n, t) for n, p in patches.items() for t in p.types if t != pa.null()]
        for column in index.schema:
            if (
                column.name not in patches
                or (
                    np.delete(index.column(column.name).is_valid(), patches[column.name].positions)
                ).any()
            ):
                types.append(column)
        if self._values:
            types += [pa.field(columns.EDITS, pa.string())]
        return columns.common_schema(pa.schema([column]) for column in types)

    def _sections(self, schema: pa.Schema) -> Iterator[pa.Table]:
        start = 0
        for section in self._base.index.sections():
            count, old = len(section), _by_name(section)
            touched, changes = np.zeros(count, bool), defaultdict[int, dict[str, Any]](dict)
            for name, patch in (self._cells | self._values).items():
                places, _ = patch.within(start, count)
                touched[places] = True
                if name in old:  # First, since the column's type may change.
                    old[name] = _with_cells(old[name], places, pa.nulls(len(places)))
            new = _by_name(columns.conform(pa.table(old), schema))
            for name in self._cells.keys() & new.keys():
                new[name] = _with_cells(new[name], *self._cells[name].within(start, count))
            for name, patch in self._values.items():
                places, cells = patch.within(start, count)
                for place, text in zip(places.tolist(), cells.to_pylist(), strict=True):
                    changes[place][name] = text and json.loads(text)
            table = pa.table(new)
            table = self._edited(table, changes, section, start)
            table, removals = self._judged(table, np.flatnonzero(touched), start)
            yield self._edited(table, removals, section, start)
            start += len(table)

    def _edited(self, table: pa.Table, changes: _Changes, old: pa.Table, start: int) -> pa.Table:
        """A section with new labels and fields, and the hash that conversion would give them.

        Args:
            old: The section as it is stored, which begins at the position `start`.
        """
        if not changes:
            return table
        names = {name for change in changes.values() for name in change}
        places, rows = np.array(sorted(changes)), []
        earlier = table[columns.EDITS].take(places).to_pylist()
        records = _values_in_section(self._base, old, start, places)
        for place, text, record in zip(places.tolist(), earlier, records, strict=True):
            edits = json.loads(text or "{}") | changes[place]
            new = columns.edited(record, edits)
            hidden = {columns.EDITS: _to_json(edits), columns.LABEL_HASH: stored_label_hash(new)}
            rows.append({name: new.get(name) for name in names} | hidden)
        return _put(table, places, columns.to_table(rows))

    def _judged(self, table: pa.Table, places: Array, start: int) -> tuple[pa.Table, _Changes]:
        """A section with stale values marked, and the changes that remove its stale fields."""
        if not (len(places) and self.computed):
            return table, {}
        touched, removed = table.take(places), defaultdict[int, dict[str, Any]](dict)
        vouched = {name: among[start + places] for name, among in self._vouched.items()}
        cells, stale = staleness.judge(touched, self.computed, vouched)
        for name in stale.keys() & set(touched.column_names):
            present = np.array(touched[name].is_valid())
            for place in places[stale[name] & present].tolist():
                removed[place] |= staleness.removal(name)
        return _put(table, places, pa.table(cells)), removed


class _Patch:
    """New cells for some records of one column. Of two for the same record, the later counts."""

    def __init__(self) -> None:
        self.types: set[pa.DataType] = set()
        self._pieces: list[tuple[Array, pa.Table]] = []

    def add(self, positions: Array, cells: pa.Array | pa.ChunkedArray) -> None:
        self._pieces.append((np.asarray(positions, np.int64), pa.table({"cell": cells})))

    def sort(self) -> None:
        backwards = np.concatenate([positions for positions, _ in self._pieces])[::-1]
        self.positions, latest = np.unique(backwards, return_index=True)
        cells = columns.concatenate([cells for _, cells in self._pieces])["cell"]
        self._cells, self._pieces = cells.take(len(cells) - 1 - latest), []

    def within(self, start: int, count: int) -> tuple[Array, pa.ChunkedArray]:
        """The places in a section that get new cells, and those cells."""
        first, end = self.positions.searchsorted([start, start + count])
        return self.positions[first:end] - start, self._cells[first:end]


def _put(table: pa.Table, places: Array, cells: pa.Table) -> pa.Table:
    """The table with other cells at some places, in those of its columns that `cells` has."""
    changed = _by_name(table)
    for name in changed.keys() & set(cells.column_names):
        changed[name] = _with_cells(changed[name], places, cells[name])
    return pa.table(changed)


def _with_cells(column: pa.ChunkedArray, places: Array, cells: Any) -> pa.ChunkedArray:
    if not len(places):
        return column
    chosen = np.arange(len(column))
    chosen[places] = len(column) + np.arange(len(places))
    new = columns.conform(pa.table({"": cells}), pa.schema({"": column.type}))[0]
    return pa.chunked_array([*column.chunks, *new.chunks], column.type).take(chosen)


def _by_name(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def values_of(folder: Folder, positions: Array) -> Iterator[dict[str, Any]]:
    """The labels and fields of the records at ascending positions."""
    start = 0
    for number, size in enumerate(folder.index.section_sizes):
        first, end = positions.searchsorted([start, start + size])
        if first < end:
            section = folder.index.section(number)
            yield from _values_in_section(folder, section, start, positions[first:end] - start)
        start += size


def _values_in_section(
    folder: Folder, section: pa.Table, start: int, places: Array
) -> Iterator[dict[str, Any]]:
    """The labels and fields of some records of a section of the index, which begins at `start`.

    The index changes the types of some fields. Its hash shows when, and the record is then read.
    """
    names = [*columns.labels_and_fields(section.schema), columns.LABEL_HASH, columns.EDITS]
    present = set(section.column_names)
    rows = section.select([name for name in names if name in present]).take(places)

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
