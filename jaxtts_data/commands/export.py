"""`export`: a corpus back to audio files and a manifest that any program can read."""

import functools
import io
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
import soundfile

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array, LongAudio, encode_audio
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.readers.exported import ABOUT, MANIFEST, MARK
from jaxtts_data.corpus import arrivals
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.provenance import computed, why_mixed
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.corpus.scope import opened
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.disk import LOCK, StrPath, load, replacing
from jaxtts_data.storage.location import Location, overlapped
from jaxtts_data.storage.urls import locate

_FOLDERS = ("audio", "arrays", "shared")
_TASK_RECORDS = 500
_UPLOADS_AT_ONCE = 16
# In an object store, a file in this folder marks an export that is under way or was stopped.
_EXPORTING = "exporting"
# A WAV header counts bytes in 32 bits. RF64 is the same format with room for more.
_MOST_WAV_BYTES = 2**32 - 1024
# No dots in folders, so that a file of one id is never the folder of another.
_SAFE_NAME = re.compile(r"([^\W_][\w#+ -]{0,59}/){0,8}[^\W_][\w#+. -]{0,59}")


@dataclass(frozen=True)
class Export:
    """What `export` did: the folder that it wrote, and how many records."""

    path: Path | Location
    records: int

    def __str__(self) -> str:
        return one_line(f"Exported {counted(self.records, 'record')} to {self.path / MANIFEST}.")


def export(
    corpus: Corpus | StrPath,
    dst: StrPath,
    *,
    audio_format: Literal["wav", "flac"] = "wav",
    progress: bool = False,
) -> Export:
    """Writes the stored samples, unchanged, with `.npy` arrays and a `metadata.jsonl`.

    Converting the result gives the same records again.

    Args:
        corpus: A corpus's folder or URL, a corpus, or a view.
        dst: A new or empty folder. If exporting fails, one on a disk is emptied again. One in an
            object store is emptied by the next export to it.
    """
    if audio_format not in ("wav", "flac"):
        raise OptionError(f"--audio-format must be wav or flac, not {audio_format!r}.")
    corpus = opened(corpus)
    if audio_format == "flac" and corpus.arrays.get("audio") == np.float32:
        raise OptionError("FLAC cannot hold this corpus's float samples. Export it as wav.")
    _refuse_stale(corpus)
    folder = locate(dst)
    path = folder.for_users()
    with _to_a_disk(path) if isinstance(path, Path) else _to_a_store(folder) as (output, manifest):
        _write(corpus, output, manifest, audio_format, progress)
    return Export(path, len(corpus))


def _refuse_stale(corpus: Corpus) -> None:
    """An export has no provenance, so a stale or mixed array in it would pass for a sound one."""
    for name, output in computed(view_of(corpus)).items():
        if name in corpus.arrays and (why := why_mixed(view_of(corpus), name)):
            raise CorpusError(why)
        if name in corpus.arrays and (
            count := int((output.stale & view_of(corpus).has(name)).sum())
        ):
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


# Each of the next two also yields the manifest. It takes its place last, so that an export that
# was killed is plainly unfinished.
@contextmanager
def _to_a_disk(folder: Path) -> Iterator[tuple[_Output, IO[str]]]:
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
        with replacing(folder / MANIFEST) as path, path.open("w", encoding="utf-8") as manifest:
            yield _Output(folder.absolute()), manifest
    except BaseException:
        for name in _FOLDERS:
            shutil.rmtree(folder / name, ignore_errors=True)
        (folder / ABOUT).unlink(missing_ok=True)
        raise


@contextmanager
def _to_a_store(folder: Location) -> Iterator[tuple[_Output, IO[str]]]:
    """Nothing can be removed in an outage, so it is the next export that tidies up."""
    with folder.claim(_EXPORTING, [MANIFEST]) as claim:
        found, mark = folder.list().keys() - {LOCK}, folder / _EXPORTING / ABOUT
        if found and not (found <= {*_FOLDERS, ABOUT, _EXPORTING} and mark.exists()):
            raise _not_empty(folder)
        for name in _FOLDERS:
            claim.remove(name, lambda _: True)
        mark.write(b"")
        with (claim.scratch / MANIFEST).open("w", encoding="utf-8") as manifest:
            yield _Output(claim.scratch, folder), manifest
        claim.commit(MANIFEST, load(claim.scratch / MANIFEST))
        claim.remove(_EXPORTING, lambda _: True)


def _not_empty(folder: Path | Location) -> CorpusError:
    return CorpusError(f"{folder} is not empty. Export to a new or an empty folder.")


def _write(
    corpus: Corpus, output: _Output, manifest: IO[str], audio_format: str, progress: bool
) -> None:
    folder = output.folder
    taken, shared = IdSet(), {}
    for number, (name, array) in enumerate(corpus.shared.items()):
        shared[name] = _save(folder, f"shared/{_file_name(name, number, taken)}.npy", _npy(array))
    codec = {"codec": "float32"} if corpus.arrays.get("audio") == np.float32 else {}
    about = {"format": MARK, **codec, "metadata": corpus.metadata, "shared": shared}
    about["ids"] = {"speaker": corpus.speakers, "language": corpus.languages}
    about["arrivals"] = arrivals.by_id(view_of(corpus))
    (folder / ABOUT).write_text(json.dumps(about, indent=1) + "\n")
    for name in (ABOUT, *shared.values()):
        output.deliver(name)
    taken = IdSet()
    arrays = {name: _file_name(name, n, taken) for n, name in enumerate(corpus.arrays)}
    stored = sum(
        file.bytes for part in view_of(corpus).parts for file in part.folder.manifest.shards
    )
    with jobs.run(
        _tasks(corpus),
        functools.partial(_export_records, _Target(output, audio_format, arrays)),
        setup=lambda: view_of(corpus),
        workers=jobs.workers_for(stored if len(corpus) > _TASK_RECORDS else 0),
        progress="Exporting" if progress else None,
    ) as finished:
        for _, lines, _ in finished:
            manifest.writelines(lines)


class _Target(NamedTuple):
    """`array_folders` gives each stored array the name of its folder."""

    output: _Output
    audio_format: str
    array_folders: dict[str, str]


def _tasks(corpus: Corpus) -> Iterator[jobs.Task[dict[int, str]]]:
    """Each has the file names of some records, by position."""
    ids, taken = corpus.column("id"), IdSet()
    for start in range(0, len(ids), _TASK_RECORDS):
        numbered = enumerate(ids.slice(start, _TASK_RECORDS).to_pylist(), start)
        names = {position: _file_name(id, position, taken) for position, id in numbered}
        yield jobs.Task(names, len(names))


def _export_records(target: _Target, view: View, names: dict[int, str]) -> list[str]:
    """Writes the records' files, and returns their lines of the manifest."""

    def deliver(line: dict[str, Any]) -> str:
        for name in filter(None, [line.get("file_name"), *line.get("arrays", {}).values()]):
            target.output.deliver(name)
        return json.dumps(line, ensure_ascii=False) + "\n"

    at_once = 1 if target.output.store is None else _UPLOADS_AT_ONCE
    return list(overlapped(deliver, _made_records(target, view, names), at_once))


def _made_records(target: _Target, view: View, names: dict[int, str]) -> Iterator[dict[str, Any]]:
    folder, suffix = target.output.folder, target.audio_format

    def read(position: int) -> dict[str, Any]:
        folder, there = view.locate(position)
        return folder.read_sparingly(there, folder.index.cell("num_samples", there))

    records = overlapped(read, names, view.reads_at_once)
    for name, record in zip(names.values(), records, strict=True):
        line: dict[str, Any] = {label: record.pop(label) for label in LABELS}
        if "audio" in record:
            audio, rate = record.pop("audio"), record.pop("sample_rate")
            line["file_name"] = f"audio/{name}.{suffix}"
            _save_audio(folder / line["file_name"], audio, rate, suffix)
            line["duration"] = len(audio) / rate
        for key, subfolder in target.array_folders.items():
            if key in record:
                file = _save(folder, f"arrays/{subfolder}/{name}.npy", _npy(record.pop(key)))
                line.setdefault("arrays", {})[key] = file
        yield line | ({"fields": record} if record else {})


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


def _npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _save(folder: Path, name: str, data: bytes) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return name
