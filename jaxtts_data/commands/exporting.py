"""`export`: a corpus back to audio files and a manifest that any program can read."""

import io
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import soundfile

from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.soundfiles import encode_audio
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.pipeline.reading import read_ahead
from jaxtts_data.converters.readers.exported import ABOUT, MANIFEST, MARK
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.files.local import StrPath, replacing
from jaxtts_data.files.object_store import on_disk
from jaxtts_data.jobs.progress import progress_bar
from jaxtts_data.store.record import LABELS

_FOLDERS = ("audio", "arrays", "shared")
# No dots in folders, so that a file of one id is never the folder of another.
_SAFE_NAME = re.compile(r"([^\W_][\w#+ -]{0,59}/){0,8}[^\W_][\w#+. -]{0,59}")


@dataclass(frozen=True)
class Export:
    path: Path
    records: int

    def __str__(self) -> str:
        return one_line(f"Exported {counted(self.records, 'record')} to {self.path / MANIFEST}.")


def export(
    corpus: StrPath | Corpus,
    dst: StrPath,
    *,
    audio_format: Literal["wav", "flac"] = "wav",
    progress: bool = False,
) -> Export:
    """Writes the stored samples, unchanged, with `.npy` arrays and a `metadata.jsonl`.

    Converting the result gives the same records again.

    Args:
        corpus: A corpus's folder, a corpus, or a view.
        dst: A new or empty folder. If exporting fails, it is emptied again.
    """
    if audio_format not in ("wav", "flac"):
        raise OptionError(f"--audio-format must be wav or flac, not {audio_format!r}.")
    corpus = corpus if isinstance(corpus, Corpus) else Corpus(corpus)
    if audio_format == "flac" and corpus.arrays.get("audio") == np.float32:
        raise OptionError("FLAC cannot hold this corpus's float samples. Export it as wav.")
    folder = on_disk(dst, "An export")
    _claim(folder)
    try:
        _write(corpus, folder, audio_format, progress)
    except BaseException:
        for name in _FOLDERS:
            shutil.rmtree(folder / name, ignore_errors=True)
        (folder / ABOUT).unlink(missing_ok=True)
        raise
    return Export(folder, len(corpus))


def _claim(folder: Path) -> None:
    """Takes an empty folder by making its first file, which only one of several exports can do."""
    taken = CorpusError(f"{folder} is not empty. Export to a new or an empty folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ABOUT).touch(exist_ok=False)
    except FileExistsError:
        raise taken from None
    if any(path.name != ABOUT for path in folder.iterdir()):
        (folder / ABOUT).unlink()
        raise taken


def _write(corpus: Corpus, folder: Path, audio_format: str, progress: bool) -> None:
    taken, shared = IdSet(), {}
    for number, (name, array) in enumerate(corpus.shared.items()):
        shared[name] = _save(folder, f"shared/{_file_name(name, number, taken)}.npy", _npy(array))
    codec = {"codec": "float32"} if corpus.arrays.get("audio") == np.float32 else {}
    about = {"format": MARK, **codec, "metadata": corpus.metadata, "shared": shared}
    (folder / ABOUT).write_text(json.dumps(about, indent=1) + "\n")
    taken = IdSet()
    arrays = {name: _file_name(name, n, taken) for n, name in enumerate(corpus.arrays)}
    taken = IdSet()
    # The manifest comes last, so that an export that was killed is plainly unfinished.
    with (
        replacing(folder / MANIFEST) as temporary,
        temporary.open("w", encoding="utf-8") as manifest,
        progress_bar(progress, "Exporting") as report,
    ):
        folders = (part.folder for part in corpus._parts)
        for position, record in enumerate(read_ahead(corpus._read, range(len(corpus)), folders)):
            row: dict[str, Any] = {label: record.pop(label) for label in LABELS}
            name = _file_name(row["id"], position, taken)
            if "audio" in record:
                audio, rate = record.pop("audio"), record.pop("sample_rate")
                data = _encoded(audio, rate, audio_format)
                row["file_name"] = _save(folder, f"audio/{name}.{audio_format}", data)
                row["duration"] = len(audio) / rate
            if own := [key for key in arrays if key in record]:
                row["arrays"] = {
                    key: _save(folder, f"arrays/{arrays[key]}/{name}.npy", _npy(record.pop(key)))
                    for key in own
                }
            row |= {"fields": record} if record else {}
            manifest.write(json.dumps(row, ensure_ascii=False) + "\n")
            report(position + 1, len(corpus))


def _file_name(name: str, number: int, taken: IdSet) -> str:
    """The name itself if any file system can tell it from the others, or else its number."""
    return name if _SAFE_NAME.fullmatch(name) and taken.add(name.casefold()) else f"_{number}"


def _encoded(audio: Any, rate: int, audio_format: str) -> bytes:
    subtype = "PCM_16" if audio.dtype == np.int16 else "FLOAT"
    try:
        return encode_audio(audio, rate, audio_format, subtype)
    except soundfile.LibsndfileError as error:
        raise OptionError(f"FLAC cannot hold audio at {rate} Hz. Export it as wav.") from error


def _npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _save(folder: Path, name: str, data: bytes) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return name
