"""The formats that are a table or JSON with one row a clip, and differ only in names and places."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.folders import stem, without_suffix
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import lists
from jaxtts_data.converters.manifests.cells import label
from jaxtts_data.converters.manifests.columns import Columns, Entry
from jaxtts_data.converters.manifests.delimited import TABLE_SUFFIXES, Table
from jaxtts_data.converters.manifests.entry_reader import EntryReader
from jaxtts_data.converters.manifests.json_and_arrow import (
    JSON_SUFFIXES,
    column_types,
    json_entries,
    parquet_entries,
)
from jaxtts_data.converters.manifests.lists import ListOptions
from jaxtts_data.converters.manifests.paths import Locator, audio_folders
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import (
    GENERIC,
    LAYOUT,
    MANIFEST,
    Match,
    Reader,
    Source,
    files_below,
    folders_with,
    split_of,
)
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection
from jaxtts_data.storage.remote_path import is_folder


def _find_table(source: Source, options: ListOptions) -> Match | None:
    def fits(path: Path) -> bool:
        keys = lists.keys_of(path, source, options)
        if path == source.path and options.named:
            return bool(keys)  # Reading it says which column is missing.
        return not options.lacking(keys) or (path == source.path and "audio" in options.roles(keys))

    return source.manifests((*TABLE_SUFFIXES, *JSON_SUFFIXES), fits, GENERIC)


def _read_table(source: Source, options: ListOptions, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        lambda: (row for path in inputs for row in lists.any_entries(path, source, options)),
        options,
    )


TABLE = Reader(
    "Any CSV, TSV, JSON Lines or JSON array with a column of audio files.",
    _find_table,
    _read_table,
    ListOptions,
)


def _find_filelist(source: Source, options: ListOptions) -> Match | None:
    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        return table is not None and not table.header and lists.audio_place(table) is not None

    return source.manifests(TABLE_SUFFIXES, fits, MANIFEST)


def _read_filelist(source: Source, options: ListOptions, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(source, lambda: lists.table_entries(inputs, source, options), options)


FILELIST = Reader(
    "A list without a header, of `path|text` or `path|speaker|text`.",
    _find_filelist,
    _read_filelist,
    ListOptions,
)


def _find_ljspeech(source: Source, options: ListOptions) -> Match | None:
    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        if table is None or not table.sample or lists.audio_place(table) is not None:
            return False
        names = options.names or table.header or ["id", "text"]
        if {"audio_file", "text"} <= set(table.header or ()):
            return False  # Coqui's, with the extensions left out.
        roles = options.roles(names)
        key = roles.get("audio") or roles.get("id")
        if key not in names[: table.width] or "text" not in roles:
            return False
        if stem(path).lower() == "metadata" and table.splitter.separator == "|":
            return True
        return any(_exists(row[names.index(key)], source) for row in table.sample[:20])

    return source.manifests(TABLE_SUFFIXES, fits, MANIFEST)


def _read_ljspeech(source: Source, options: ListOptions, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        lambda: lists.table_entries(inputs, source, options, id_is_audio=True),
        options,
        bases=_ljspeech_folders(source),
    )


def _ljspeech_folders(source: Source) -> list[Path]:
    return audio_folders(source) or [source.folder / "wavs"]


def _exists(id: str, source: Source) -> bool:
    try:
        Locator(source, [*_ljspeech_folders(source), source.folder]).audio(id)
    except RejectedError:
        return False
    return True


LJSPEECH = Reader(
    "LJSpeech: a metadata.csv of `id|text|normalised text`, beside wavs/.",
    _find_ljspeech,
    _read_ljspeech,
    ListOptions,
)


def _find_coqui(source: Source, options: ListOptions) -> Match | None:
    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        return table is not None and {"audio_file", "text"} <= set(table.header or ())

    return source.manifests(TABLE_SUFFIXES, fits, MANIFEST)


def _read_coqui(source: Source, options: ListOptions, inputs: Sequence[Path]) -> Iterable[Item]:
    columns = options.unless_named(audio="audio_file", text="text")
    return EntryReader(source, lambda: lists.table_entries(inputs, source, options), columns)


COQUI = Reader(
    "Coqui's CSV: the header `audio_file|text`, with `speaker_name` and other columns if wanted.",
    _find_coqui,
    _read_coqui,
    ListOptions,
)

_EMILIA = re.compile(r"[A-Z]{2}[_-]B\d+(?i:\.jsonl(\.gz)?)")


def _find_emilia(source: Source, options: Columns) -> Match | None:
    paths = files_below(source, _EMILIA, 2)
    return Match(tuple(paths), LAYOUT) if paths else None


def _read_emilia(source: Source, options: Columns, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        lambda: (row for path in inputs for row in json_entries(path, source)),
        options.unless_named(audio="wav"),
    )


EMILIA = Reader(
    "Emilia, unpacked: `EN_B00000.jsonl` beside `EN_B00000/`. Its tars are read as webdataset.",
    _find_emilia,
    _read_emilia,
    Columns,
)

_METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)", re.IGNORECASE)


def _find_audiofolder(source: Source, options: ListOptions) -> Match | None:
    paths = [p for p in files_below(source, _METADATA, 2) if _audio_key(p, source, options)]
    undecided = len({path.parent for path in paths}) < len(paths)
    return Match(tuple(paths), LAYOUT, undecided=undecided) if paths else None


def _read_audiofolder(
    source: Source, options: ListOptions, inputs: Sequence[Path]
) -> Iterable[Item]:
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
                parquet_entries(path, source)
                if is_parquet
                else lists.any_entries(path, source, options)
            ):
                if isinstance(row, Entry) and not row.cells.get("split"):
                    row.cells["split"] = split(path, str(row.cells.get(key)).rpartition("/")[0])
                yield row

    return EntryReader(source, rows, options.unless_named(audio=key))


def _audio_key(path: Path, source: Source, options: ListOptions) -> str:
    if path.suffix.lower() == ".parquet":
        keys = list(column_types(path, source) or ())
    else:
        keys = lists.keys_of(path, source, options)
    return min((key for key in keys if re.search(r"(^|_)file_names?$", key)), key=len, default="")


AUDIOFOLDER = Reader(
    "Hugging Face audiofolder: a metadata.csv, .jsonl or .parquet with `file_name`, "
    "for each split.",
    _find_audiofolder,
    _read_audiofolder,
    ListOptions,
)

_SUBSETS = ("train", "dev", "test", "validated")


@dataclass(frozen=True)
class CommonVoiceOptions(Columns):
    subset: tuple[str, ...] = option(
        (), "A table to read, such as 'other'. Repeatable. By default: " + ", ".join(_SUBSETS) + "."
    )


def _find_commonvoice(source: Source, options: CommonVoiceOptions) -> Match | None:
    def fits(path: Path) -> bool:
        table = Table.sniff(path, source)
        return table is not None and {"client_id", "path", "sentence"} <= set(table.header or ())

    def tables(folder: Path) -> list[Path]:
        paths = (source.child(folder, f"{name}.tsv") for name in options.subset or _SUBSETS)
        return [path for path in paths if path and fits(path)]

    if not source.path.is_dir():
        return Match((source.path,), LAYOUT) if fits(source.path) else None
    folders = folders_with(source, lambda folder: bool(tables(folder)), 2)
    paths = tuple(path for folder in folders for path in tables(folder))
    others = [source.child(f, f"{name}.tsv") for f in folders for name in ("other", "invalidated")]
    return Match(paths, LAYOUT, tuple(filter(None, others))) if paths else None


def _read_commonvoice(
    source: Source, options: CommonVoiceOptions, inputs: Sequence[Path]
) -> Iterable[Item]:
    if absent := set(options.subset) - {stem(path) for path in inputs}:
        raise InputError(f"{source.path} has no table {min(absent)}.tsv. Check --subset.")
    columns = options.unless_named(audio="path", text="sentence", speaker="client_id")
    return EntryReader(
        source,
        lambda: _commonvoice_rows(source, inputs),
        columns,
        split=lambda path: stem(path).lower() if path.suffix.lower() == ".tsv" else "",
        unused="clip_in_no_table_read",
    )


def _commonvoice_rows(source: Source, inputs: Sequence[Path]) -> Iterator[Entry | Rejection]:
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


COMMONVOICE = Reader(
    "Common Voice: `clips/` beside train.tsv, dev.tsv, test.tsv and validated.tsv.",
    _find_commonvoice,
    _read_commonvoice,
    CommonVoiceOptions,
)
