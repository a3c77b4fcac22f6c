"""Which records have a computed array or field, and which of those `staleness` has marked.

The manifest's `computed` has an entry for each, which `extractors.contract.describe` writes. In the
index it has three private columns. All are null for a record that the extractor has not worked on,
or whose value was given in another way.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.methods import How, is_outdated, mismatch
from jaxtts_data.corpus.view import View

PHONES, DURATIONS = "phone_id", "durations"
"""These arrays have an entry for each phone. Any other that has a frame rate has one a frame."""

_RELIES_ON = {PHONES: ["phone_vocabulary"], "code": ["frame_rate"]}


def frame_rate(name: str, how: How) -> float | None:
    """An array's frames a second, by its entry, which may be {}.

    Durations count frames without lying along time, so only an option says their rate.
    """
    options = how.get("options", {}) if name == DURATIONS else {}
    rate: float | None = how.get("frame_rate") or options.get("frame_rate")
    return rate


def inputs_column(name: str) -> str:
    """A hash of what the value was computed from."""
    return f"_{name}.inputs"


def stale_column(name: str) -> str:
    return f"_{name}.stale"


def failure_column(name: str) -> str:
    """Why there is no value, as "reason: message"."""
    return f"_{name}.failure"


def schema(name: str) -> pa.Schema:
    types = (pa.uint64(), pa.bool_(), pa.string())
    names = (inputs_column(name), stale_column(name), failure_column(name))
    return pa.schema(zip(names, types, strict=True))


def labelled_by(label: str) -> str:
    """The field that names the model which wrote a record's label."""
    return f"{label}_labelled_by"


def is_set(table: pa.Table, column: str) -> Array:
    """True where a cell is neither null, nor false, nor empty. The column need not exist."""
    if table.schema.get_field_index(column) < 0:
        return np.zeros(len(table), bool)
    cells = table[column]
    if column.endswith(".stale"):
        return np.array(cells.fill_null(False))
    if cells.type == pa.string():
        return np.array(pc.binary_length(cells).fill_null(0)) > 0
    return np.array(cells.is_valid())


def flags(folder: Folder, column: str) -> Array:
    """`is_set`, for all of a folder's records."""
    return is_set(folder.index.table([column]), column)


def has(folder: Folder, name: str) -> Array:
    """True for each record with an array, a label or a field of this name."""
    return flags(folder, columns.hash_column(name) if name in folder.manifest.arrays else name)


def without_stale(folder: Folder, position: int, record: dict[str, Any]) -> dict[str, Any]:
    """A record without the arrays whose inputs have changed."""
    marks = {name: stale_column(name) for name in folder.manifest.computed if name in record}
    index = folder.index
    gone = {
        name for name, mark in marks.items() if mark in index.names and index.cell(mark, position)
    }
    return {name: value for name, value in record.items() if name not in gone}


def why_mixed(view: View, name: str) -> str:
    """Says so if an array or field means different things in a view's folders. Else it is empty."""
    manifests = [part.folder.manifest for part in view.parts if len(part)]
    having = [each for each in manifests if name in each.arrays or name in each.computed]
    why = mismatch(name, having, _RELIES_ON.get(name, ()))
    return why and (
        f"The joined corpora cannot share {name!r}: {why}. Compute it in one way in all of them, "
        "with --overwrite."
    )


def mixed_arrays(view: View) -> dict[str, str]:
    """`why_mixed`, for each array that is."""
    return {name: why for name in view.arrays if (why := why_mixed(view, name))}


@dataclass(frozen=True, eq=False)
class Computed:
    """One array or field that `compute` wrote.

    Attributes:
        extractor, options, model, frame_rate, reads: How it was made. Of joined corpora, the
            first that has it says how.
    """

    name: str
    extractor: str
    options: dict[str, Any]
    model: str
    frame_rate: float | None
    reads: tuple[str, ...]
    _view: View = field(repr=False)

    @property
    def made(self) -> Array:
        """True for each record whose value is the extractor's work, and is up to date."""
        tried, failed, changed = self._flags()
        return tried & ~failed & ~changed & ~self.outdated

    @property
    def stale(self) -> Array:
        """True for each record whose value `compute` would renew: it is changed or outdated."""
        return self.changed | self.outdated

    @property
    def changed(self) -> Array:
        """True for each record whose inputs have changed. Nothing gives its value any more."""
        _, failed, changed = self._flags()
        return changed & ~failed

    @property
    def outdated(self) -> Array:
        """True for each value by an extractor that a release has corrected since.

        It is still given, so that a run which reads it can resume. No new one may begin on it.
        """
        tried, failed, _ = self._flags()
        entries = (part.folder.manifest.computed.get(self.name) for part in self._view.parts)
        old = [bool(how and is_outdated(how)) for how in entries]
        return np.asarray(tried & ~failed & np.repeat(old, np.diff(self._view.starts)))

    @property
    def failed(self) -> Array:
        """True for each record that the extractor could make nothing of, as it is now."""
        _, failed, changed = self._flags()
        return failed & ~changed

    def failures(self) -> list[dict[str, str]]:
        """The `id`, `reason` and `message` of each record that failed."""
        if not len(failed := np.flatnonzero(self.failed)):
            return []
        ids = self._view.column("id").take(failed).to_pylist()
        notes = self._view.column(failure_column(self.name)).take(failed).to_pylist()
        parts = (note.partition(": ") for note in notes)
        return [{"id": i, "reason": p[0], "message": p[2]} for i, p in zip(ids, parts, strict=True)]

    @property
    def command(self) -> str:
        """What to run to renew stale values and add missing ones. Stale inputs come first."""
        commands: dict[str, None] = {}
        for part in self._view.parts:
            outputs, path = computed(View([part])), str(part.folder.location)
            needed = [self.name] * (self.name in outputs)
            for name in needed:  # It grows on the way.
                sources = [n for n in outputs[name].reads if n in outputs and n not in needed]
                needed += [source for source in sources if outputs[source].stale.any()]
            for name in reversed(needed):
                how = part.folder.manifest.computed[name]
                in_python = f"jd.compute({path!r}, {how['python']})"
                in_shell = shlex.join(["jaxtts-data", "compute", path, *how["arguments"]])
                commands[in_shell if how["arguments"] else in_python] = None
        return "; ".join(commands)

    def _flags(self) -> tuple[Array, Array, Array]:
        def of_all(column: str) -> Array:
            return np.concatenate([p.take(flags(p.folder, column)) for p in self._view.parts])

        name = self.name
        return of_all(inputs_column(name)), of_all(failure_column(name)), of_all(stale_column(name))


def computed(view: View) -> dict[str, Computed]:
    """Each computed array or field by name. Shared arrays go by their extractor's name."""
    found: dict[str, Computed] = {}
    for part in view.parts:
        for name, how in part.folder.manifest.computed.items():
            made_with = (how["extractor"], how["options"], how["model"], how["frame_rate"])
            found.setdefault(name, Computed(name, *made_with, tuple(how["reads"]), view))
    return found


def stale_by_command(view: View) -> dict[str, dict[str, int]]:
    """For each command that renews stale values, how many there are under each name."""
    found: dict[str, dict[str, int]] = {}
    for name, output in computed(view).items():
        if count := int(output.stale.sum()):
            found.setdefault(output.command, {})[name] = count
    return found


def stale_sentences(stale: Mapping[str, Mapping[str, int]]) -> list[str]:
    return [
        f"Stale: {some_of(counts)} in {counted(max(counts.values()), 'record')}. Run: {command}"
        for command, counts in stale.items()
    ]
