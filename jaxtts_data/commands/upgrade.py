"""`upgrade`: a corpus of an earlier format gets what it lacks. No audio is rewritten."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtts_data import jobs
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.corpus.commit import (
    claim_corpus,
    receipts,
    switch,
)
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import UNFINISHED, VERSION, File, Manifest
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.corpus.shard_writer import remake_table, with_table
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location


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
            return one_line(f"{self.path} is in format {VERSION} already. Nothing was changed.")
        done = counted(self.shards, "shard")
        return one_line(f"{self.path} is now in format {VERSION}: {done} got a table.")


def upgrade(
    corpus: Corpus | StrPath, *, workers: int | None = None, progress: bool = False
) -> Upgrade:
    """Makes a corpus of format 1 as quick to read as a new one. It reads and checks every record.

    It also makes again any table that is lost or damaged.

    Batches and fingerprints stay the same, and a run may go on reading meanwhile. If this fails or
    is stopped, the corpus stays as it was, and the same call carries on.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus` of all its records.
        workers: How many processes. By default one a core, or none for a small corpus.
    """
    scope = Scope(corpus, "upgrade")
    location, manifest = scope.location, Manifest.read(scope.location)
    if not scope.is_whole(manifest):
        raise OptionError(
            f"upgrade changes all of {location}, and this corpus has only some of its records. "
            "Pass the folder."
        )
    shards = manifest.all_shards
    lost = [shard for shard in shards if shard.table and not _is_sound(location, shard.table)]
    if all(shard.table for shard in shards) and not (lost or (location / UNFINISHED).exists()):
        return Upgrade(location.for_users(), scope.reopened(), 0)
    with claim_corpus(location) as claim:
        folder = Folder(claim.folder)
        manifest = folder.manifest
        lacking = [shard for shard in manifest.all_shards if shard.table is None]
        for shard in set(lost).intersection(manifest.all_shards):
            remake_table(claim.folder, claim.scratch, shard)
        size = sum(file.bytes for file in lacking)
        with jobs.run(
            (jobs.Task(file, file.records, key=f"table-{file.checksum[:24]}") for file in lacking),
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
        switch(
            claim,
            dataclasses.replace(manifest, shards=upgraded(manifest.shards), attached=attached),
        )
    return Upgrade(location.for_users(), scope.reopened(), len(lacking) + len(lost))


def _is_sound(folder: Location, table: File) -> bool:
    try:
        return (folder / table.path).measure(table.checksum).checksum == table.checksum
    except FileNotFoundError:
        return False


def _add_table(folder: Folder, shard: File) -> dict[str, Any]:
    table = with_table(folder.location, shard, folder.make_table(shard)).table
    assert table is not None
    return table.to_json()
