"""The files that lie beside a manifest of cuts in Lhotse's Shar format.

`cuts.000007.jsonl.gz` has its audio in `recording.000007.tar`, and each other field in
`<field>.000007.jsonl.gz` or `<field>.000007.tar`. With `shard_size=None` the names have no number.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtts_data.converters.manifests import jsons, tars
from jaxtts_data.converters.manifests.names import column_key
from jaxtts_data.converters.source import Source, stem
from jaxtts_data.converters.utterance import Rejection, Span

CUTS_NAME = re.compile(r"cuts(.*)\.jsonl(?:\.gz)?")
# A cut's data is followed by a member that describes it. A cut without data gets two empty ones.
_NOT_DATA = ("json", "nodata", "nometa")


@dataclass(frozen=True)
class Attached:
    """What the other files hold for one cut.

    Attributes:
        values: The JSON fields, by name.
        binary_fields: The names of its arrays, features and further recordings.
    """

    audio: Span | None = None
    values: dict[str, Any] = field(default_factory=dict)
    binary_fields: tuple[str, ...] = ()


class Shard:
    """The files of one manifest of cuts. For a manifest that is not Shar's, there are none.

    Args:
        fields: What `field_names` gives for its folder.
    """

    def __init__(self, source: Source, cuts: Path, fields: list[str]) -> None:
        self.bad_lines: list[Rejection] = []
        self._tars: dict[str, dict[str, list[Span]]] = {}
        self._values: list[dict[str, list[dict[str, Any]]]] = []
        if not (named := CUTS_NAME.fullmatch(cuts.name)):
            return
        for name in dict.fromkeys(["recording", *fields]):
            self._tars[name] = _data_by_cut(cuts.with_name(f"{name}{named[1]}.tar"))
            for suffix in (".jsonl.gz", ".jsonl"):
                path = cuts.with_name(name + named[1] + suffix)
                if path.is_file() and any("cut_id" in c for c in jsons.first_objects(path, source)):
                    self._values.append(self._values_by_cut(path, source))

    def take(self, cut_id: str) -> Attached:
        """What belongs to the next cut with this id. Call it in order, since ids may repeat."""
        key = tars.member_name(cut_id)
        data = {name: spans[key].pop(0) for name, spans in self._tars.items() if spans.get(key)}
        rows = [by_cut[cut_id].pop(0) for by_cut in self._values if by_cut.get(cut_id)]
        audio = data.pop("recording", None)
        values = {name: value for row in rows for name, value in row.items()}
        return Attached(audio, values, tuple(map(column_key, data)))

    def _values_by_cut(self, path: Path, source: Source) -> dict[str, list[dict[str, Any]]]:
        by_cut: dict[str, list[dict[str, Any]]] = {}
        for row in jsons.json_entries(path, source):
            if isinstance(row, Rejection):
                self.bad_lines.append(row)
            else:
                by_cut.setdefault(str(row.cells.pop("cut_id", "")), []).append(row.cells)
        return by_cut


def field_names(source: Source, folder: Path) -> list[str]:
    """The fields that a folder may have files for."""
    files = source.listing(folder).files
    names = {stem(file) for file in files if file.name.endswith((".tar", ".jsonl", ".jsonl.gz"))}
    return sorted(names - {"cuts"})


def audio_tar(cuts: Path) -> Path | None:
    """The tar of recordings beside a manifest of cuts, if there is one."""
    named = CUTS_NAME.fullmatch(cuts.name)
    tar = cuts.with_name(f"recording{named[1]}.tar") if named else None
    return tar if tar and tar.is_file() else None


def _data_by_cut(tar: Path) -> dict[str, list[Span]]:
    by_cut: dict[str, list[Span]] = {}
    for span in tars.spans(tar):
        cut_id, _, extension = span.name.rpartition(".")
        if extension not in _NOT_DATA:
            by_cut.setdefault(cut_id, []).append(span)
    return by_cut
