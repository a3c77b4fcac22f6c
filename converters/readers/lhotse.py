"""Lhotse manifests: supervisions with their recordings, cuts, or Shar. One record a supervision."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from jaxtts_data.errors import InputError

from ..idset import IdSet
from ..intake import jsons, tars
from ..intake.cells import label
from ..intake.keyed import Lookup
from ..intake.names import column_key, field_name, language_code
from ..intake.paths import without_suffix
from ..intake.recordings import CommandOptions, Recordings
from ..intake.tables import Row
from ..source import MANIFEST, Match, Source, split_of
from ..utterance import (
    Encoded,
    Item,
    RejectedError,
    Rejection,
    Span,
    Tracks,
    Utterance,
    transcribed,
)

Options = CommandOptions
_SUFFIXES = tuple(suffix + gz for suffix in jsons.SUFFIXES for gz in ("", ".gz"))
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_UNSUPPORTED_CUTS = {"MixedCut": "mixed_cut", "PaddingCut": "padding_cut"}


def find(source: Source, options: Options) -> Match | None:
    kinds = _manifests(source, source.files)
    for kind in ("supervisions", "cuts", "recordings"):
        if paths := kinds.get(kind):
            read = (*paths, *kinds.get("recordings", ())) if kind == "supervisions" else paths
            others = tuple(path for group in kinds.values() for path in group if path not in read)
            splits = {_split(path) or _shar_number(path) for path in paths}
            undecided = len(paths) > 1 and (len(splits) < len(paths) or "" in splits)
            return Match(tuple(paths if undecided else read), MANIFEST + 1, others, undecided)
    return None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    kinds = _manifests(source, inputs)
    files = Recordings(source, options, source.folder)
    if "supervisions" in kinds:
        every = _manifests(source, source.listing(source.folder)[0]).get("recordings", [])
        for path in kinds["supervisions"]:
            twin = path.with_name(path.name.replace("supervisions", "recordings"))
            yield from _supervisions(source, path, [twin] if twin in every else every, files)
        return
    for path in inputs:
        shar = functools.cache(functools.partial(_shar_members, path))
        for row in jsons.json_rows(path, source):
            if isinstance(row, Rejection):
                yield row
            elif "sources" in row.cells:
                yield _item(row, {"id": row.cells.get("id")}, row.cells, 0, files)
            else:
                yield from _cut(row, files, shar().get(str(row.cells.get("id"))))


def _manifests(source: Source, files: Sequence[Path]) -> dict[str, list[Path]]:
    kinds: dict[str, list[Path]] = {}
    named = [f for f in files if f == source.path or f.name.lower().endswith(_SUFFIXES)]
    for place, path in enumerate(named):
        if place == 200 and not kinds:
            break
        keys = {key for cells in jsons.first_objects(path, source)[:3] for key in cells}
        if keys >= {"id", "sources", "sampling_rate"}:
            kinds.setdefault("recordings", []).append(path)
        elif keys >= {"id", "recording_id", "start", "duration"}:
            kinds.setdefault("supervisions", []).append(path)
        elif keys >= {"id", "type"} and keys & {"supervisions", "tracks", "sampling_rate"}:
            kinds.setdefault("cuts", []).append(path)
    return kinds


def _supervisions(
    source: Source, path: Path, manifests: list[Path], files: Recordings
) -> Iterator[Item]:
    if not manifests:
        raise InputError(f"{path} holds supervisions. Put the manifest of recordings beside it.")
    rows = (row for manifest in manifests for row in jsons.json_rows(manifest, source))
    pairs = ((str(r.cells.get("id")), json.dumps(r.cells)) for r in rows if isinstance(r, Row))
    used = IdSet()
    with closing(Lookup(source.name(manifests[0]), pairs)) as recordings:
        for row in jsons.json_rows(path, source):
            if isinstance(row, Rejection):
                yield row
                continue
            used.add(name := str(row.cells.get("recording_id")))
            try:
                if (recording := recordings.get(name)) is None:
                    raise RejectedError("missing_audio", f"No readable recording is {name!r}.")
                yield _item(row, row.cells, json.loads(recording), 0, files)
            except RejectedError as error:
                yield error.at(str(row.cells.get("id", "")), row.where)
        if len(manifests) == 1:
            source.notes["audio_without_transcript"] += sum(id not in used for id in recordings)


def _cut(row: Row, files: Recordings, shar: Span | None) -> Iterator[Item]:
    cut, id = row.cells, str(row.cells.get("id", ""))
    if reason := _UNSUPPORTED_CUTS.get(str(cut.get("type"))):
        message = f"A {cut['type']} has no audio file. Write one with Lhotse's save_audios."
        yield Rejection(id, reason, row.where, message)
    elif not cut.get("recording"):
        yield Rejection(id, "no_recording", row.where, "The cut has no recording, so no audio.")
    else:
        whole = {"id": id, "start": 0, "duration": cut.get("duration")}
        listed = cut.get("supervisions")
        for supervision in listed if isinstance(listed, list) and listed else [whole]:
            yield _item(row, supervision, cut["recording"], cut.get("start", 0), files, shar)


def _item(
    row: Row, supervision: Any, recording: Any, offset: Any, files: Recordings, shar: Any = None
) -> Item:
    """`supervision` is only an id and times where the row has none, and then needs no text."""
    id = ""
    try:
        id = label(supervision["id"], "id")
        channel = supervision.get("channel", row.cells.get("channel"))
        audio, channels = _audio(recording, channel, files, shar)
        start = float(offset) + float(supervision.get("start", 0))
        custom = {column_key(k): v for k, v in (supervision.get("custom") or {}).items()}
        text = supervision.get("text")
        if custom.get("normalized_text"):
            text, custom["text"] = custom.pop("normalized_text"), text
        custom["gender"] = supervision.get("gender") or custom.get("gender")
        utterance = Utterance(
            id,
            text=label(text, "text"),
            speaker=label(supervision.get("speaker"), "speaker"),
            language=language_code(label(supervision.get("language"), "language")),
            split=_split(row.file),
            audio=audio,
            start=round(start, 9),
            end=start + float(supervision["duration"]) if "duration" in supervision else None,
            channels=channels,
            fields={field_name(k): v for k, v in custom.items() if k and v is not None},
            where=row.where,
        )
    except RejectedError as error:
        return error.at(id, row.where)
    except _MALFORMED as error:
        return Rejection(id, "bad_row", row.where, f"It is not as Lhotse writes it: {error!r}.")
    return transcribed(utterance) if "recording_id" in supervision else utterance


def _audio(
    recording: Any, channel: Any, files: Recordings, shar: Span | None
) -> tuple[Encoded | Tracks, tuple[int, ...] | None]:
    # Resampling keeps the times, and the file's own rate is the better one to start from.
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
            parts.append((_encoded(part["type"], part["source"], files, shar), used))
    if not parts or sum(len(used) for _, used in parts) < len(wanted or ()):
        raise RejectedError("missing_channel", f"The recording lacks a channel of {wanted}.")
    return parts[0] if len(parts) == 1 else (Tracks(tuple(parts)), None)


def _encoded(kind: str, written: str, files: Recordings, shar: Span | None) -> Encoded:
    if kind in ("file", "url"):
        return files.file(written)
    if kind == "command":
        return files.command(written)
    if kind == "shar" and shar:
        return shar
    if kind == "shar":
        raise RejectedError("missing_audio", "It is not in the recording.*.tar beside the cuts.")
    raise RejectedError("unsupported_audio", f"Its audio is a source of the type {kind!r}.")


def _shar_members(cuts: Path) -> dict[str, Span]:
    spans = tars.spans(cuts.with_name(f"recording.{_shar_number(cuts)}.tar"))
    return {without_suffix(name): span for name, span in spans.items()}


def _shar_number(path: Path) -> str:
    found = re.match(r"cuts\.(\d+)\.", path.name)
    return found[1] if found else ""


@functools.lru_cache(256)
def _split(path: Path) -> str:
    """Lhotse's recipes write `<corpus>_supervisions_<split>.jsonl.gz`."""
    found = re.search(r"(?:supervisions|recordings|cuts)_([^.]+)\.jsonl", path.name)
    return found[1] if found and found[1] != "all" else split_of(path)
