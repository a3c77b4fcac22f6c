"""`export`: a corpus back to audio files and a manifest, or to Parquet, for any program."""

import functools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soundfile

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array, LongAudio, encode_audio
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import as_lines, counted
from jaxtts_data.converters import exports
from jaxtts_data.converters.exports import ABOUT, CARD, MANIFEST, npy
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.pipeline.rewrite import stored_sizes
from jaxtts_data.corpus import arrivals
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.provenance import computed, why_mixed
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.scope import opened
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.disk import LOCK, StrPath, load, replacing
from jaxtts_data.storage.location import Location, overlapped
from jaxtts_data.storage.urls import locate

_FOLDERS = ("audio", "arrays", "data", "shared")
_TASK_RECORDS = 500
# A Parquet file is a task, and a reader holds one of its row groups at a time.
_FILE_BYTES, _GROUP_BYTES, _GROUP_RECORDS = 256 << 20, 16 << 20, 100
# Parquet counts a page's bytes in 31 bits.
_MOST_CELL_BYTES = 1 << 30
_UPLOADS_AT_ONCE = 16
# In an object store, a file in this folder marks an export that is under way or was stopped.
_EXPORTING = "exporting"
# A WAV header counts bytes in 32 bits. RF64 is the same format with room for more.
_MOST_WAV_BYTES = 2**32 - 1024
# No dots in folders, so that a file of one id is never the folder of another.
_SAFE_NAME = re.compile(r"([^\W_][\w#+ -]{0,59}/){0,8}[^\W_][\w#+. -]{0,59}")


@dataclass(frozen=True)
class Export:
    """What `export` did: the folder that it wrote, and how many records.

    Attributes:
        splits: For each split of the corpus, its name in `datasets.load_dataset(path)`.
    """

    path: Path | Location
    records: int
    splits: dict[str, str]

    def __str__(self) -> str:
        lines = [f"Exported {counted(self.records, 'record')} to {self.path}."]
        for split, name in self.splits.items():
            if split != name and any(self.splits):
                which = f"the split {split!r} is" if split else "records without a split are in"
                lines.append(f"For `datasets`, {which} {name!r}.")
        return as_lines(lines)


def export(
    corpus: Corpus | StrPath,
    dst: StrPath,
    *,
    format: Literal["files", "parquet"] = "files",
    audio_format: Literal["wav", "flac"] = "wav",
    progress: bool = False,
) -> Export:
    """Writes the stored samples, unchanged, in a folder that `datasets.load_dataset` opens.

    Converting the result gives the same records again.

    Args:
        corpus: A corpus's folder or URL, a corpus, or a view.
        dst: A new or empty folder. If exporting fails, one on a disk is emptied again. One in an
            object store is emptied by the next export to it.
        format: "files" for audio files, `.npy` arrays and a `metadata.jsonl`, or "parquet" for
            tables with the audio and the arrays inside.
    """
    if format not in ("files", "parquet"):
        raise OptionError(f"--format must be files or parquet, not {format!r}.")
    if audio_format not in ("wav", "flac"):
        raise OptionError(f"--audio-format must be wav or flac, not {audio_format!r}.")
    corpus = opened(corpus)
    if audio_format == "flac" and corpus.arrays.get("audio") == np.float32:
        raise OptionError("FLAC cannot hold this corpus's float samples. Export it as wav.")
    _refuse_stale(corpus)
    folder = locate(dst)
    path = folder.for_users()
    splits = exports.split_names(corpus.column("split").unique().to_pylist())
    write, last = (_write_files, MANIFEST) if format == "files" else (_write_parquet, CARD)
    writing = _to_a_disk(path, last) if isinstance(path, Path) else _to_a_store(folder, last)
    with writing as (output, file):
        write(corpus, _Target(output, audio_format, splits, progress), file)
    return Export(path, len(corpus), splits)


def _refuse_stale(corpus: Corpus) -> None:
    """An export has no provenance, so a stale or mixed array in it would pass for a sound one."""
    view = view_of(corpus)
    for name, output in computed(view).items():
        if name in view.arrays and (why := why_mixed(view, name)):
            raise CorpusError(why)
        if count := int((output.stale & view.has(name)).sum()):
            raise CorpusError(
                f"{name!r} is stale in {counted(count, 'record')}, and an export cannot mark that. "
                f"Renew it with: {output.command}\n"
                f"Or, in Python, export corpus.select(~corpus.computed[{name!r}].stale)."
            )


class _Output(NamedTuple):
    """Files are made in `folder`. If there is a `store`, each is then moved to it."""

    folder: Path
    store: Location | None = None

    def deliver(self, name: str) -> None:
        if self.store is not None:
            (self.store / name).move_in(self.folder / name)


# Each of the next two also yields the file that takes its place `last`, so that an export that
# was killed is plainly unfinished.
@contextmanager
def _to_a_disk(folder: Path, last: str) -> Iterator[tuple[_Output, IO[str]]]:
    """Takes an empty folder by making its first file, which only one of several exports can do."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ABOUT).touch(exist_ok=False)
    except FileExistsError:
        raise _not_empty(folder) from None
    if any(path.name != ABOUT for path in folder.iterdir()):
        (folder / ABOUT).unlink()
        raise _not_empty(folder)
    try:
        with replacing(folder / last) as path, path.open("w", encoding="utf-8") as manifest:
            yield _Output(folder.absolute()), manifest
    except BaseException:
        for name in _FOLDERS:
            shutil.rmtree(folder / name, ignore_errors=True)
        for name in (CARD, ABOUT):
            (folder / name).unlink(missing_ok=True)
        raise


@contextmanager
def _to_a_store(folder: Location, last: str) -> Iterator[tuple[_Output, IO[str]]]:
    """Nothing can be removed in an outage, so it is the next export that tidies up."""
    with folder.claim(_EXPORTING, [last]) as claim:
        found, mark = folder.list().keys() - {LOCK}, folder / _EXPORTING / ABOUT
        if found and not (found <= {*_FOLDERS, ABOUT, CARD, _EXPORTING} and mark.exists()):
            raise _not_empty(folder)
        for name in _FOLDERS:
            claim.remove(name, lambda _: True)
        mark.write(b"")
        with (claim.scratch / last).open("w", encoding="utf-8") as manifest:
            yield _Output(claim.scratch, folder), manifest
        claim.commit(last, load(claim.scratch / last))
        claim.remove(_EXPORTING, lambda _: True)


def _not_empty(folder: Path | Location) -> CorpusError:
    return CorpusError(f"{folder} is not empty. Export to a new or an empty folder.")


class _Target(NamedTuple):
    """`splits` is `exports.split_names`."""

    output: _Output
    audio_format: str
    splits: dict[str, str]
    progress: bool

    def audio_folder(self, split: str) -> str:
        return f"audio/{self.splits[split]}" if len(self.splits) > 1 else "audio"

    def put(self, name: str, data: bytes) -> str:
        self.output.deliver(_save(self.output.folder, name, data))
        return name


def _write_about(corpus: Corpus, target: _Target, **more: Any) -> None:
    taken, shared = IdSet(), {}
    for number, (name, array) in enumerate(corpus.shared.items()):
        shared[name] = target.put(f"shared/{_file_name(name, number, taken)}.npy", npy(array))
    codec = {"codec": "float32"} if corpus.arrays.get("audio") == np.float32 else {}
    about = {"format": exports.MARK, **codec, "version": exports.VERSION, **more}
    about |= {"metadata": corpus.metadata, "shared": shared}
    about["ids"] = {"speaker": corpus.speakers, "language": corpus.languages}
    about["arrivals"] = arrivals.by_id(view_of(corpus))
    target.put(ABOUT, json.dumps(about, indent=1).encode() + b"\n")


def _run(corpus: Corpus, target: _Target, tasks: Iterable[jobs.Task[Any]], work: Any) -> Any:
    view = view_of(corpus)
    stored = sum(file.bytes for part in view.parts for file in part.folder.manifest.shards)
    return jobs.run(
        tasks,
        functools.partial(work, target),
        setup=lambda: view_of(corpus),
        workers=jobs.workers_for(stored if len(corpus) > _TASK_RECORDS else 0),
        progress="Exporting" if target.progress else None,
    )


def _records(view: View, positions: Iterable[int]) -> Iterator[dict[str, Any]]:
    def read(position: int) -> dict[str, Any]:
        folder, there = view.locate(position)
        return folder.read_sparingly(there, folder.index.cell("num_samples", there))

    return overlapped(read, positions, view.reads_at_once)


def _write_files(corpus: Corpus, target: _Target, manifest: IO[str]) -> None:
    _write_about(corpus, target)
    files = []
    with _run(corpus, target, _tasks(corpus), _export_records) as finished:
        for _, (lines, audio_files), _ in finished:
            manifest.writelines(lines)
            files.append(pa.array(audio_files, pa.string()))
    _list_splits(corpus, target, pa.chunked_array(files, pa.string()))


def _list_splits(corpus: Corpus, target: _Target, files: pa.ChunkedArray) -> None:
    """`datasets` puts all of a manifest in one split, so each split gets one beside its audio."""
    names = [*exports.field_schema(view_of(corpus)).names, "duration"]
    # It would take a field with such a name for a path.
    table = pa.table({re.sub(r"file_names?$", r"\g<0>_", n): corpus.column(n) for n in names})
    table, paths = table.append_column("file_name", files), {}
    for split, name in target.splits.items():
        folder, rows = target.audio_folder(split), table.filter(pc.field("split") == split)
        inside = pc.utf8_slice_codeunits(rows["file_name"], len(folder) + 1)
        buffer = pa.BufferOutputStream()
        pq.write_table(rows.drop_columns("file_name").append_column("file_name", inside), buffer)
        target.put(f"{folder}/metadata.parquet", buffer.getvalue().to_pybytes())
        paths[name] = [f"{folder}/**"]
        if inside.null_count == len(rows):  # It knows a split of audio by a file, listed or not.
            paths[name] += files.drop_null()[:1].to_pylist()
    target.put(CARD, exports.card(paths).encode())


def _tasks(corpus: Corpus) -> Iterator[jobs.Task[dict[int, str]]]:
    """Each has the file names of some records, by position."""
    ids, taken = corpus.column("id"), IdSet()
    for start in range(0, len(ids), _TASK_RECORDS):
        numbered = enumerate(ids.slice(start, _TASK_RECORDS).to_pylist(), start)
        names = {position: _file_name(id, position, taken) for position, id in numbered}
        yield jobs.Task(names, len(names))


def _export_records(
    target: _Target, view: View, names: dict[int, str]
) -> tuple[list[str], list[str | None]]:
    """Writes the records' files. Returns their lines of the manifest, and their audio files."""

    def deliver(line: dict[str, Any]) -> dict[str, Any]:
        for name in filter(None, [line.get("file_name"), *line.get("arrays", {}).values()]):
            target.output.deliver(name)
        return line

    at_once = 1 if target.output.store is None else _UPLOADS_AT_ONCE
    lines = list(overlapped(deliver, _made_records(target, view, names), at_once))
    files = [line.get("file_name") for line in lines]
    return [json.dumps(line, ensure_ascii=False) + "\n" for line in lines], files


def _made_records(target: _Target, view: View, names: dict[int, str]) -> Iterator[dict[str, Any]]:
    folder, suffix, taken = target.output.folder, target.audio_format, IdSet()
    array_folders = {key: _file_name(key, number, taken) for number, key in enumerate(view.arrays)}
    for name, record in zip(names.values(), _records(view, names), strict=True):
        line: dict[str, Any] = {label: record.pop(label) for label in LABELS}
        if "audio" in record:
            audio, rate = record.pop("audio"), record.pop("sample_rate")
            line["file_name"] = f"{target.audio_folder(line['split'])}/{name}.{suffix}"
            _save_audio(folder / line["file_name"], audio, rate, suffix)
            line["duration"] = len(audio) / rate
        for key, subfolder in array_folders.items():
            if key in record:
                file = _save(folder, f"arrays/{subfolder}/{name}.npy", npy(record.pop(key)))
                line.setdefault("arrays", {})[key] = file
        yield line | ({"fields": record} if record else {})


def _write_parquet(corpus: Corpus, target: _Target, card: IO[str]) -> None:
    sizes, rows = stored_sizes(view_of(corpus)), exports.Rows(view_of(corpus))
    if sizes.max(initial=0) > _MOST_CELL_BYTES:
        raise CorpusError(
            f"{corpus.column('id')[int(sizes.argmax())].as_py()!r} is over 1 GiB, too much "
            "for a row of Parquet. Cut it with `jaxtts-data segment`, or leave out --format."
        )
    files, tasks = {}, []
    for split, name in target.splits.items():
        positions = np.flatnonzero(pc.equal(corpus.column("split"), split))
        shares = _in_runs(positions, sizes[positions], _FILE_BYTES)
        files[name] = [
            f"data/{name}-{n:05d}-of-{len(shares):05d}.parquet" for n in range(len(shares))
        ]
        for file, share in zip(files[name], shares, strict=True):
            weights = np.maximum(sizes[share], _GROUP_BYTES // _GROUP_RECORDS)
            groups = _in_runs(share, weights, _GROUP_BYTES)
            tasks.append(jobs.Task((file, rows, groups), len(share)))
    _write_about(corpus, target, tables=files)
    with _run(corpus, target, tasks, _export_table) as finished:
        list(finished)
    card.write(exports.card(files))


def _in_runs(positions: Array, sizes: Array, total: int) -> list[Array]:
    """Consecutive positions, whose sizes come to about `total`."""
    return np.split(positions, np.flatnonzero(np.diff((sizes.cumsum() - sizes) // total)) + 1)


def _export_table(target: _Target, view: View, task: tuple[str, exports.Rows, list[Array]]) -> None:
    def with_a_file(position: int, record: dict[str, Any]) -> dict[str, Any]:
        if "audio" in record:
            audio, rate = record["audio"], record.pop("sample_rate")
            path = Path(scratch) / f"{position}.{target.audio_format}"
            _save_audio(path, audio, rate, target.audio_format)
            record["audio"] = {"bytes": path.read_bytes(), "path": path.name}
            record["duration"] = len(audio) / rate
            path.unlink()
        return record

    name, rows, groups = task
    (folder := (target.output.folder / name).parent).mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        pq.ParquetWriter(target.output.folder / name, rows.schema) as writer,
    ):
        for positions in (group.tolist() for group in groups):
            records = map(with_a_file, positions, _records(view, positions))
            writer.write_table(rows.table(dict(zip(positions, records, strict=True))))
    target.output.deliver(name)


def _file_name(name: str, number: int, taken: IdSet) -> str:
    """The name itself if any file system can tell it from the others, or else its number."""
    return name if _SAFE_NAME.fullmatch(name) and taken.add(name.casefold()) else f"_{number}"


def _save_audio(path: Path, audio: Array | LongAudio, rate: int, audio_format: str) -> None:
    subtype = "PCM_16" if audio.dtype == np.int16 else "FLOAT"
    try:
        # In memory, only the rate can be at fault. For long audio, one sample tries it.
        content = encode_audio(
            audio.read(0, 1) if isinstance(audio, LongAudio) else audio, rate, audio_format, subtype
        )
    except soundfile.LibsndfileError as error:
        raise OptionError(f"FLAC cannot hold audio at {rate} Hz. Export it as wav.") from error
    _save(path.parent, path.name, content)
    if not isinstance(audio, LongAudio):
        return
    if audio_format == "wav" and len(audio) * audio.dtype.itemsize > _MOST_WAV_BYTES:
        audio_format = "rf64"
    try:
        with soundfile.SoundFile(path, "w", rate, 1, subtype, format=audio_format) as file:
            for part in audio.parts():
                file.write(part)
    # soundfile reports some failed writes with an assertion.
    except (soundfile.LibsndfileError, AssertionError) as error:
        raise CorpusError(f"{path} cannot be written. Check that the disk has room.") from error


def _save(folder: Path, name: str, data: bytes) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return name
