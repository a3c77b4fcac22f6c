"""WebDataset and Emilia tars: audio beside a `.txt` or `.json` of the same key. Not unpacked."""

import io
import itertools
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxtts_data.errors import InputError

from .. import limits
from ..arrays import check_size
from ..decoding.window import read_at
from ..idset import IdSet
from ..intake import tars, text, trees
from ..intake.columns import NONE, Columns
from ..intake.names import column_key, is_audio_name
from ..intake.paths import clean_id
from ..intake.rows import RowReader
from ..intake.tables import Row
from ..source import GENERIC, Match, Source, split_of
from ..utterance import Item, RejectedError, Rejection

Options = Columns
_TEXT_FIELDS = {"txt": "text", "lab": "text", "normalized": "normalized_text", "original": "text"}
_READ = ("txt", "text", "lab", "transcript", "cls", "id", "speaker", "language", "json", "npy")

Entry = tuple[str, int, int]
"""A member that is not audio: its name, and its offset and size in the file that holds it."""


def find(source: Source, options: Options) -> Match | None:
    paths = trees.files_below(source, tars.NAME, 2)
    names: list[str] = []
    if paths:
        with suppress(RejectedError), closing(tars.members(paths[0])) as members:
            names += (member.name for member in itertools.islice(members, 50))
    audio = {_prefixes(name)[-1] for name in names if is_audio_name(name)}
    paired = any(not is_audio_name(name) and _prefixes(name)[-1] in audio for name in names)
    # A compressed tar of bare audio is more likely a download that waits to be unpacked.
    fits = paired or (audio and not tars.is_compressed(paths[0]))
    chosen = source.named or (options.named and paths == [source.path])
    return Match(tuple(paths), GENERIC - 1) if paths and (fits or chosen) else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    wanted = options.named.get("audio")

    def rows() -> Iterator[Row | Rejection]:
        keys = IdSet()
        for path in inputs:
            yield from _Shard(path, source, wanted).rows(keys)

    def split(path: Path) -> str:
        parts = path.relative_to(source.folder).parts
        return next(filter(None, (split_of(Path(part)) for part in reversed(parts))), "")

    audio = NONE if wanted == NONE else "audio"
    columns = Columns(**{**vars(options), "audio_column": audio})
    return RowReader(source, rows, columns, split=split)


class _Shard:
    """Read twice: for names and small members, which need not be adjacent, and then for audio."""

    def __init__(self, path: Path, source: Source, wanted: str | None) -> None:
        self._path, self._source, self._wanted = path, source, wanted
        self._name = source.name(path)

    def rows(self, seen: IdSet) -> Iterator[Row | Rejection]:
        compressed = tars.is_compressed(self._path)
        with tempfile.TemporaryFile() if compressed else self._path.open("rb") as store:
            audio, entries, damage = self._survey(store, copy=compressed)
            samples, keys = _group(audio, entries)
            counts = Counter(keys.values())
            earlier = {key for key in {*samples, *counts} if not seen.add(key)}
            with closing(tars.members(self._path)) as members:
                clips = (member for member in members if is_audio_name(member.name))
                repeats = Counter[str]()
                for member in itertools.islice(clips, len(audio) if self._wanted != NONE else 0):
                    key = keys[member.name]
                    if self._is_chosen(member.name, key, counts[key]):
                        own = _nth(samples.get(key, []), repeats[member.name])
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

    def _survey(
        self, store: IO[bytes], *, copy: bool
    ) -> tuple[list[str], list[Entry], RejectedError | None]:
        audio: list[str] = []
        entries: list[Entry] = []
        try:
            for member in tars.members(self._path):
                if is_audio_name(member.name):
                    audio.append(member.name)
                elif member.name.rpartition(".")[2].lower() not in _READ:
                    self._source.notes["unread_member"] += 1
                elif copy and member.size <= limits.ARRAY_BYTES:
                    entries.append((member.name, store.tell(), member.size))
                    store.write(member.read())
                else:
                    entries.append(
                        (member.name, member.span.offset if member.span else 0, member.size)
                    )
        except RejectedError as error:
            return audio, entries, error
        return audio, entries, None

    def _is_chosen(self, name: str, key: str, count: int) -> bool:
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
        own: list[Entry],
        store: IO[bytes],
        repeated: bool,
    ) -> Row | Rejection:
        where = f"{self._name}, {audio.name if audio else key}"
        # Shards that each count from zero are common.
        id = clean_id(f"{self._name.rpartition('.tar')[0]}/{key}" if repeated else key)
        self._source.notes["key_in_an_earlier_shard"] += repeated
        cells: dict[str, Any] = {}
        try:
            if audio is None and self._wanted != NONE:
                raise RejectedError("missing_audio", "The sample has no audio member.")
            for name, offset, size in own:
                check_size(name, size)
                cells |= self._cells(name[len(key) + 1 :], read_at(store, offset, size), name)
            if audio:
                if not audio.span and audio.size > limits.ARRAY_BYTES:
                    message = f"It has {audio.size:,} bytes. Decompress the tar first."
                    raise RejectedError("audio_too_long", message)
                cells.pop("wav", None)  # Emilia's: the path that it had elsewhere.
                cells["audio"] = {"bytes": audio.span or audio.read()}
        except RejectedError as error:
            return error.at(id, where)
        return Row({"id": id, **cells}, self._path, where)

    def _cells(self, field: str, data: bytes, name: str) -> dict[str, Any]:
        stem, _, kind = field.lower().rpartition(".")
        key = column_key(stem or kind)
        try:
            if kind == "npy":
                return {key: np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)}
            content = text.decoded(data, f"{self._name}, {name}", self._source)
            if kind != "json":
                return {
                    _TEXT_FIELDS.get(key, key): " ".join(
                        filter(None, map(str.strip, content.split("\n")))
                    )
                }
            value = json.loads(content, strict=False)
        except InputError:
            raise
        except Exception as error:  # NumPy's header parser raises many kinds.
            reason = "bad_array" if kind == "npy" else "bad_json"
            raise RejectedError(reason, f"{name} cannot be read: {error}.") from error
        return (
            {column_key(k): v for k, v in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )


def _prefixes(name: str) -> list[str]:
    """What a member's key could be, longest first: its name up to each dot of its last part."""
    start = name.rfind("/") + 1
    return [name[:n] for n in range(len(name) - 1, start, -1) if name[n] == "."] or [name]


def _group(audio: list[str], entries: list[Entry]) -> tuple[dict[str, list[Entry]], dict[str, str]]:
    """Each key's other members, and each audio member's key.

    A key should end at the first dot, but hand-made tars have dots in their stems. So an audio
    member's key is the longest that another member shares.
    """
    shared = {prefix for name, _, _ in entries for prefix in _prefixes(name)}
    keys = {
        name: next((p for p in _prefixes(name) if p in shared), _prefixes(name)[0])
        for name in audio
    }
    known = set(keys.values())
    samples = defaultdict(list)
    for entry in entries:
        options = _prefixes(entry[0])
        samples[next((prefix for prefix in options if prefix in known), options[-1])].append(entry)
    return dict(samples), keys


def _nth(entries: list[Entry], number: int) -> list[Entry]:
    """Where a tar repeats names, the members that go with the audio's `number`-th copy."""
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry[0]].append(entry)
    return [copies[number] for copies in by_name.values() if number < len(copies)]
