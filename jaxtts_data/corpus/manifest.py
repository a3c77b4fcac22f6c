"""manifest.json: the one file whose presence makes a folder a corpus.

It describes the newest version whole, and each earlier one by how it differs from the next.
"""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.storage.disk import Disk
from jaxtts_data.storage.location import Claim, Content, Location, Measure

FORMAT = "jaxtts_data corpus"
VERSION = 3

MANIFEST = "manifest.json"
INDEX = "index.parquet"
REJECTED = "rejected.jsonl"
SHARDS = "shards"
UNFINISHED = "unfinished"

RESTORE = "Copy the corpus again, or convert it again with --overwrite."
REMAKE_TABLE = "If its shard is sound, `jaxtts-data upgrade CORPUS` makes a table again."


class ReplacedError(CorpusError):
    """The version of a corpus that was asked for was pruned or overwritten."""


@dataclass(frozen=True)
class File:
    """A file of the corpus. `path` is relative to its folder; `records` counts what it holds.

    A shard has a `table` of its arrays, unless it was written in format 1 and never upgraded.
    """

    path: str
    bytes: int
    checksum: str
    records: int
    table: "File | None" = None

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "File":
        checksum = values.get("xxh128") or values["sha256"]
        table = File.from_json(values["table"]) if "table" in values else None
        return File(values["path"], values["bytes"], checksum, values["records"], table)

    def to_json(self) -> dict[str, Any]:
        kind = "sha256" if len(self.checksum) == 64 else "xxh128"
        values = {"path": self.path, "bytes": self.bytes, kind: self.checksum}
        table = {"table": self.table.to_json()} if self.table else {}
        return {**values, "records": self.records, **table}

    @staticmethod
    def move_in(claim: Claim, name: str, records: int) -> "File":
        """Moves a file from the scratch folder to `shards/`, with its hash in front of its name."""
        size, checksum = Disk(claim.scratch / name).measure()
        file = File(f"{SHARDS}/{checksum[:12]}-{name}", size, checksum, records)
        (claim.folder / file.path).move_in(claim.scratch / name)
        return file

    def is_in(self, folder: Location) -> bool:
        there = (folder / self.path).still_holds(Measure(self.bytes, self.checksum))
        return there and (self.table is None or self.table.is_in(folder))

    def read(self, folder: Location) -> Content:
        """The whole file, checked."""
        place = folder / self.path
        try:
            return place.read_checked(self.checksum)
        except FileNotFoundError:
            raise DamageError(f"{place} is missing. {RESTORE}") from None
        except OSError as error:
            raise CorpusError(f"{place} cannot be read: {error}") from error
        except DamageError as error:
            raise DamageError(f"{place} was changed or damaged: {error}. {RESTORE}") from None


@dataclass(frozen=True)
class Change:
    """How one version came about, and once it is no longer the newest, how to get it back.

    Attributes:
        changed: How many records it added, changed or took away.
        time: In seconds since 1970. A conversion stores none, so that its bytes never vary.
        manifest: As JSON values, those entries of its manifest that differ from the next version's.
        index: The cells in which its index does: see `differences`.
    """

    version: int
    command: str
    changed: int
    time: int | None = None
    manifest: dict[str, Any] = field(default_factory=dict)
    index: File | None = None

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Change":
        return Change(**{**values, "index": _file(values.get("index"))})

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, {})}

    @property
    def files(self) -> list[File]:
        """What this version needs in `shards/` beyond what the next one does."""
        lists = [self.manifest.get("shards", [0]), *self.manifest.get("attached", {}).values()]
        shards = _files(shard for _, *own in lists for shard in own)
        others = map(_file, (self.manifest.get("rejected"), self.manifest.get("shared")))
        return list(filter(None, [self.index, *with_tables(shards), *others]))


@dataclass(frozen=True)
class Manifest:
    """What one version of a corpus holds.

    Attributes:
        fingerprint: A hash of the records' contents, in order.
        shards: The records, in order.
        arrays: Each array's name, and a dtype that holds all of its values.
        attached: For each array that was added later, the shards that hold it.
        shared: A safetensors file of arrays that belong to the corpus and not to one record.
        metadata: JSON values that belong to the corpus, such as a phone vocabulary.
        computed: For each array or field that an extractor made, JSON values that say how.
        names, name_counts: For "speaker" and "language", which name has which id: see `names`.
        history: The versions that are kept, from the oldest up to this one.
    """

    fingerprint: str
    index: File
    rejected: File
    shards: list[File]
    arrays: dict[str, str]
    attached: dict[str, list[File]]
    shared: File | None
    metadata: dict[str, Any]
    computed: dict[str, Any] = field(default_factory=dict)
    names: dict[str, File] = field(default_factory=dict)
    name_counts: dict[str, int] = field(default_factory=dict)
    history: list[Change] = field(default_factory=list)

    @property
    def version(self) -> int:
        return self.history[-1].version

    @property
    def all_shards(self) -> list[File]:
        return [*self.shards, *(shard for shards in self.attached.values() for shard in shards)]

    @property
    def files(self) -> list[File]:
        """Those of this version. An earlier version's `index` and `names` are no longer stored."""
        return [*self.small_files, *with_tables(self.all_shards)]

    @property
    def small_files(self) -> list[File]:
        return list(filter(None, [self.index, self.rejected, self.shared, *self.names.values()]))

    @property
    def files_of_all_versions(self) -> list[File]:
        earlier = (file for change in self.history for file in change.files)
        return list({file.path: file for file in (*self.files, *earlier)}.values())

    def versions(self) -> Iterator["Manifest"]:
        """This manifest, and then that of each earlier version."""
        manifest = self
        yield manifest
        for number in reversed(range(len(self.history) - 1)):
            entries = dict(self.history[number].manifest)
            shards = _joined(manifest.shards, entries.pop("shards", [len(manifest.shards)]))
            attached = manifest.attached
            if (lists := entries.pop("attached", None)) is not None:
                attached = {n: _joined(attached.get(n, []), own) for n, own in lists.items()}
            entries = _parsed(entries) | {"history": self.history[: number + 1]}
            manifest = dataclasses.replace(manifest, **entries, shards=shards, attached=attached)
            yield manifest

    def at(self, version: int, folder: Location) -> "Manifest":
        """The manifest of one of the versions. `folder` is for the error."""
        first, last = self.history[0].version, self.version
        if first <= version <= last:
            return next(manifest for manifest in self.versions() if manifest.version == version)
        kept = f"It has only version {last}" if first == last else f"It has {first} to {last}"
        if version > last:
            raise CorpusError(f"{folder} has no version {version}. {kept}.")
        raise ReplacedError(
            f"{folder} no longer has version {version}, which was pruned or overwritten. {kept}. "
            "Open one that is there, or a copy of the corpus from before."
        )

    def difference_from(self, later: "Manifest") -> dict[str, Any]:
        """`Change.manifest`. A list of shards starts with how many of the later list come first."""
        entries = {n: v for n, v in vars(self).items() if n != "history" and v != vars(later)[n]}
        if "shards" in entries:
            entries["shards"] = _shortened(self.shards, later.shards)
        if "attached" in entries:
            lists = self.attached.items()
            entries["attached"] = {n: _shortened(s, later.attached.get(n, [])) for n, s in lists}
        return _as_json(entries)

    def with_fixed_names(self) -> "Manifest":
        """This manifest, naming `index.parquet` and `rejected.jsonl`: see `commit.switch`."""
        return dataclasses.replace(
            self,
            index=dataclasses.replace(self.index, path=INDEX),
            rejected=dataclasses.replace(self.rejected, path=REJECTED),
        )

    def encode(self) -> bytes:
        content = _as_json({"format": FORMAT, "version": VERSION, **vars(self)})
        content["checksum"] = digest(content)
        return (json.dumps(content, indent=1) + "\n").encode()

    @staticmethod
    def read(folder: Location) -> "Manifest":
        path = folder / MANIFEST
        try:
            data = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise CorpusError(_why_no_manifest(folder)) from None
        except OSError as error:
            raise CorpusError(f"{path} cannot be read: {error.strerror}.") from error
        try:
            content = json.loads(data)
        except ValueError as error:
            raise DamageError(f"{path} is not valid JSON ({error}). {RESTORE}") from error
        if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
            raise CorpusError(f"{path} is not the manifest of a corpus. {_convert_hint(folder)}")
        version, checksum = content.pop("version", None), content.pop("checksum", None)
        if isinstance(version, int) and version > VERSION:
            raise CorpusError(
                f"{path} says corpus format {version}, but this release of jaxtts_data reads "
                f"formats up to {VERSION}. Upgrade jaxtts_data."
            )
        if checksum != digest({"format": FORMAT, "version": version, **content}):
            raise DamageError(f"{path} was changed or damaged: its checksum is wrong. {RESTORE}")
        # Formats 1 and 2 have one version. Format 1 also lists what its index says of names.
        content.setdefault("history", [vars(Change(1, "", content["index"]["records"]))])
        return Manifest(**_parsed(content))


def _parsed(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Entries of manifest.json as the fields of a `Manifest`."""
    parsers: dict[str, Callable[[Any], Any]] = {
        **{field.name: lambda value: value for field in dataclasses.fields(Manifest)},
        **dict.fromkeys(("index", "rejected", "shared"), _file),
        "shards": _files,
        "attached": lambda lists: {name: _files(shards) for name, shards in lists.items()},
        "names": lambda files: {label: _file(file) for label, file in files.items()},
        "history": lambda changes: list(map(Change.from_json, changes)),
    }
    return {name: parsers[name](value) for name, value in entries.items() if name in parsers}


def _as_json(entries: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(entries, default=lambda value: value.to_json())))


def _file(values: Mapping[str, Any] | None) -> File | None:
    return File.from_json(values) if values else None


def _files(values: Iterable[Mapping[str, Any]]) -> list[File]:
    return list(map(File.from_json, values))


def with_tables(shards: list[File]) -> list[File]:
    return [*shards, *(shard.table for shard in shards if shard.table)]


def _shortened(shards: list[File], later: list[File]) -> list[int | File]:
    pairs = zip(shards, later, strict=False)
    common = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return [common, *shards[common:]]


def _joined(later: list[File], shortened: list[Any]) -> list[File]:
    return later[: shortened[0]] + _files(shortened[1:])


def readable_manifest(folder: Location) -> Manifest | None:
    try:
        return Manifest.read(folder)
    except CorpusError:
        return None


def is_ours(name: str) -> bool:
    """Whether a writer could have given this name to a file in `shards/`. Others are left alone."""
    return bool(
        re.fullmatch(
            r"[^/]*-[0-9a-f]{12}\.(arrayrecord|table)|[0-9a-f]{12}-[^/]*|\.[^/]*\.tmp", name
        )
    )


def why_missing(folder: Location, shard: File) -> CorpusError:
    """The error for a shard that is not there. It is damage only if the manifest still names it."""
    try:
        named = json.dumps(shard.path).encode() in (folder / MANIFEST).read_bytes()
    except OSError:
        return CorpusError("the corpus is no longer there")
    if named:
        return DamageError("the file is missing")
    return ReplacedError("this version was pruned, or the corpus was replaced")


def _why_no_manifest(folder: Location) -> str:
    if not folder.exists():
        return (
            f"{folder} does not exist. Check the path, or make a corpus there with: "
            f"jaxtts-data convert SRC {folder}"
        )
    if (folder.parent / MANIFEST).exists():
        return f"{folder} is inside a corpus. Pass the corpus's folder, {folder.parent}."
    if (folder / UNFINISHED).exists():
        return (
            f"{folder} is unfinished: its conversion was interrupted, or is still running. "
            "Wait for it, or run the same `jaxtts-data convert` command again."
        )
    if (folder / SHARDS).exists():
        return f"{folder} is unfinished: it has shards but no {MANIFEST}. {RESTORE}"
    return f"{folder} is not a corpus: it has no {MANIFEST}. {_convert_hint(folder)}"


def _convert_hint(folder: Location) -> str:
    if not isinstance(folder.for_users(), Path):
        return "Name the folder that holds one."
    return f"If this is raw data, convert it first: jaxtts-data convert {folder} DST"
