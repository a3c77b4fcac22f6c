"""`upgrade`: a corpus of an earlier format gets what it lacks. No audio is rewritten."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtts_data import jobs
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.corpus.commit import (
    claim_corpus,
    put_in_place,
    receipts,
    stopped_work,
)
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import UNFINISHED, VERSION, File, Manifest
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.corpus.shard_writer import with_table
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location

_KEY = "table-"


@dataclass(frozen=True)
class Upgrade:
    """What `upgrade` did.

    Attributes:
        corpus: The corpus as it is now.
        shards: How many shards got a table.
    """

    path: Path | Location
    corpus: Corpus = field(compare=False, repr=False)
    shards: int

    def __str__(self) -> str:
        if not self.shards:
            return one_line(f"{self.path} has all its tables already. Nothing was changed.")
        done = counted(self.shards, "shard")
        return one_line(f"{self.path} is now in format {VERSION}: {done} got a table.")


def upgrade(
    corpus: Corpus | StrPath, *, workers: int | None = None, progress: bool = False
) -> Upgrade:
    """Stores the tables that a corpus of format 1 lacks, so that no reader need work them out.

    It reads and checks all of those shards. It also makes again any table that is lost or damaged.

    Batches, fingerprints and the version stay the same, and a run may go on reading meanwhile. If
    this fails or is stopped, the corpus stays as it was, and the same call carries on.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus` of all its records.
        workers: How many processes. By default one a core, or none for a small corpus.
    """
    scope = Scope(corpus, "upgrade")
    scope.refuse_selection()
    location, manifest = scope.location, Manifest.read(scope.location)
    lacking = {shard for shard in manifest.all_shards if not _has_sound_table(location, shard)}
    if not lacking and not (location / UNFINISHED).exists():
        return Upgrade(location.for_users(), scope.reopened(), 0)
    with claim_corpus(location) as claim:
        folder, of_others = Folder(claim.folder), stopped_work(claim.folder, but=_KEY)
        manifest = folder.manifest
        files = [shard for shard in manifest.all_shards if shard in lacking]
        size = sum(file.bytes for file in files)
        with jobs.run(
            (jobs.Task(file, file.records, key=f"{_KEY}{file.checksum[:24]}") for file in files),
            _add_table,
            setup=lambda: folder,
            workers=jobs.workers_for(size) if workers is None else whole("workers", workers, 0),
            progress="Upgrading" if progress else None,
            receipts=receipts(claim),
        ) as finished:
            tables = {file: File.from_json(table) for file, table, _ in finished}

        def upgraded(shards: list[File]) -> list[File]:
            return [dataclasses.replace(s, table=tables.get(s, s.table)) for s in shards]

        attached = {name: upgraded(shards) for name, shards in manifest.attached.items()}
        put_in_place(
            claim,
            dataclasses.replace(manifest, shards=upgraded(manifest.shards), attached=attached),
            of_others,
        )
    return Upgrade(location.for_users(), scope.reopened(), len(files))


def _has_sound_table(folder: Location, shard: File) -> bool:
    if (table := shard.table) is None:
        return False
    try:
        return (folder / table.path).measure(table.checksum).checksum == table.checksum
    except FileNotFoundError:
        return False


def _add_table(folder: Folder, shard: File) -> dict[str, Any]:
    table = with_table(folder.location, shard, folder.shard(shard).make_table()).table
    assert table is not None
    return table.to_json()
