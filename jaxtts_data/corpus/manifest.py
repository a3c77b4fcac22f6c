"""manifest.json: the one file whose presence makes a folder a corpus."""

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.storage.location import Content, Location, Measure

FORMAT = "jaxtts_data corpus"
VERSION = 2

MANIFEST = "manifest.json"
INDEX = "index.parquet"
REJECTED = "rejected.jsonl"
SHARDS = "shards"
UNFINISHED = "unfinished"

RESTORE = "Copy the corpus again, or convert it again with --overwrite."
REMAKE_TABLE = "If its shard is sound, `jaxtts-data upgrade CORPUS` makes a table again."


class ReplacedError(CorpusError):
    """A corpus was overwritten since it was opened."""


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
class Manifest:
    """What a corpus holds.

    Attributes:
        fingerprint: A hash of the records' contents, in order.
        shards: The records, in order.
        arrays: Each array's name, and a dtype that holds all of its values.
        attached: For each array that was added later, the shards that hold it.
        shared: A safetensors file of arrays that belong to the corpus and not to one record.
        metadata: JSON values that belong to the corpus, such as a phone vocabulary.
        computed: For each array or field that an extractor made, JSON values that say how.
        version: The format that it was read in. It is always written in the newest.
    """

    fingerprint: str
    index: File
    rejected: File
    shards: list[File]
    arrays: dict[str, str]
    attached: dict[str, list[File]]
    shared: File | None
    metadata: dict[str, Any]
    computed: dict[str, Any]
    version: int = VERSION

    @property
    def all_shards(self) -> list[File]:
        return [*self.shards, *(shard for shards in self.attached.values() for shard in shards)]

    @property
    def files(self) -> list[File]:
        tables = (shard.table for shard in self.all_shards)
        return list(
            filter(None, [self.index, self.rejected, *self.all_shards, *tables, self.shared])
        )

    def with_fixed_names(self) -> "Manifest":
        """This manifest, naming `index.parquet` and `rejected.jsonl`: see `commit.switch`."""
        return dataclasses.replace(
            self,
            index=dataclasses.replace(self.index, path=INDEX),
            rejected=dataclasses.replace(self.rejected, path=REJECTED),
        )

    def encode(self) -> bytes:
        content = {"format": FORMAT, "version": VERSION, **vars(self)} | {"version": VERSION}
        content = json.loads(json.dumps(content, default=File.to_json))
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
        return Manifest(
            fingerprint=content["fingerprint"],
            index=File.from_json(content["index"]),
            rejected=File.from_json(content["rejected"]),
            shards=list(map(File.from_json, content["shards"])),
            arrays=content["arrays"],
            attached={
                name: list(map(File.from_json, shards))
                for name, shards in content["attached"].items()
            },
            shared=content["shared"] and File.from_json(content["shared"]),
            metadata=content["metadata"],
            computed=content.get("computed", {}),
            version=version,
        )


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
    return DamageError("the file is missing") if named else ReplacedError("the corpus was replaced")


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
