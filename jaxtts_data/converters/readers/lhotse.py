"""Lhotse's manifests: supervisions with their recordings, cuts, or Shar. One record a supervision.

In Shar, `cuts.000007.jsonl.gz` has its audio in `recording.000007.tar`, and each other field in
`<field>.000007.jsonl.gz` or `<field>.000007.tar`. With `shard_size=None` the names have no number.
"""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters import tars
from jaxtts_data.converters.folders import stem
from jaxtts_data.converters.idset import IdSet, Lookup
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import label, transcribed
from jaxtts_data.converters.manifests.columns import Entry, column_key, field_name
from jaxtts_data.converters.manifests.json_and_arrow import (
    JSON_SUFFIXES,
    first_objects,
    json_entries,
)
from jaxtts_data.converters.readers.kaldi import CommandOptions, Recordings
from jaxtts_data.converters.source import (
    GENERIC,
    MANIFEST,
    Match,
    Reader,
    Source,
    are_alternatives,
    files_below,
    split_in_path,
)
from jaxtts_data.converters.utterance import (
    Encoded,
    Item,
    RejectedError,
    Rejection,
    Span,
    Tracks,
    Utterance,
)

_CUTS_NAME = re.compile(r"cuts(.*)\.jsonl(?:\.gz)?")
# A cut's data is followed by a member that describes it. A cut without data gets two empty ones.
_NOT_DATA = ("json", "nodata", "nometa")
# The keys by which Lhotse describes an array or image, a temporal array and a recording.
_DESCRIPTIONS = (
    {"storage_type", "storage_key"},
    {"array", "frame_shift"},
    {"sources", "sampling_rate"},
)
_SUFFIXES = tuple(suffix + gz for suffix in JSON_SUFFIXES for gz in ("", ".gz"))
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_UNSUPPORTED_CUTS = {"MixedCut": "mixed_cut", "PaddingCut": "padding_cut"}
# A folder may hold a million other JSON files, so the search ends if this many are not Lhotse's.
_FILES_TO_TRY = 200
# Times are often rounded to 10 or 20 ms. A supervision that runs further than this past its audio
# may have lost part of a word.
_ROUNDING_SECONDS = 0.025


@dataclass(frozen=True)
class _Attached:
    """What the other files hold for one cut.

    Attributes:
        values: The JSON fields, by name.
        binary_fields: The names of its arrays, features and further recordings.
    """

    audio: Span | None = None
    values: dict[str, Any] = field(default_factory=dict)
    binary_fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Context:
    """What a supervision needs from around it.

    Attributes:
        recording: Lhotse's description of the audio.
        cut: The cut that the supervision is in, if any. Its times count from the cut's start.
    """

    source: Source
    row: Entry
    split: str
    files: Recordings
    recording: Any
    cut: dict[str, Any] = field(default_factory=dict)
    attached: _Attached = field(default_factory=_Attached)


def find(source: Source, options: CommandOptions) -> Match | None:
    kinds = _by_kind(source, source.files)
    for kind in ("supervisions", "cuts", "recordings"):
        if paths := kinds.get(kind):
            audio = kinds.get("recordings", []) if kind == "supervisions" else _tars(paths)
            read = (*paths, *audio)
            others = tuple(path for group in kinds.values() for path in group if path not in read)
            undecided = _must_choose(source, paths)
            return Match(tuple(paths if undecided else read), MANIFEST + 1, others, undecided)
    return _find_shar_below(source) if source.path.is_dir() else None


def read(source: Source, options: CommandOptions, inputs: Sequence[Path]) -> Iterator[Item]:
    inputs = [path for path in inputs if path.suffix != ".tar"]
    kinds = _by_kind(source, inputs)
    files = Recordings(source, options, source.folder)
    if "supervisions" in kinds:
        every = _by_kind(source, source.listing(source.folder).files).get("recordings", [])
        for path in kinds["supervisions"]:
            twin = path.with_name(path.name.replace("supervisions", "recordings"))
            yield from _supervisions(source, path, [twin] if twin in every else every, files)
        return
    fields_in = functools.cache(functools.partial(_field_names, source))
    for path in inputs:
        shard, split = _Shard(source, path, fields_in(path.parent)), _split(source, path)
        yield from shard.bad_lines
        for row in json_entries(path, source):
            if isinstance(row, Rejection):
                yield row
            elif "sources" in row.cells:  # A recording, with no supervision.
                yield _item(
                    {"id": row.cells.get("id")}, _Context(source, row, split, files, row.cells)
                )
            else:
                cut, attached = row.cells, shard.take(str(row.cells.get("id")))
                yield from _cut(
                    _Context(source, row, split, files, cut.get("recording"), cut, attached)
                )


def _find_shar_below(source: Source) -> Match | None:
    """Shar folders in SRC, such as `train/` and `dev/`."""
    paths = [path for path in files_below(source, _CUTS_NAME, 2) if _audio_tar(path)]
    if _must_choose(source, paths):
        return Match(tuple(dict.fromkeys(path.parent for path in paths)), GENERIC, undecided=True)
    return Match((*paths, *_tars(paths)), GENERIC) if paths else None


def _tars(manifests: list[Path]) -> list[Path]:
    return [tar for path in manifests if (tar := _audio_tar(path))]


def _by_kind(source: Source, files: Sequence[Path]) -> dict[str, list[Path]]:
    """The manifests among the files, as "recordings", "supervisions" and "cuts"."""
    kinds: dict[str, list[Path]] = {}
    named = [f for f in files if f == source.path or f.name.lower().endswith(_SUFFIXES)]
    for place, path in enumerate(named):
        if place == _FILES_TO_TRY and not kinds:
            break
        keys = {key for cells in first_objects(path, source)[:3] for key in cells}
        if keys >= {"id", "sources", "sampling_rate"}:
            kinds.setdefault("recordings", []).append(path)
        elif keys >= {"id", "recording_id", "start", "duration"}:
            kinds.setdefault("supervisions", []).append(path)
        elif keys >= {"id", "type"} and keys & {"supervisions", "tracks", "sampling_rate"}:
            kinds.setdefault("cuts", []).append(path)
    return kinds


def _must_choose(source: Source, paths: list[Path]) -> bool:
    """Numbered files, such as cuts.000.jsonl and cuts.001.jsonl, are parts of one dataset."""
    datasets = {(path.parent, re.sub(r"\.\d+\.", ".#.", path.name)): path for path in paths}
    return are_alternatives([_split(source, path) for path in datasets.values()])


def _split(source: Source, path: Path) -> str:
    """Lhotse's recipes write `<corpus>_supervisions_<split>.jsonl.gz`."""
    found = re.search(r"(?:supervisions|recordings|cuts)_([^.]+)\.(?i:jsonl)", path.name)
    return found[1] if found and found[1] != "all" else split_in_path(source, path)


def _supervisions(
    source: Source, path: Path, manifests: list[Path], files: Recordings
) -> Iterator[Item]:
    if not manifests:
        beside = source.listing(source.folder).files[:_FILES_TO_TRY]
        text.check_readable((f for f in beside if f.name.lower().endswith(_SUFFIXES)), source)
        raise InputError(f"{path} holds supervisions. Put the manifest of recordings beside it.")
    rows = (row for manifest in manifests for row in json_entries(manifest, source))
    pairs = ((str(r.cells.get("id")), json.dumps(r.cells)) for r in rows if isinstance(r, Entry))
    used, split = IdSet(), _split(source, path)
    with closing(Lookup(source.name(manifests[0]), pairs)) as recordings:
        for row in json_entries(path, source):
            if isinstance(row, Rejection):
                yield row
                continue
            used.add(name := str(row.cells.get("recording_id")))
            try:
                if (recording := recordings.get(name)) is None:
                    raise RejectedError("missing_audio", f"No readable recording is {name!r}.")
                yield _item(row.cells, _Context(source, row, split, files, json.loads(recording)))
            except RejectedError as error:
                yield error.at(str(row.cells.get("id", "")), row.where)
        if len(manifests) == 1:
            source.notes["audio_without_transcript"] += sum(id not in used for id in recordings)


def _cut(context: _Context) -> Iterator[Item]:
    cut, id, where = context.cut, str(context.cut.get("id", "")), context.row.where
    if reason := _UNSUPPORTED_CUTS.get(str(cut.get("type"))):
        message = f"A {cut['type']} has no audio file. Write one with Lhotse's save_audios."
        yield Rejection(id, reason, where, message)
    elif not context.recording:
        yield Rejection(id, "no_recording", where, "The cut has no recording, so no audio.")
    else:
        whole = {"id": id, "start": 0, "duration": cut.get("duration")}
        listed = cut.get("supervisions")
        for supervision in listed if isinstance(listed, list) and listed else [whole]:
            yield _item(supervision, context)


def _item(supervision: Any, context: _Context) -> Item:
    """For audio without a supervision, callers make one up. It lacks `recording_id` and text."""
    id, row = "", context.row
    try:
        id = label(supervision["id"], "id")
        audio, channels = _audio(supervision.get("channel", row.cells.get("channel")), context)
        start, end = _times(supervision, context)
        values = _values_of(supervision, context.cut, context.attached)
        utterance = Utterance(
            id,
            text=label(values.text, "text"),
            speaker=label(supervision.get("speaker"), "speaker"),
            language=label(supervision.get("language"), "language"),
            split=context.split,
            audio=audio,
            start=start,
            end=end,
            channels=channels,
            fields=values.fields,
            notes=tuple(f"unstored_{name}" for name in sorted(values.unstored)),
            where=row.where,
        )
    except RejectedError as error:
        return error.at(id, row.where)
    except _MALFORMED as error:
        return Rejection(id, "bad_row", row.where, f"It is not as Lhotse writes it: {error!r}.")
    return transcribed(utterance, context.source) if "recording_id" in supervision else utterance


def _times(supervision: Any, context: _Context) -> tuple[float, float | None]:
    """The supervision's start and end in its recording.

    Lhotse keeps a supervision whole when it cuts through it. The text then describes audio outside
    the cut, which a Shar or a file from save_audios no longer has.
    """
    start = float(context.cut.get("start", 0)) + float(supervision.get("start", 0))
    end = start + float(supervision["duration"]) if "duration" in supervision else None
    if "recording_id" in supervision and end is not None:
        length = (context.cut if context.attached.audio else context.recording).get("duration", end)
        if max(-start, end - length) > _ROUNDING_SECONDS:
            raise RejectedError(
                "supervision_outside_audio",
                f"Its text is spoken from {start:g} to {end:g} s, but its audio runs from 0 to "
                f"{length:g} s. Convert the cuts that refer to the whole recording, or export "
                "them after Lhotse's trim_to_supervisions.",
            )
        start = max(start, 0.0)
    return round(start, 9), end


def _audio(channel: Any, context: _Context) -> tuple[Encoded | Tracks, tuple[int, ...] | None]:
    """The audio that holds a channel, or a list of them, and their positions in it."""
    recording = context.recording
    # Resampling changes no times, so it is left out and the file is read at its own rate.
    if effects := {t["name"] for t in recording.get("transforms") or ()} - {"Resample"}:
        raise RejectedError(
            "audio_transform",
            f"Its audio is changed by {', '.join(sorted(effects))} when Lhotse loads it. "
            "Write it out with Lhotse's save_audios.",
        )
    wanted = None if channel is None else channel if isinstance(channel, list) else [channel]
    parts = []
    for part in recording["sources"]:
        used = tuple(n for n, c in enumerate(part["channels"]) if wanted is None or c in wanted)
        if used:
            parts.append((_encoded(part["type"], part["source"], context), used))
    if not parts or sum(len(used) for _, used in parts) < len(wanted or ()):
        raise RejectedError("missing_channel", f"The recording lacks a channel of {wanted}.")
    return parts[0] if len(parts) == 1 else (Tracks(tuple(parts)), None)


def _encoded(kind: str, written: str, context: _Context) -> Encoded:
    if kind in ("file", "url"):
        return context.files.file(written)
    if kind == "command":
        return context.files.command(written)
    if kind == "shar" and context.attached.audio:
        return context.attached.audio
    if kind == "shar":
        raise RejectedError("missing_audio", "It is not in the recording*.tar beside the cuts.")
    raise RejectedError("unsupported_audio", f"Its audio is a source of the type {kind!r}.")


@dataclass
class _Values:
    """What is kept of one supervision.

    Attributes:
        fields: What to store beside the text.
        unstored: The names of what cannot be stored, such as features in Lhotse's own files.
    """

    text: Any
    fields: dict[str, Any] = field(default_factory=dict)
    unstored: set[str] = field(default_factory=set)

    def add(self, key: str, value: Any, owner: str) -> None:
        """Adds a field. If another value has its name, `owner` goes in front, as in `cut_snr`."""
        name = field_name(column_key(key)) or owner
        if _describes_data(value):
            self.unstored.add(name)
        elif value is not None:
            while name in self.fields and self.fields[name] != value:
                name = f"{owner}_{name}"
            self.fields[name] = value


def _values_of(supervision: Any, cut: dict[str, Any], attached: _Attached) -> _Values:
    """The supervision's `normalized_text` is the text if it has one, with `text` as `raw_text`."""
    custom = dict(supervision.get("custom") or {})
    values = _Values(supervision.get("text"), unstored=set(attached.binary_fields))
    for key in custom:
        if column_key(key) == "normalized_text" and custom[key]:
            values.add("text", values.text, "supervision")
            values.text = custom.pop(key)
            break
    values.add("gender", supervision.get("gender") or None, "supervision")
    for key, value in custom.items():
        values.add(key, value, "custom")
    # As in Lhotse, a Shar's file for a field replaces the cut's own value.
    for key, value in (cut.get("custom") or {}).items():
        if column_key(key) not in attached.values:
            values.add(key, value, "cut")
    for key, value in attached.values.items():
        values.add(key, value, "cut")
    if cut.get("features"):
        values.unstored.add("features")
    if supervision.get("alignment"):
        values.unstored.add("alignment")
    return values


def _describes_data(value: Any) -> bool:
    return isinstance(value, dict) and any(keys <= value.keys() for keys in _DESCRIPTIONS)


class _Shard:
    """The files of one manifest of cuts. For a manifest that is not Shar's, there are none.

    Args:
        fields: What `_field_names` gives for its folder.
    """

    def __init__(self, source: Source, cuts: Path, fields: list[str]) -> None:
        self.bad_lines: list[Rejection] = []
        self._tars: dict[str, dict[str, list[Span]]] = {}
        self._values: list[dict[str, list[dict[str, Any]]]] = []
        if not (named := _CUTS_NAME.fullmatch(cuts.name)):
            return
        for name in dict.fromkeys(["recording", *fields]):
            self._tars[name] = _data_by_cut(cuts.with_name(f"{name}{named[1]}.tar"))
            for suffix in (".jsonl.gz", ".jsonl"):
                path = cuts.with_name(name + named[1] + suffix)
                if path.is_file() and any("cut_id" in c for c in first_objects(path, source)):
                    self._values.append(self._values_by_cut(path, source))

    def take(self, cut_id: str) -> _Attached:
        """What belongs to the next cut with this id. Call it in order, since ids may repeat."""
        key = tars.member_name(cut_id)
        data = {name: spans[key].pop(0) for name, spans in self._tars.items() if spans.get(key)}
        rows = [by_cut[cut_id].pop(0) for by_cut in self._values if by_cut.get(cut_id)]
        audio = data.pop("recording", None)
        values = {name: value for row in rows for name, value in row.items()}
        return _Attached(audio, values, tuple(map(column_key, data)))

    def _values_by_cut(self, path: Path, source: Source) -> dict[str, list[dict[str, Any]]]:
        by_cut: dict[str, list[dict[str, Any]]] = {}
        for row in json_entries(path, source):
            if isinstance(row, Rejection):
                self.bad_lines.append(row)
            else:
                by_cut.setdefault(str(row.cells.pop("cut_id", "")), []).append(row.cells)
        return by_cut


def _field_names(source: Source, folder: Path) -> list[str]:
    """The fields that a folder may have files for."""
    files = source.listing(folder).files
    names = {stem(file) for file in files if file.name.endswith((".tar", ".jsonl", ".jsonl.gz"))}
    return sorted(names - {"cuts"})


def _audio_tar(cuts: Path) -> Path | None:
    """The tar of recordings beside a manifest of cuts, if there is one."""
    named = _CUTS_NAME.fullmatch(cuts.name)
    tar = cuts.with_name(f"recording{named[1]}.tar") if named else None
    return tar if tar and tar.is_file() else None


def _data_by_cut(tar: Path) -> dict[str, list[Span]]:
    by_cut: dict[str, list[Span]] = {}
    for span in tars.spans(tar):
        cut_id, _, extension = span.name.rpartition(".")
        if extension not in _NOT_DATA:
            by_cut.setdefault(cut_id, []).append(span)
    return by_cut


LHOTSE = Reader(
    "Lhotse manifests: supervisions with their recordings, cuts, or Shar. One record "
    "a supervision.",
    find,
    read,
    CommandOptions,
)
