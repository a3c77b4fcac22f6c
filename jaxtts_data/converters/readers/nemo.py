"""NeMo manifests: JSON Lines with `audio_filepath`, `text` and maybe `offset`; also tarred.

NeMo's tar script writes `audio_<n>.tar` files, a manifest of all their clips, and one manifest for
each tar in `sharded_manifests/`. If it groups the clips by length, it writes all that once for each
group, in `bucket1/`, `bucket2/` and so on.
"""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from jaxtts_data.converters import tars
from jaxtts_data.converters.folders import without_suffix
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests.columns import Columns, Entry
from jaxtts_data.converters.manifests.entry_reader import EntryReader, name_of
from jaxtts_data.converters.manifests.json_and_arrow import (
    JSON_SUFFIXES,
    first_objects,
    json_entries,
)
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
from jaxtts_data.converters.utterance import Extras, Item, RejectedError, Rejection, Span

_TAR = re.compile(r"audio_(\d+)\.tar")
_WHOLE_MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_(\d+))?\.jsonl?(?:\.gz)?")
_SHARD_MANIFEST = re.compile(r"manifest_(\d+)\.jsonl?(?:\.gz)?")
_SHARD_MANIFESTS_FOLDER = "sharded_manifests"


def find(source: Source, options: Columns) -> Match | None:
    match = _find_manifests(source)
    if match is None or match.undecided:
        return match
    # The tars are inputs too. Otherwise the summary would name them as files that were not read.
    folders = {path.parent for path in match.inputs if source.path.is_dir()}
    folders |= {folder.parent for folder in folders if folder.name == _SHARD_MANIFESTS_FOLDER}
    files = [file for folder in sorted(folders) for file in source.listing(folder).files]
    read = [file for file in files or source.files if _TAR.fullmatch(file.name)]
    return dataclasses.replace(match, inputs=(*match.inputs, *read))


def read(source: Source, options: Columns, inputs: Sequence[Path]) -> Iterable[Item]:
    return EntryReader(
        source,
        _Manifests(source, [path for path in inputs if not _TAR.fullmatch(path.name)]).rows,
        options.unless_named(audio="audio_filepath"),
        bases=[Path.cwd()],
        split=functools.partial(split_in_path, source),
    )


def _find_manifests(source: Source) -> Match | None:
    def fits(path: Path) -> bool:
        return any("audio_filepath" in cells for cells in first_objects(path, source))

    tarred = _tarred_manifests(source, source.folder)
    if _TAR.fullmatch(source.path.name):
        return Match(tarred, MANIFEST) if tarred else None
    match = source.manifests(JSON_SUFFIXES, fits, MANIFEST)
    if not source.path.is_dir():
        return match
    loose = match.inputs if match else ()
    if tarred and all(_is_from_tar_script(path) for path in loose):
        older = tuple(path for path in loose if _WHOLE_MANIFEST.fullmatch(path.name))
        return Match(tarred, MANIFEST, tuple(path for path in older if path not in tarred))
    return match or _find_below(source)


def _find_below(source: Source) -> Match | None:
    """Tarred sets in the folders of SRC, such as `bucket1/` or `train/bucket1/`."""
    with_tars = sorted({path.parent for path in files_below(source, _TAR, 2)})
    folders = [folder for folder in with_tars if _tarred_manifests(source, folder)]
    sets = {f.parent if re.fullmatch(r"bucket\d+", f.name) else f for f in folders}
    splits = [split_in_path(source, folder) for folder in sets]
    manifests = tuple(path for folder in folders for path in _tarred_manifests(source, folder))
    return Match(manifests, GENERIC, undecided=are_alternatives(splits)) if folders else None


def _tarred_manifests(source: Source, folder: Path) -> tuple[Path, ...]:
    """The manifests that together list each clip of a tarred set once."""
    # When a set is extended, the manifest with the next version repeats all the earlier lines.
    if versions := _by_number(source, folder, _WHOLE_MANIFEST):
        return versions[-1:]
    named = [
        f for f in (folder, *source.listing(folder).folders) if f.name == _SHARD_MANIFESTS_FOLDER
    ]
    return _by_number(source, named[0], _SHARD_MANIFEST) if named else ()


def _by_number(source: Source, folder: Path, pattern: re.Pattern[str]) -> tuple[Path, ...]:
    matches = ((pattern.fullmatch(path.name), path) for path in source.listing(folder).files)
    return tuple(path for _, path in sorted((int(m[1] or 0), path) for m, path in matches if m))


def _is_from_tar_script(path: Path) -> bool:
    return bool(_WHOLE_MANIFEST.fullmatch(path.name) or _SHARD_MANIFEST.fullmatch(path.name))


class _Manifests:
    """The lines of manifests. A line with a `shard_id` gets its audio from that tar."""

    def __init__(self, source: Source, paths: Sequence[Path]) -> None:
        self._source, self._paths = source, paths
        self._members = functools.lru_cache(8)(self._read_members)
        self._tar_folder = functools.lru_cache(8)(self._find_tar_folder)
        self._member_counts: dict[Path, int] = {}

    def rows(self) -> Iterator[Entry | Rejection]:
        listed, listed_count = IdSet(), 0
        for row in self._json_entries(self._source):
            if isinstance(row, Rejection):
                yield row
                continue
            id = name_of(row.cells.get("audio_filepath"))
            try:
                if span := self._attach_audio(row):
                    listed_count += listed.add(f"{span.path}:{span.offset}")
                if mark := row.cells.get("skipme"):
                    message = f"Its _skipme is {str(mark)[:80]!r}, so NeMo leaves it out too."
                    raise RejectedError("marked_skipme", message)
                yield row
            except RejectedError as error:
                yield error.at(id, row.where)
        unlisted = sum(self._member_counts.values()) - listed_count
        self._source.notes["audio_without_transcript"] += unlisted

    def _json_entries(self, source: Source) -> Iterator[Entry | Rejection]:
        """If SRC is one tar, the lines for the other tars are left out."""
        only = _TAR.fullmatch(source.path.name)
        for path in self._paths:
            for row in json_entries(path, source):
                if not (only and isinstance(row, Entry)) or row.cells.get("shard_id") == int(
                    only[1]
                ):
                    yield row

    def _attach_audio(self, row: Entry) -> Span | None:
        """Replaces the line's audio path with its tar member, and returns that, if it has one."""
        cells = row.cells
        if not isinstance(cells.get("shard_id"), int):
            return None
        folder = self._tar_folder(row.file)
        if folder is None:
            if "abs_audio_filepath" in cells:  # The script ran with --only_manifests.
                cells["audio_filepath"] = cells.pop("abs_audio_filepath")
                if "source_audio_offset" in cells:
                    cells["offset"] = cells.pop("source_audio_offset")
            return None
        name = str(cells.get("audio_filepath")).replace("/", "_")
        span = self._member(folder / f"audio_{cells['shard_id']}.tar", name)
        if cells.get("offset") is None and _key(span.name) in self._segmented:
            cells["offset"] = 0  # A recording's first segment may leave out its offset.
        id = without_suffix(name) if _key(name) == _key(span.name) else _stem(span.name)
        cells["audio_filepath"] = {"bytes": span, "id": id.lstrip("_"), "uncut": True}
        return span

    def _member(self, tar: Path, name: str) -> Span:
        """The member that a manifest means by `name`.

        The script stores a recording once, as x.wav, and lists its later segments as x-sub1.wav,
        x-sub2.wav and so on. With --force_codec it may store x.flac and still list x.wav.
        """
        members = self._members(tar)
        found = members.get(_key(name)) or members.get(_recording_key(name), [])
        same_suffix = [span for span in found if Path(span.name).suffix == Path(name).suffix]
        found = [span for span in found if span.name == name] or same_suffix or found
        if len(found) > 1:
            message = f"{len(found)} members of {tar.name} could be {name}. Rename and tar again."
            raise RejectedError("ambiguous_audio", message)
        if not found:
            problem = f"has no member {name}, or is damaged before it"
            problem = problem if tar.exists() else "does not exist"
            raise RejectedError("missing_audio", f"{self._source.name(tar)} {problem}.")
        return found[0]

    def _read_members(self, tar: Path) -> dict[str, list[Span]]:
        members: dict[str, list[Span]] = {}
        for span in tars.spans(tar):
            members.setdefault(_key(span.name), []).append(span)
        self._member_counts[tar] = sum(map(len, members.values()))
        return members

    def _find_tar_folder(self, manifest: Path) -> Path | None:
        own = manifest.parent
        folders = [own, own.parent] if own.name == _SHARD_MANIFESTS_FOLDER else [own]
        if root := self._source.intake.audio_root:
            below = [f for f in folders if f.is_relative_to(self._source.folder)]
            folders = [*(root / f.relative_to(self._source.folder) for f in below), root]
        return next(filter(self._holds_tars, folders), None)

    def _holds_tars(self, folder: Path) -> bool:
        files = self._source.listing(folder).files if folder.is_dir() else []
        return any(file.match("audio_[0-9]*.tar") for file in files)

    @functools.cached_property
    def _segmented(self) -> IdSet:
        """The recordings with a segment that starts after 0. This reads the manifests again."""
        keys = IdSet()
        uncounted = dataclasses.replace(self._source, extras=Extras())
        for path in self._paths:
            for row in json_entries(path, uncounted):
                if isinstance(row, Entry) and row.cells.get("offset"):
                    keys.add(_recording_key(str(row.cells.get("audio_filepath"))))
        return keys


def _stem(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def _key(name: str) -> str:
    """A name as the script flattens it, less its extension: "/a/b.c.wav" gives "_a_b_c"."""
    return re.sub(r"[/.]", "_", _stem(name))


def _recording_key(name: str) -> str:
    return re.sub(r"-sub\d+$", "", _key(name))


NEMO = Reader(
    "NeMo manifests: JSON Lines with `audio_filepath`, `text` and maybe `offset`; also tarred.",
    find,
    read,
    Columns,
)
