"""What a corpus keeps beside its records when it is written again, and the commit that keeps it.

Attached arrays stay in shards of their own, so that `compute` and `attach` can still replace them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.corpus.overview import EARLIER_AUDIO
from jaxtts_data.corpus.view import View
from jaxtts_data.files.location import Claim, Location
from jaxtts_data.store import columns, provenance
from jaxtts_data.store.folder import Folder, merge
from jaxtts_data.store.manifest import File
from jaxtts_data.store.new_shard import NewShard
from jaxtts_data.store.writer import Beside, commit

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
        return Written(NewShard.from_json(values), values["positions"], attached, values["owners"])

    def to_json(self) -> dict[str, Any]:
        attached = {name: new.to_json() for name, new in self.attached.items()}
        more = {"positions": self.positions, "attached": attached, "owners": self.owners}
        return self.own.to_json() | more

    def is_in(self, folder: Location) -> bool:
        return all(new.is_in(folder) for new in (self.own, *self.attached.values()))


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
        methods = ({name: provenance.method(how) for name, how in m.items()} for m in made)
        merge("computed output", methods)
        self._computed = {name: dict(how) for entries in made for name, how in entries.items()}
        wanted = [_AUDIO_HASH, *(c for n in self._computed for c in provenance.schema(n).names)]
        present = [name for name in wanted if any(name in f.index.names for f in sources)]
        self._earlier = pa.table({name: source.column(name) for name in present} if source else {})

    def commit(
        self, claim: Claim, written: Sequence[Written], rejected: Iterable[Mapping[str, str]]
    ) -> None:
        base = self._base
        attached = {n: list(files) for n, files in base.manifest.attached.items()} if base else {}
        rows = {columns.row_column(name): pa.int64() for each in written for name in each.attached}

        def complete(number: int, section: pa.Table) -> pa.Table:
            section = _with_attached(section, claim.folder, written[number], attached)
            return self._with_provenance(section, written[number].positions)

        beside = Beside(
            shards=[new for each in written for new in each.attached.values()],
            schemas=[self._earlier.schema, pa.schema(rows)],
            complete=complete,
            attached=attached,
            computed=self._computed,
        )
        commit(
            claim,
            [each.own for each in written],
            rejected=rejected,
            shared=self._shared,
            metadata=self._metadata,
            base=base,
            beside=beside,
        )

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


def _with_attached(
    section: pa.Table, folder: Location, each: Written, attached: dict[str, list[File]]
) -> pa.Table:
    """A section of the index with its attached arrays' cells. Their shards join `attached`."""
    for name, new in each.attached.items():
        cells, files = new.open_index(folder).read(), attached.setdefault(name, [])
        rows = sum(file.records for file in files) + np.arange(len(cells))
        files.append(new.shard)
        cells = cells.append_column(columns.row_column(name), pa.array(rows, pa.int64()))
        cells = cells.take(pc.index_in(pa.array(each.positions), pa.array(each.owners[name])))
        for column in cells.column_names:
            section = section.append_column(column, cells[column])
    return section
