"""Hugging Face audiofolder: a metadata.csv, .jsonl or .parquet with `file_name`, for each split."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxtts_data.converters.manifests import lists, parquet, trees
from jaxtts_data.converters.manifests.names import column_key
from jaxtts_data.converters.manifests.rows import EntryReader
from jaxtts_data.converters.manifests.tables import Entry
from jaxtts_data.converters.source import LAYOUT, Match, Source, split_of
from jaxtts_data.converters.utterance import Item, Rejection
from jaxtts_data.storage.remote_path import is_folder

Options = lists.ListOptions
_METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)", re.IGNORECASE)


def find(source: Source, options: Options) -> Match | None:
    paths = [p for p in trees.files_below(source, _METADATA, 2) if _audio_key(p, source, options)]
    undecided = len({path.parent for path in paths}) < len(paths)
    return Match(tuple(paths), LAYOUT, undecided=undecided) if paths else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    key = _audio_key(inputs[0], source, options)

    @functools.lru_cache(4096)
    def split(manifest: Path, folder: str) -> str:
        """From the folders that the manifest or the audio lies in."""
        names = [*manifest.relative_to(source.folder).parts[:-1], *folder.split("/")]
        usual = next(filter(None, (split_of(Path(name)) for name in names)), "")
        inside = manifest.parent / folder
        there = is_folder(inside) and ".." not in names
        return usual or (source.split_by_place(inside / manifest.name) if there else "")

    def rows() -> Iterator[Entry | Rejection]:
        for path in inputs:
            is_parquet = path.suffix.lower() == ".parquet"
            for row in (
                parquet.parquet_entries(path, source)
                if is_parquet
                else lists.any_entries(path, source, options)
            ):
                if isinstance(row, Entry) and not row.cells.get("split"):
                    row.cells["split"] = split(path, str(row.cells.get(key)).rpartition("/")[0])
                yield row

    return EntryReader(source, rows, options.unless_named(audio=key))


def _audio_key(path: Path, source: Source, options: Options) -> str:
    if path.suffix.lower() == ".parquet":
        schema = parquet.schema_of(path)
        keys = [column_key(name) for name in schema.names] if schema else []
    else:
        keys = lists.keys_of(path, source, options)
    return min((key for key in keys if re.search(r"(^|_)file_names?$", key)), key=len, default="")
