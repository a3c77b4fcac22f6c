"""WebDataset and Emilia tars: audio beside a `.txt` or `.json` of the same key. Not unpacked."""

import functools
import io
import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxtts_data.converters import limits, tars
from jaxtts_data.converters.arrays import check_size
from jaxtts_data.converters.audio.headers import read_at
from jaxtts_data.converters.folders import is_audio_name
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.columns import NONE, Columns, Entry, SameNameError, column_key
from jaxtts_data.converters.manifests.entry_reader import EntryReader
from jaxtts_data.converters.manifests.json_and_arrow import JSON
from jaxtts_data.converters.manifests.paths import clean_id
from jaxtts_data.converters.manifests.text import Packed
from jaxtts_data.converters.source import GENERIC, Match, Reader, Source, files_below, split_in_path
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Span
from jaxtts_data.storage.remote_path import RemotePath

_TEXT_FIELDS = {"txt": "text", "lab": "text", "normalized": "normalized_text", "original": "text"}
_SIDECAR_EXTENSIONS = (
    "txt",
    "text",
    "lab",
    "transcript",
    "cls",
    "id",
    "speaker",
    "language",
    "json",
    "npy",
)


@dataclass(frozen=True, slots=True)
class _Sidecar:
    """A member that describes audio, such as a text. `offset` is in the tar or in a copy."""

    name: str
    offset: int
    size: int


class _Members(NamedTuple):
    audio_names: list[str]
    audio_spans: list[Span]  # Of those that can be read at an offset.
    sidecars: list[_Sidecar]
    damage: RejectedError | None  # What ended the pass early, if anything did.


class _Samples(NamedTuple):
    sidecars_by_key: dict[str, list[_Sidecar]]
    key_by_audio_name: dict[str, str]


def find(source: Source, options: Columns) -> Match | None:
    paths = files_below(source, tars.NAME, 2)
    names: list[str] = []
    if paths:
        with suppress(RejectedError), closing(tars.members(paths[0])) as members:
            names += (member.name for member in itertools.islice(members, 50))
    audio = {_possible_keys(name)[-1] for name in names if is_audio_name(name)}
    paired = any(not is_audio_name(name) and _possible_keys(name)[-1] in audio for name in names)
    # A compressed tar of bare audio is more likely a download that waits to be unpacked.
    fits = paired or (audio and not tars.is_compressed(paths[0]))
    chosen = source.named or (options.named and paths == [source.path])
    return Match(tuple(paths), GENERIC - 1) if paths and (fits or chosen) else None


def read(source: Source, options: Columns, inputs: Sequence[Path]) -> Iterable[Item]:
    wanted = options.named.get("audio")

    def rows() -> Iterator[Entry | Rejection]:
        keys = IdSet()
        for path in inputs:
            yield from _Shard(path, source, wanted).rows(keys)

    audio = NONE if wanted == NONE else "audio"
    columns = Columns(**{**vars(options), "audio_column": audio})
    return EntryReader(source, rows, columns, split=functools.partial(split_in_path, source))


class _Shard:
    """One tar, whose members with the same key are one sample.

    A sample's members may lie far apart, so a first pass finds the names and the sidecars. A
    compressed tar cannot be read at an offset, so it takes a second pass for the audio. Its
    sidecars are copied to a temporary file, as are those that would each cost a request to a store.
    """

    def __init__(self, path: Path, source: Source, wanted: str | None) -> None:
        self._path, self._source, self._wanted = path, source, wanted
        self._name = source.name(path)

    def rows(self, seen: IdSet) -> Iterator[Entry | Rejection]:
        copy = isinstance(self._path, RemotePath) or tars.is_compressed(self._path)
        with tempfile.TemporaryFile() if copy else self._path.open("rb") as store:
            audio, spans, sidecars, damage = self._first_pass(store, copy=copy)
            samples, keys = _group(audio, sidecars)
            counts = Counter(keys.values())
            earlier = {key for key in {*samples, *counts} if not seen.add(key)}
            with closing(tars.members(self._path)) as members:
                again = (member for member in members if is_audio_name(member.name))
                clips = map(tars.at_span, spans) if len(spans) == len(audio) else again
                repeats = Counter[str]()
                for member in itertools.islice(clips, len(audio) if self._wanted != NONE else 0):
                    key = keys[member.name]
                    if self._is_chosen(member.name, key, counts[key]):
                        own = _of_copy(samples.get(key, []), repeats[member.name])
                        repeats[member.name] += 1
                        yield self._row(key, member, own, store, key in earlier)
                used = {keys[name] for name in repeats}
            for key in [key for key in dict.fromkeys([*samples, *counts]) if key not in used]:
                if counts[key] and self._wanted != NONE:
                    message = "No audio member, or several, could be it. See --audio-column."
                    yield Rejection(key, "ambiguous_audio", f"{self._name}, {key}", message)
                else:
                    yield self._row(key, None, samples.get(key, []), store, key in earlier)
        if damage:
            yield damage.at("", self._name)

    def _first_pass(self, store: IO[bytes], *, copy: bool) -> _Members:
        audio: list[str] = []
        spans: list[Span] = []
        sidecars: list[_Sidecar] = []
        try:
            for member in tars.members(self._path):
                if is_audio_name(member.name):
                    audio.append(member.name)
                    spans += [member.span] if member.span else []
                elif member.name.rpartition(".")[2].lower() not in _SIDECAR_EXTENSIONS:
                    self._source.notes["unread_member"] += 1
                elif copy and member.size <= limits.ARRAY_BYTES:
                    sidecars.append(_Sidecar(member.name, store.tell(), member.size))
                    store.write(member.read())
                else:
                    offset = member.span.offset if member.span else 0
                    sidecars.append(_Sidecar(member.name, offset, member.size))
        except RejectedError as error:
            return _Members(audio, spans, sidecars, error)
        return _Members(audio, spans, sidecars, None)

    def _is_chosen(self, name: str, key: str, count: int) -> bool:
        """Whether this member is the audio to store, of the `count` that its sample has."""
        field = name[len(key) + 1 :]
        if self._wanted:
            chosen = self._wanted in (column_key(field), column_key(field.partition(".")[0]))
        else:
            chosen = count == 1 or field.lower().startswith("audio.")
        self._source.notes["unread_member"] += not chosen
        return chosen

    def _row(
        self,
        key: str,
        audio: tars.Member | None,
        own: list[_Sidecar],
        store: IO[bytes],
        repeated: bool,
    ) -> Entry | Rejection:
        where = f"{self._name}, {audio.name if audio else key}"
        # Many datasets number the keys of each tar from zero, so a repeated key is no duplicate.
        id = clean_id(f"{self._name.rpartition('.tar')[0]}/{key}" if repeated else key)
        self._source.notes["key_in_an_earlier_shard"] += repeated
        cells, names = dict[str, Any](), dict[str, str]()
        try:
            if audio is None and self._wanted != NONE:
                raise RejectedError("missing_audio", "The sample has no audio member.")
            for sidecar in own:
                check_size(sidecar.name, sidecar.size)
                data = read_at(store, sidecar.offset, sidecar.size)
                for name, column, value in self._cells(
                    sidecar.name[len(key) + 1 :], data, sidecar.name
                ):
                    if not column or name in self._source.intake.skip_column:
                        continue
                    if cells.get(column) is None:
                        cells[column], names[column] = value, name
                    elif value is not None and str(cells[column]).split() != str(value).split():
                        raise SameNameError(where, names[column], name)
            if audio:
                if not audio.span and audio.size > limits.ARRAY_BYTES:
                    message = f"It has {audio.size:,} bytes. Decompress the tar first."
                    raise RejectedError("audio_too_long", message)
                cells.pop("wav", None)  # Emilia's JSON names a path that is not in the tar.
                cells["audio"] = {"bytes": audio.span or audio.read()}
        except RejectedError as error:
            return error.at(id, where)
        return Entry({"id": id, **cells}, self._path, where)

    def _cells(self, field: str, data: bytes, name: str) -> list[tuple[str, str, Any]]:
        """A sidecar's cells, each as its name, its column's key and its value.

        Args:
            field: The sidecar's name after the sample's key, such as "pitch.npy".
        """
        stem, _, kind = field.lower().rpartition(".")
        key = column_key(stem or kind)
        member = Packed(f"{self._name}, {name}", data)
        if kind not in ("npy", "json"):
            return [(field, _TEXT_FIELDS.get(key, key), text.transcript(member, self._source))]
        try:
            if kind == "npy":
                return [
                    (field, key, np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))
                ]
            value = JSON.decode("\n".join(line for _, line in text.lines(member, self._source)))
        except text.EncodingError:
            raise
        except Exception as error:  # NumPy's header parser raises many kinds.
            reason = "bad_array" if kind == "npy" else "bad_json"
            raise RejectedError(reason, f"{name} cannot be read: {error}.") from error
        if isinstance(value, dict):
            return [(name, column_key(name), cell) for name, cell in value.items()]
        return [(field, key, value)]


def _possible_keys(name: str) -> list[str]:
    """What a member's key could be, longest first: "a/b.c.wav" gives "a/b.c" and "a/b"."""
    start = name.rfind("/") + 1
    return [name[:n] for n in range(len(name) - 1, start, -1) if name[n] == "."] or [name]


def _group(audio: list[str], sidecars: list[_Sidecar]) -> _Samples:
    """Sorts a tar's members into samples.

    In WebDataset a key ends at the first dot, but hand-made tars have names such as `a.1.wav` and
    `a.1.txt`. So an audio member gets the longest of its possible keys that a sidecar has too.
    """
    shared = {prefix for sidecar in sidecars for prefix in _possible_keys(sidecar.name)}
    keys = {
        name: next((p for p in _possible_keys(name) if p in shared), _possible_keys(name)[0])
        for name in audio
    }
    known = set(keys.values())
    samples = defaultdict(list)
    for sidecar in sidecars:
        options = _possible_keys(sidecar.name)
        key = next((prefix for prefix in options if prefix in known), options[-1])
        samples[key].append(sidecar)
    return _Samples(dict(samples), keys)


def _of_copy(sidecars: list[_Sidecar], number: int) -> list[_Sidecar]:
    """If a tar repeats names, the second `a.wav` goes with the second `a.txt`, and so on."""
    by_name = defaultdict(list)
    for sidecar in sidecars:
        by_name[sidecar.name].append(sidecar)
    return [copies[number] for copies in by_name.values() if number < len(copies)]


WEBDATASET = Reader(
    "WebDataset and Emilia tars: audio beside a `.txt` or `.json` of the same key. Not unpacked.",
    find,
    read,
    Columns,
)
