"""Amphion's NaturalSpeech2 data: train.json, with codes, pitch and durations as .npy or .pkl."""

import dataclasses
import functools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxtts_data.amphion import PHONES, align
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.pickles import load_pickle
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.arrays import as_float, check_size, load_arrays, numbers, sample
from jaxtts_data.converters.folders import listing, stem
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import label
from jaxtts_data.converters.manifests.columns import Entry
from jaxtts_data.converters.manifests.json_and_arrow import first_objects, json_entries
from jaxtts_data.converters.manifests.paths import FeatureFiles, clean_id
from jaxtts_data.converters.options import flag, option
from jaxtts_data.converters.source import GUESS, LAYOUT, Match, Reader, Source, split_of
from jaxtts_data.converters.utterance import Item, RejectedError, Utterance
from jaxtts_data.storage.remote_path import as_path

# Our name for each of Amphion's. We cannot use `duration`, which is a record's seconds.
_FEATURES = {"code": "code", "pitch": "pitch", "duration": "durations"}
_ZERO_PITCH = 'zero_pitch (train with zero_pitch="interpolate")'
_MOST_CODEBOOKS = 64
_MOST_FRAMES = 2**31 - 1
_SPLITS = ("train", "valid", "test")
_PHONE_IDS = {phone: number for number, phone in enumerate(PHONES)}


@dataclass(frozen=True)
class Options:
    code_dir: str = option("code", "The name of a dataset's folder of codes.")
    pitch_dir: str = option("pitch", "The name of a dataset's folder of pitch.")
    duration_dir: str = option("duration", "The name of a dataset's folder of durations.")
    metadata_dir: str = option("metadata", "The name of the folder of .pkl files.")
    read_metadata: bool | None = option(
        None, "Read .pkl files, not .npy files. By default, if the dataset has them."
    )
    code_axes: Literal["codebooks_first", "frames_first"] = option(
        "codebooks_first", "How the codes were saved."
    )
    codebook_size: int = option(1024, "Codes run from 0 to one less than this.")

    def __post_init__(self) -> None:
        if not 0 < self.codebook_size <= 2**15:
            raise OptionError(f"--codebook-size must be 1 to 32768, not {self.codebook_size}.")


def find(source: Source, options: Options) -> Match | None:
    files = [source.path]
    if source.path.is_dir():
        datasets = source.listing(source.path).folders
        files = _split_files(source.path) or [f for d in datasets for f in _split_files(d)]
    keys = {file: {k for row in first_objects(file, source) for k in row} for file in files}
    own = [file for file in files if "uid" in keys[file] and keys[file] & {"dataset", "phones"}]
    if not own:
        # If the features' folders are there, claim it, so that `read` reports the JSON's fault.
        names = (options.code_dir, options.duration_dir)
        has_features = any(all(source.child(f.parent, name) for name in names) for f in files)
        return Match(tuple(files), GUESS + 1) if files and (source.named or has_features) else None
    # Amphion's other models use the same file names, for paths and text. The `table` reader should
    # get those, so this one is sure only if there are phones or codes.
    sure = any(
        "phones" in keys[file] or source.child(file.parent, options.code_dir) for file in own
    )
    folders = {file.parent for file in own}
    inputs = tuple(file for file in files if file.parent in folders)
    beside = (f for f in source.files if f.suffix == ".json" and split_of(f) and f not in inputs)
    return Match(inputs, LAYOUT if sure else GUESS + 1, tuple(beside))


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    reader = _Reader(source, options)
    rows = (row for path in inputs for row in json_entries(path, source))
    items = (reader.item(row) if isinstance(row, Entry) else row for row in rows)
    codes = _Codes(options.code_axes == "frames_first", options.codebook_size)
    shapes, again = sample(items, functools.partial(_code_shape, codes))
    swapped = [found.shape for found in shapes if found.is_swapped]
    if 2 * len(swapped) > len(shapes):
        raise InputError(f"{source.path}: {codes.swapped(swapped[0])}")
    if shapes:
        counts = (found.codebooks for found in shapes)
        codes = dataclasses.replace(codes, codebooks=statistics.mode(counts))
    work = functools.partial(_prepare, codes)
    for item in again:
        yield item.replace(prepare=work) if isinstance(item, Utterance) else item


def _split_files(folder: Path) -> list[Path]:
    paths = (folder / f"{split}.json" for split in _SPLITS)
    return [path for path in paths if path.is_file()]


class _Reader:
    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options, self._files = source, options, FeatureFiles(source)
        self._child = functools.lru_cache(1024)(functools.partial(_subfolder, source))
        self._names = functools.lru_cache(8)(_folder_names)
        self._uids, self._qualified_uids = IdSet(), IdSet()
        self._speakers: dict[str, str] = {}

    def item(self, row: Entry) -> Item:
        uid, notes = "", list[str]()
        try:
            uid = clean_id(label(row.cells.get("uid"), "Uid"))
            if not uid:
                raise RejectedError("blank_id", f"The row has no Uid, only {some_of(row.cells)}.")
            dataset = label(row.cells.get("dataset"), "Dataset") or row.file.parent.name
            speaker = label(row.cells.get("speaker"), "speaker")
            if not speaker and (speaker := label(row.cells.get("singer"), "Singer")):
                notes.append("singer_read_as_speaker")
            folder = self._child(row.file.parent.parent, dataset) or row.file.parent
            arrays: dict[str, Any] = {}
            pickle = self._pickle(row.file.parent.parent, dataset, uid)
            if pickle is None:
                for feature, name in _FEATURES.items():
                    arrays[name] = self._npy(folder, feature, speaker, uid, notes)
            elif self._options.read_metadata is None and self._child(
                folder, self._options.code_dir
            ):
                notes.append("pkl_read_and_npy_not (see --no-read-metadata)")
            phones = self._phones(row.cells.get("phones"), folder, uid, notes)
        except RejectedError as error:
            return error.at(uid, row.where)
        # Two datasets may use the same name for a clip or a speaker. The later one's then gets the
        # dataset's name in front, as in "vctk/p225".
        if self._qualified_uids.add(f"{dataset}/{uid}") and not self._uids.add(uid):
            uid = f"{dataset}/{uid}"
            notes.append("id_prefixed_with_dataset")
        if speaker and self._speakers.setdefault(speaker, dataset) != dataset:
            speaker = f"{dataset}/{speaker}"
            notes.append("speaker_prefixed_with_dataset")
        return Utterance(
            uid,
            text=" ".join(phones),
            speaker=speaker,
            split=split_of(row.file) or stem(row.file),
            arrays={**arrays, "phone_id": np.array([_PHONE_IDS[p] for p in phones], np.uint8)},
            fields={"dataset": dataset},
            files=[pickle] if pickle else [],
            notes=tuple(dict.fromkeys(notes)),
            where=row.where,
        )

    def _pickle(self, processed: Path, dataset: str, uid: str) -> Path | None:
        """The utterance's .pkl file, or None if its dataset is to be read from .npy files."""
        name, wanted = self._options.metadata_dir, self._options.read_metadata
        metadata = self._child(processed, name) or processed / name
        folder = self._child(metadata, dataset)
        if wanted is False or not (wanted or folder):
            return None
        return self._files.find(folder or metadata / dataset, f"{uid}.pkl", reason="missing_array")

    def _npy(self, dataset: Path, feature: str, speaker: str, uid: str, notes: list[str]) -> Path:
        name = getattr(self._options, f"{feature}_dir")
        folder = self._child(dataset, name)
        if folder is None:
            raise RejectedError(
                "missing_array",
                f"{dataset} has no folder {name!r}, and {self._options.metadata_dir!r} beside it "
                f"has no .pkl files for it. Its folders are {self._names(dataset)}. "
                f"Name the right one with {flag(feature + '_dir')} or --metadata-dir.",
            )
        nested = [f"{speaker}/{uid}.npy"] if speaker else []
        path = self._files.find(folder, *nested, f"{uid}.npy", reason="missing_array")
        if path.parent == folder:
            notes.append("flat_feature_folder")
        return path

    def _phones(self, cell: Any, dataset: Path, uid: str, notes: list[str]) -> list[str]:
        if cell is None and (folder := self._child(dataset, "phones")):
            path = self._files.find(folder, f"{uid}.phone", reason="missing_phones")
            try:
                cell = text.transcript(path, self._source)
            except InputError as error:
                raise RejectedError("missing_phones", str(error)) from error
            notes.append("phones_read_from_file")
        written = " ".join(label(c, "phones") for c in (cell if isinstance(cell, list) else [cell]))
        phones = written.replace("{", " ").replace("}", " ").split()
        if not phones:
            raise RejectedError(
                "missing_phones", 'The row has no phones. Add them as "phones": "{HH AH0 L OW1}".'
            )
        if unknown := dict.fromkeys(phone for phone in phones if phone not in _PHONE_IDS):
            raise RejectedError(
                "unknown_phone",
                f"Amphion's phone table lacks {some_of(unknown)}. Use ARPAbet in capitals, "
                "and sp, spn or sil for pauses.",
            )
        return phones


def _subfolder(source: Source, folder: Path, name: str) -> Path | None:
    found = source.child(folder, name) if folder.is_dir() else None
    return found if found and found.is_dir() else None


def _folder_names(folder: Path) -> str:
    return some_of([inner.name for inner in listing(folder).folders])


@dataclass(frozen=True)
class _Codes:
    """What a corpus's codes look like. `codebooks` is None until it is known."""

    frames_first: bool
    size: int
    codebooks: int | None = None

    def swapped(self, shape: tuple[int, ...]) -> str:
        """The message for codes that have this shape as they are read."""
        found, wanted = (shape[::-1], shape) if self.frames_first else (shape, shape[::-1])
        order = "codebooks_first" if self.frames_first else "frames_first"
        return (
            f"The code has shape {found}, where {wanted} is expected: its axes are swapped. "
            f"If all are saved so, pass --code-axes {order}."
        )


class _CodeShape(NamedTuple):
    shape: tuple[int, ...]
    is_swapped: bool

    @property
    def codebooks(self) -> int:
        return self.shape[1 if self.is_swapped else 0]


def _code_shape(codes: _Codes, utterance: Utterance) -> _CodeShape:
    """The axes are swapped if the first is nearer than the second to the durations' sum."""
    code, _, durations = _load(codes, utterance)
    first, second = (abs(size - float(durations.sum(dtype=np.float64))) for size in code.shape)
    return _CodeShape(code.shape, first < second and code.shape[1] <= _MOST_CODEBOOKS)


def _prepare(codes: _Codes, utterance: Utterance) -> Utterance:
    code, pitch, durations = _load(codes, utterance)
    phone_id = np.asarray(utterance.arrays["phone_id"])
    code, pitch, durations = _code(code, codes), _pitch(pitch), _durations(durations, len(phone_id))
    frames, total, pitches = code.shape[1], int(durations.sum()), len(pitch)
    try:
        code, pitch, durations = align(code, pitch, durations)
    except InputError as error:
        raise RejectedError(
            "negative_last_duration",
            f"{error} Check that the durations count code frames, and belong to this clip.",
        ) from error
    kept, longest = len(pitch), max(frames, total, pitches)
    notes = {
        "code_cut": frames > kept,
        "last_duration_shortened": total > kept,
        "pitch_cut": pitches > kept,
        "pitch_extended": pitches < kept,
        "lengths_far_apart (check the frame rates)": longest - min(kept, pitches) > 8 + kept / 10,
        _ZERO_PITCH: not pitch.all(),
    }
    return utterance.replace(
        arrays={"code": code, "pitch": pitch, "durations": durations, "phone_id": phone_id},
        notes=(*utterance.notes, *(name for name, applies in notes.items() if applies)),
    )


def _load(codes: _Codes, utterance: Utterance) -> tuple[Array, Array, Array]:
    values = _unpickled(as_path(utterance.files[0])) if utterance.files else None
    values = values or load_arrays(utterance.arrays)
    code = numbers(values["code"], "code", 2)
    pitch, durations = (numbers(values[name], name, 1) for name in ("pitch", "durations"))
    return code.T if codes.frames_first else code, pitch, durations


def _unpickled(path: Path) -> dict[str, Any]:
    check_size(path.name, path.stat().st_size)
    try:
        content = load_pickle(path)
    except InputError as error:
        raise RejectedError("bad_pickle", str(error)) from error
    if not isinstance(content, dict) or not content.keys() >= set(_FEATURES):
        holds = some_of(content) if isinstance(content, dict) else f"a {type(content).__name__}"
        raise RejectedError(
            "bad_pickle", f"{path} should be a dict with {some_of(_FEATURES)}, but holds {holds}."
        )
    return {ours: content[theirs] for theirs, ours in _FEATURES.items()}


def _code(code: Array, codes: _Codes) -> Array:
    if codes.codebooks not in (None, len(code)):
        if code.shape[1] == codes.codebooks:
            raise RejectedError("swapped_code_axes", codes.swapped(code.shape))
        raise RejectedError(
            "codebook_count_mismatch",
            f"The code has shape {code.shape}, but most have shape ({codes.codebooks}, frames). "
            "Encode every clip at one bandwidth.",
        )
    if (code % 1).any():
        raise RejectedError("bad_code", "The code holds fractions. Save the codec's indices.")
    if code.min().item() < 0 or code.max().item() >= codes.size:
        raise RejectedError(
            "code_out_of_range",
            f"The code runs from {code.min():g} to {code.max():g}, outside 0 to {codes.size - 1}. "
            "Remove any padding or, for a larger codec, pass --codebook-size.",
        )
    return code.astype(np.int16, order="C")


def _pitch(pitch: Array) -> Array:
    if pitch.min() < 0:
        raise RejectedError(
            "negative_pitch",
            f"The pitch goes down to {pitch.min():g}. Save it in Hz, not normalised, with 0 for "
            "unvoiced frames.",
        )
    return as_float(pitch, "pitch", "float32")


def _durations(durations: Array, phones: int) -> Array:
    if len(durations) != phones:
        raise RejectedError(
            "phone_count_mismatch",
            f"The phones have shape ({phones},), but the durations have shape {durations.shape}. "
            "Take both from one alignment, silences included.",
        )
    if (durations % 1).any():
        raise RejectedError(
            "bad_duration", "The durations hold fractions. Save them in code frames, not seconds."
        )
    if durations.min() < 0:
        place = int(durations.argmin())
        raise RejectedError(
            "negative_last_duration" if place == phones - 1 else "bad_duration",
            f"Phone {place + 1} of {phones} lasts {durations[place]:g} frames. Align it again.",
        )
    if not 0 < (total := durations.sum(dtype=np.float64)) <= _MOST_FRAMES:
        raise RejectedError(
            "bad_duration", f"The durations come to {total:g} frames. Align the clip again."
        )
    return durations.astype(np.int32)


AMPHION = Reader(
    "Amphion's NaturalSpeech2 data: train.json, with codes, pitch and durations as .npy or .pkl.",
    find,
    read,
    Options,
)
