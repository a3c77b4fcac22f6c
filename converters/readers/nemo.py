"""NeMo manifests: JSON Lines with `audio_filepath`, `text` and maybe `offset`; also tarred."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..intake import jsons, tars
from ..intake.columns import Columns
from ..intake.paths import without_suffix
from ..intake.rows import RowReader
from ..intake.tables import Row
from ..source import MANIFEST, Match, Source
from ..utterance import Item, Rejection

Options = Columns


def find(source: Source, options: Options) -> Match | None:
    def fits(path: Path) -> bool:
        return any("audio_filepath" in cells for cells in jsons.first_objects(path, source))

    return source.manifests(jsons.SUFFIXES, fits, MANIFEST)


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    columns = options.unless_named(audio="audio_filepath")
    return RowReader(source, lambda: _rows(source, inputs), columns, bases=[Path.cwd()])


def _rows(source: Source, inputs: Sequence[Path]) -> Iterator[Row | Rejection]:
    spans = functools.lru_cache(8)(tars.spans)
    for path in inputs:
        for row in jsons.json_rows(path, source):
            if isinstance(row, Row) and isinstance(shard := row.cells.get("shard_id"), int):
                tar = (source.intake.audio_root or path.parent) / f"audio_{shard}.tar"
                name = str(row.cells.get("audio_filepath")).replace("/", "_")
                if span := spans(tar).get(name):
                    id = without_suffix(name).lstrip("_")
                    row.cells["audio_filepath"] = {"bytes": span, "id": id, "uncut": True}
                elif tar.exists():
                    message = f"{tar.name} has no member {name}, or is damaged before it."
                    row = Rejection("", "missing_audio", row.where, message)
            yield row
