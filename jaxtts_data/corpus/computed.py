"""What extractors have made of a corpus: how, and for which records."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.view import View
from jaxtts_data.store import provenance

PHONES, DURATIONS = "phone_id", "durations"
"""These arrays have an entry for each phone. Any other that has a frame rate has one a frame."""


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
        return tried & ~failed & ~changed

    @property
    def stale(self) -> Array:
        """True for each record whose inputs have changed since its value was computed."""
        _, failed, changed = self._flags()
        return changed & ~failed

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
        notes = self._view.column(provenance.failure_column(self.name)).take(failed).to_pylist()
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
        def flags(column: str) -> Array:
            parts = self._view.parts
            tables = ((part, part.folder.index.table([column])) for part in parts)
            return np.concatenate([p.take(provenance.is_set(t, column)) for p, t in tables])

        return (
            flags(provenance.inputs_column(self.name)),
            flags(provenance.failure_column(self.name)),
            flags(provenance.stale_column(self.name)),
        )


def frame_rate(name: str, how: Mapping[str, Any]) -> float | None:
    """An array's frames a second, by its entry in a manifest's `computed`, which may be {}.

    Durations count frames without lying along time, so only an option says their rate.
    """
    options = how.get("options", {}) if name == DURATIONS else {}
    rate: float | None = how.get("frame_rate") or options.get("frame_rate")
    return rate


def computed(view: View) -> dict[str, Computed]:
    """Each computed array or field by name. Shared arrays go by their extractor's name."""
    found: dict[str, Computed] = {}
    for part in view.parts:
        for name, how in part.folder.manifest.computed.items():
            made_with = (how["extractor"], how["options"], how["model"], how["frame_rate"])
            found.setdefault(name, Computed(name, *made_with, tuple(how["reads"]), view))
    return found
