"""`history`: the versions of a corpus."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jaxtts_data.base.wording import counted, one_line, text_table
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.manifest import File, Manifest
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.corpus.versions import time_of
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location


@dataclass(frozen=True)
class Version:
    """One version of a corpus.

    Attributes:
        version: What `Corpus(path, version=)` and `restore` take.
        time: When it was made, in UTC. None if neither the corpus nor its store says.
        command: What made it, where `write` counts as `convert`. It is empty
            for a corpus that was written in format 1 or 2.
        records: How many it has.
        changed: How many it added, changed or took away.
        bytes: The size of the files that no other version needs.
    """

    version: int
    time: datetime | None
    command: str
    records: int
    changed: int
    bytes: int


@dataclass(frozen=True)
class History:
    """What `history` found.

    Attributes:
        versions: Those that are kept, from the oldest.
    """

    path: Path | Location
    versions: tuple[Version, ...]

    def __str__(self) -> str:
        rows = [["version", "time (UTC)", "command", "records", "changed", "own bytes"]]
        for each in self.versions:
            counts = (f"{count:,}" for count in (each.records, each.changed, each.bytes))
            when = f"{each.time:%F %T}" if each.time else "-"
            rows.append([str(each.version), when, each.command or "-", *counts])
        title = one_line(f"{self.path} has {counted(len(self.versions), 'version')}.")
        return f"{title}\n{text_table(rows)}"


def history(corpus: Corpus | StrPath) -> History:
    """Lists the versions of a corpus. It reads only the manifest.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus` of that folder.
    """
    location = Scope(corpus, "history").location
    newest = Manifest.read(location)

    def files(manifest: Manifest) -> set[File]:
        if manifest is newest:
            return set(newest.files)
        stored_no_more = {manifest.index, *manifest.names.values()}
        return {*manifest.files, *filter(None, [manifest.history[-1].index])} - stored_no_more

    users = Counter(file.path for manifest in newest.versions() for file in files(manifest))
    versions = [
        Version(
            version=manifest.version,
            time=_in_utc(time_of(manifest, location)),
            command=manifest.history[-1].command,
            records=manifest.index.records,
            changed=manifest.history[-1].changed,
            bytes=sum(file.bytes for file in files(manifest) if users[file.path] == 1),
        )
        for manifest in newest.versions()
    ]
    return History(location.for_users(), tuple(reversed(versions)))


def _in_utc(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
