"""What a commit adds to a new manifest: the version's number, its ids, and the way back."""

import dataclasses
import time

from jaxtts_data.corpus import differences, names
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.index import Index
from jaxtts_data.corpus.manifest import (
    MANIFEST,
    REJECTED,
    Change,
    File,
    Manifest,
    readable_manifest,
)
from jaxtts_data.storage.location import Claim, Location


def next_version(
    claim: Claim, manifest: Manifest, command: str, base: Folder | None, ids: names.Lists | None
) -> Manifest:
    """`manifest` with its `history` and `names`, whose files are stored. See `commit.switch`."""
    index = Index(manifest.index.read(claim.folder))
    manifest = _with_names(claim, manifest, index, base, ids)
    if base is None:
        history = [_first_change(claim.folder, manifest, command)]
    else:
        kept, changed = _keep(claim, base, manifest, index)
        change = Change(kept.version + 1, command, changed, int(time.time()))
        history = [*base.manifest.history[:-1], kept, change]
    return dataclasses.replace(manifest, history=history)


def _with_names(
    claim: Claim, manifest: Manifest, index: Index, base: Folder | None, ids: names.Lists | None
) -> Manifest:
    files, counts = {}, {}
    for label in names.LABELS:
        known = base.names.ever(label) if base else names.NONE
        least = manifest.name_counts.get(label, len(known))
        if ids and names.starts_with(ids[label], known):
            known, least = ids[label], len(ids[label])
        present = index.distinct(label).values
        ever, needed = names.extended(known, present)
        counts[label] = max(least, needed)
        if not ever.equals(present):
            names.write(ever, claim.scratch / f"{label}s.parquet")
            files[label] = File.move_in(claim, f"{label}s.parquet", len(ever))
    return dataclasses.replace(manifest, names=files, name_counts=counts)


def _first_change(folder: Location, manifest: Manifest, command: str) -> Change:
    """Numbers go on after an overwrite, so that none of them ever stands for other records."""
    if (old := readable_manifest(folder)) is None:  # Then flags such as --append did nothing.
        return Change(1, command.split()[0], manifest.index.records)
    if not old.with_fixed_names().difference_from(manifest.with_fixed_names()):
        return old.history[-1]  # As when a run was stopped after its commit, and is run again.
    return Change(old.version + 1, command, manifest.index.records, int(time.time()))


def _keep(claim: Claim, base: Folder, later: Manifest, index: Index) -> tuple[Change, int]:
    """Stores how to get `base` back from a later version. Also counts the records that changed."""
    later, name = later.with_fixed_names(), "difference.parquet"
    counts = {label: len(base.names.of(label)) for label in names.LABELS}
    old = dataclasses.replace(base.manifest.with_fixed_names(), name_counts=counts)
    if old.rejected != later.rejected:
        (claim.scratch / REJECTED).write_bytes(base.manifest.rejected.read(claim.folder))
        old = dataclasses.replace(old, rejected=File.move_in(claim, REJECTED, old.rejected.records))
    rows, changed = differences.write(base.index, index, claim.scratch / name)
    kept = dataclasses.replace(
        old.history[-1],
        time=time_of(old, claim.folder),
        manifest=old.difference_from(later),
        index=File.move_in(claim, name, rows),
    )
    return kept, changed


def time_of(manifest: Manifest, folder: Location) -> int | None:
    """When a version was made. One that does not say is as old as its manifest."""
    seconds = manifest.history[-1].time or (folder / MANIFEST).modified()
    return None if seconds is None else int(seconds)
