"""Common Voice: `clips/` beside train.tsv, dev.tsv, test.tsv and validated.tsv."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import trees
from jaxtts_data.converters.manifests.cells import label
from jaxtts_data.converters.manifests.columns import Columns
from jaxtts_data.converters.manifests.paths import without_suffix
from jaxtts_data.converters.manifests.rows import EntryReader
from jaxtts_data.converters.manifests.tables import Entry, Table
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import LAYOUT, Match, Source, stem
from jaxtts_data.converters.utterance import Item, Rejection

_SUBSETS = ("train", "dev", "test", "validated")


@dataclass(frozen=True)
class Options:
    subset: tuple[str, ...] = option(
        (), "A table to read, such as 'other'. Repeatable. By default: " + ", ".join(_SUBSETS) + "."
    )


def find(source: Source, options: Options) -> Match | None:
    def fits(path: Path) -> bool:
        table = Table.sniff(path, source)
        return table is not None and {"client_id", "path", "sentence"} <= set(table.header or ())

    def tables(folder: Path) -> list[Path]:
        paths = (source.child(folder, f"{name}.tsv") for name in options.subset or _SUBSETS)
        return [path for path in paths if path and fits(path)]

    if not source.path.is_dir():
        return Match((source.path,), LAYOUT) if fits(source.path) else None
    folders = trees.folders_with(source, lambda folder: bool(tables(folder)), 2)
    paths = tuple(path for folder in folders for path in tables(folder))
    others = [source.child(f, f"{name}.tsv") for f in folders for name in ("other", "invalidated")]
    return Match(paths, LAYOUT, tuple(filter(None, others))) if paths else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    if absent := set(options.subset) - {stem(path) for path in inputs}:
        raise InputError(f"{source.path} has no table {min(absent)}.tsv. Check --subset.")
    columns = Columns(audio_column="path", text_column="sentence", speaker_column="client_id")
    return EntryReader(
        source,
        lambda: _rows(source, inputs),
        columns,
        split=lambda path: stem(path).lower() if path.suffix.lower() == ".tsv" else "",
        unused="clip_in_no_table_read",
    )


def _rows(source: Source, inputs: Sequence[Path]) -> Iterator[Entry | Rejection]:
    seen = IdSet()
    for path in inputs:
        table = Table.sniff(path, source)
        assert table is not None
        # validated.tsv repeats the splits, and holds more clips than they do.
        repeats = stem(path).lower() == "validated" and len(inputs) > 1
        # Early releases have no column of languages.
        language = path.parent.name if path.parent.parent.name.startswith("cv-corpus") else ""
        for row in table.rows(quoting="none"):
            if isinstance(row, Entry):
                row.cells["locale"] = row.cells.get("locale") or language
                clip = label(row.cells["path"], "path").replace("\\", "/").rpartition("/")[2]
                row.cells.update(id=without_suffix(clip), path=clip and f"clips/{clip}")
                if repeats and row.cells["id"] in seen:
                    source.notes["validated_clip_in_a_split"] += 1
                    continue
                if not repeats:
                    seen.add(row.cells["id"])
            yield row
