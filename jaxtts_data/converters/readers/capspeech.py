"""CapSpeech: manifest/, jsons/, g2p/, t5/ and vocab.txt, with a folder of CLAP vectors."""

import contextlib
import json
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.converters.arrays import as_float, load_npz, numbers, sample
from jaxtts_data.converters.folders import listing
from jaxtts_data.converters.idset import IdSet, Lookup
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import checked, label
from jaxtts_data.converters.manifests.columns import Entry
from jaxtts_data.converters.manifests.delimited import Table
from jaxtts_data.converters.manifests.json_and_arrow import json_entries
from jaxtts_data.converters.manifests.paths import FeatureFiles, Locator, clean_id
from jaxtts_data.converters.options import flag, option
from jaxtts_data.converters.source import LAYOUT, Intake, Match, Reader, Source
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.storage.remote_path import as_path

_ENTRY = re.compile(r"\s*([0-9]{1,9})\s+(\S+)\s*")
_SAMPLE_TAGS = 15
_FOLDERS = ("manifest_name", "json_name", "phn_folder_name", "t5_folder_name")
_KEPT = ("audio_path", "text", "caption", "source")


@dataclass(frozen=True)
class Options:
    manifest_name: str = option("manifest", "The name of the folder of <split>.txt.")
    json_name: str = option("jsons", "The name of the folder of <split>.json.")
    phn_folder_name: str = option("g2p", "The name of the folder of phones.")
    t5_folder_name: str = option("t5", "The name of the folder of caption embeddings.")
    vocab_file: Path | None = option(None, "The phone vocabulary, if it is not vocab.txt.")
    clap_emb_dir: Path | None = option(None, "The tags' vectors, if they are not in clap_embs.")
    t5_dtype: Literal["float32", "float16"] = option("float32", "How to store T5 embeddings.")


def find(source: Source, options: Options) -> Match | None:
    root = source.folder.parent if _is_listing(source, options) else source.path
    if not root.is_dir():
        return None
    # A folder under another name must not hide the layout: `read` says which option names it.
    there = sum(source.child(root, getattr(options, name)) is not None for name in _FOLDERS)
    if there + (root / "vocab.txt").is_file() < 3 and not source.named:
        return None
    folder = source.child(root, options.manifest_name)
    files = listing(folder).files if folder and folder.is_dir() else []
    manifests = [file for file in files if file.suffix.lower() == ".txt"]
    if source.path.is_dir():
        return Match(tuple(manifests) or (root,), LAYOUT)
    own = tuple(file for file in manifests if file.stem == source.path.stem)
    return Match(own, LAYOUT) if own else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    root = inputs[0] if inputs[0].is_dir() else inputs[0].parent.parent
    manifests, descriptions, phones, t5 = (
        _folder(source, root, options, name) for name in _FOLDERS
    )
    if inputs[0].is_dir():
        raise InputError(f"{manifests} has no <split>.txt, which lists each clip's id and tag.")
    path = options.vocab_file or source.child(root, "vocab.txt")
    if path is None:
        raise InputError(f"{root} has no vocab.txt. Pass the phone vocabulary with --vocab-file.")
    vocabulary = source.extras.metadata["phone_vocabulary"] = read_vocabulary(path, source)
    tags = _Tags(_clap_folder(source, root, options), source)
    with closing(Lookup(descriptions.name, _entries(inputs, descriptions, source))) as entries:
        reader = _Reader(source, root, entries, tags, phones, t5)
        rows = (row for manifest in inputs for row in _rows(manifest, source))
        items = (reader.item(row) if isinstance(row, Entry) else row for row in rows)
        widths, again = sample(items, lambda utterance: _load_t5(utterance).shape[1])
        prepare = _Preparer(
            source.intake,
            vocabulary,
            "int16" if max(vocabulary.values()) < 2**15 else "int32",
            options.t5_dtype,
            statistics.mode(widths) if widths else None,
        )
        for item in again:
            yield item.replace(prepare=prepare) if isinstance(item, Utterance) else item
        source.notes["not_in_manifest"] += reader.unlisted()


def read_vocabulary(path: Path, source: Source) -> dict[str, int]:
    """Each symbol's id, exactly as the file has it, since a checkpoint was trained with those."""
    ids: dict[str, int] = {}
    for number, line in text.lines(path, source):
        where = text.where(path, source, number)
        entry = _ENTRY.fullmatch(line)
        if entry is None and line.startswith("#"):
            source.notes["comment_line"] += 1
        elif entry is None:
            raise InputError(
                f"{where} should be an id, a space and a symbol, as in '7 AH0', but is "
                f"{line[:60]!r}. Put it right, or pass another --vocab-file."
            )
        elif ids.setdefault(entry[2], int(entry[1])) != int(entry[1]):
            raise InputError(
                f"{where} gives {entry[2]!r} the id {entry[1]}, but an earlier line gives it "
                f"{ids[entry[2]]}. Remove one of them."
            )
    if not ids:
        raise InputError(f"{path} is empty. Pass the phone vocabulary with --vocab-file.")
    if shared := len(ids) - len(set(ids.values())):
        source.notes["symbol_shares_an_id"] += shared
    return ids


@dataclass(frozen=True)
class _Preparer:
    """Reads the two `files` of an utterance: its phones and its caption's embedding."""

    intake: Intake
    vocabulary: Mapping[str, int]
    phone_dtype: str
    t5_dtype: str
    t5_width: int | None

    def __call__(self, utterance: Utterance) -> Utterance:
        phones, t5 = self._phones(as_path(utterance.files[0])), _load_t5(utterance)
        if self.t5_width not in (None, t5.shape[1]):
            raise RejectedError(
                "array_shape_mismatch",
                f"The T5 embedding has shape {t5.shape}, but most have shape (tokens, "
                f"{self.t5_width}). Embed every caption with one model.",
            )
        advice = (
            "Leave out --t5-dtype float16." if self.t5_dtype == "float16" else "Embed it again."
        )
        t5 = as_float(t5, "T5 embedding", self.t5_dtype, advice)
        return utterance.replace(arrays={"phone_id": phones, "t5": t5})

    def _phones(self, path: Path) -> Array:
        try:
            lines = [line for _, line in text.lines(path, Source(path, self.intake))]
        except InputError as error:
            raise RejectedError("bad_phones", str(error)) from error
        if len(lines) != 1:
            raise RejectedError(
                "bad_phones", f"{path} has {counted(len(lines), 'line')} of phones. It needs one."
            )
        symbols = lines[0].split()
        if unknown := dict.fromkeys(s for s in symbols if s not in self.vocabulary):
            raise RejectedError(
                "unknown_phone",
                f"{path} has {some_of(unknown)}, which the vocabulary lacks. "
                "Add them to it under new ids, or pass another --vocab-file.",
            )
        return np.array([self.vocabulary[symbol] for symbol in symbols], self.phone_dtype)


def _load_t5(utterance: Utterance) -> Array:
    return numbers(load_npz(as_path(utterance.files[1])), "T5 embedding", 2)


class _Tags:
    """A folder of CLAP vectors. `store` puts a tag's vector in the corpus, once."""

    def __init__(self, folder: Path, source: Source) -> None:
        self._folder, self._shared, self._files = folder, source.extras.shared, FeatureFiles(source)
        widths = []
        for path in [f for f in listing(folder).files if f.suffix.lower() == ".npz"][:_SAMPLE_TAGS]:
            with contextlib.suppress(RejectedError):  # `store` rejects the clips with this tag.
                widths.append(len(_vector(path)))
        self._width = statistics.mode(widths) if widths else None

    def store(self, tag: str) -> None:
        if f"clap/{tag}" in self._shared:
            return
        path = self._files.find(self._folder, f"{tag}.npz", reason="missing_tag_vector")
        vector = _vector(path)
        if self._width not in (None, len(vector)):
            raise RejectedError(
                "array_shape_mismatch",
                f"{path} has shape {vector.shape}, but most have shape ({self._width},).",
            )
        self._shared[f"clap/{tag}"] = vector


def _vector(path: Path) -> Array:
    name = f"CLAP vector {path.name}"
    return as_float(numbers(load_npz(path), name, 1), name, "float32")


def _is_listing(source: Source, options: Options) -> bool:
    """Whether SRC is, or is in, the folder of manifests or of JSON files."""
    names = (options.manifest_name.lower(), options.json_name.lower())
    return source.folder.name.lower() in names and not source.child(source.folder, names[0])


def _folder(source: Source, root: Path, options: Options, name: str) -> Path:
    folder = source.child(root, getattr(options, name))
    if folder is None or not folder.is_dir():
        raise InputError(
            f"{root} has no folder {getattr(options, name)!r}. Its folders are "
            f"{some_of([f.name for f in listing(root).folders])}. "
            f"Name the right one with {flag(name)}."
        )
    return folder


def _clap_folder(source: Source, root: Path, options: Options) -> Path:
    folder = options.clap_emb_dir or source.child(root, "clap_embs") or root.parent / "clap_embs"
    if not folder.is_dir():
        raise InputError(
            f"{options.clap_emb_dir or root / 'clap_embs'} is not a folder. Pass the one that "
            "holds none.npz and the other tags' vectors with --clap-emb-dir."
        )
    return folder


def _entries(manifests: Sequence[Path], folder: Path, source: Source) -> Iterator[tuple[str, str]]:
    """Keys and values for a `Lookup`: two for each entry of the JSON files.

    "train/abc" gives what train.json says of the clip abc. "/abc" gives only its audio path, so
    that looking it up fails if two splits use the id abc for different clips.
    """
    for manifest in manifests:
        path = source.child(folder, f"{manifest.stem}.json")
        if path is None:
            raise InputError(
                f"{folder / manifest.stem}.json does not exist, so {manifest.name} has no audio "
                "paths. Restore it, or pass another manifest as SRC."
            )
        any_usable, problem = False, ""
        for row in json_entries(path, source):
            id = row.cells.get("segment_id") if isinstance(row, Entry) else None
            if isinstance(row, Entry) and isinstance(id, str | int):
                id, any_usable = clean_id(str(id).strip()), True
                yield f"/{id}", json.dumps(row.cells.get("audio_path"))
                yield f"{manifest.stem}/{id}", json.dumps([row.cells.get(key) for key in _KEPT])
            else:
                source.notes["json_entry_without_segment_id"] += 1
                lacks = f"{row.where}: The entry has no segment_id."
                problem = problem or (lacks if isinstance(row, Entry) else str(row))
        if problem and not any_usable:
            raise InputError(f"{problem} {path} must be one array of objects, as CapSpeech's is.")


def _rows(manifest: Path, source: Source) -> Iterator[Entry | Rejection]:
    table = Table.sniff(manifest, source, ("segment_id", "tag"), "\t")
    if table is not None:
        if table.width > 2:
            source.notes["manifest_with_other_columns"] += 1
        yield from table.rows(_columns(table))
    elif next(text.lines(manifest, source), None):
        raise InputError(f"{manifest} should have an id, a tab and a tag on each line.")
    else:
        source.notes["empty_manifest"] += 1


def _columns(table: Table) -> list[str]:
    """The id and then the tag, unless a header or the tag "none" shows another order."""
    header = ["id" if key == "segment_id" else key for key in table.header or ()]
    if {"id", "tag"} <= set(header):
        return [key if key in ("id", "tag") else "" for key in header]
    nones = [sum(row[place] == "none" for row in table.sample) for place in (0, 1)]
    names = ["tag", "id"] if nones[0] > nones[1] else ["id", "tag"]
    return names + [""] * (table.width - 2)


class _Reader:
    def __init__(
        self, source: Source, root: Path, entries: Lookup, tags: _Tags, phones: Path, t5: Path
    ) -> None:
        self._source, self._entries, self._tags = source, entries, tags
        self._phones, self._t5, self._files = phones, t5, FeatureFiles(source)
        self._audio = Locator(source, (root, root.parent, Path.cwd()))
        self._listed = IdSet()

    def item(self, row: Entry) -> Item:
        id, tag, split = clean_id(row.cells["id"].strip()), row.cells["tag"].strip(), row.file.stem
        try:
            entry = self._entry(id, split)
            if not tag:
                raise RejectedError(
                    "blank_tag", "The tag is blank. Write none for no sound effect."
                )
            utterance = Utterance(
                id,
                text=entry["text"],
                split=split,
                audio=self._audio.audio(entry["audio_path"]),
                fields={"tag": tag} | {k: entry[k] for k in ("caption", "source") if entry[k]},
                files=(
                    self._files.find(self._phones, f"{id}.txt", reason="missing_phones"),
                    self._files.find(self._t5, f"{id}.npz", reason="missing_array"),
                ),
                where=row.where,
            )
            self._tags.store(tag)
        except RejectedError as error:
            return error.at(id, row.where)
        return checked(utterance, self._source)

    def unlisted(self) -> int:
        """How many of the JSON files' clips no manifest has asked for."""
        return sum(key[0] != "/" and key not in self._listed for key in self._entries)

    def _entry(self, id: str, split: str) -> dict[str, str]:
        """What the split's JSON says of a clip."""
        self._listed.add(f"{split}/{id}")
        try:
            self._entries.get(f"/{id}")
            entry = self._entries.get(f"{split}/{id}")
        except RejectedError:
            raise RejectedError(
                "id_collision",
                f"The JSON files give the segment_id {id!r} to different clips, so its phones and "
                "its T5 embedding could be either's. Give the audio files names that differ "
                "before the first dot, and preprocess them again.",
            ) from None
        if entry is None:
            raise RejectedError(
                "missing_json_entry", f"{split}.json has no segment_id {id!r}, so it has no audio."
            )
        return {key: label(cell, key) for key, cell in zip(_KEPT, json.loads(entry), strict=True)}


CAPSPEECH = Reader(
    "CapSpeech: manifest/, jsons/, g2p/, t5/ and vocab.txt, with a folder of CLAP vectors.",
    find,
    read,
    Options,
)
