"""Changing a corpus in such a way that it is whole at every moment.

A writer claims the folder, adds files under names that nothing uses yet, and then calls `switch`.
Converting, appending and revising all end this way, on a disk and in an object store alike.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.files.location import Claim, Location
from jaxtts_data.store.manifest import (
    INDEX,
    MANIFEST,
    REJECTED,
    SHARDS,
    UNFINISHED,
    Manifest,
    is_ours,
    readable_manifest,
)

JOB = "job.json"
"""In `unfinished/`: which conversion is under way. Its presence shows that one did not end."""

SCRATCH = "scratch"


def claim_folder(folder: Location) -> AbstractContextManager[Claim]:
    return folder.absolute().claim(f"{UNFINISHED}/{SCRATCH}", (MANIFEST, INDEX, REJECTED))


@contextmanager
def claim_corpus(folder: Location) -> Iterator[Claim]:
    """Claims a corpus that is there already, and finishes a `switch` that was stopped halfway."""
    Manifest.read(folder)
    with claim_folder(folder) as claim:
        refuse_interrupted_conversion(claim.folder)
        if (manifest := Manifest.read(claim.folder)) != manifest.with_fixed_names():
            switch(claim, manifest)
        yield claim


def switch(claim: Claim, manifest: Manifest) -> None:
    """Makes `manifest` the folder's own, and then removes what it does not name.

    The old manifest may still need `index.parquet` and `rejected.jsonl`, so they cannot simply be
    replaced. The new manifest first names copies in `shards/`. Once it is in place the two files
    are replaced, and it is written again to name them.
    """
    _check_shards_are_there(claim, manifest)
    claim.commit(MANIFEST, manifest.encode())
    for file, name in ((manifest.index, INDEX), (manifest.rejected, REJECTED)):
        if file.path != name:
            claim.commit(name, file.read(claim.folder))
    manifest = manifest.with_fixed_names()
    claim.commit(MANIFEST, manifest.encode())
    _discard_all_but(claim, {file.path for file in manifest.files})


def _check_shards_are_there(claim: Claim, manifest: Manifest) -> None:
    sizes = {f"{SHARDS}/{name}": size for name, size in (claim.folder / SHARDS).list().items()}
    for file in manifest.files:
        if file.path.startswith(SHARDS) and sizes.get(file.path) != file.bytes:
            raise CorpusError(
                f"{claim.folder / file.path} was removed or changed, so nothing was committed. Run "
                "the same command again. If it fails again, check the corpus with `verify`."
            )


def abandon(claim: Claim) -> None:
    """Removes unfinished work. The shards of a corpus that is there stay, even if it is damaged."""
    if manifest := readable_manifest(claim.folder):
        _discard_all_but(claim, {file.path for file in manifest.files})
    elif not holds_corpus(claim.folder):
        _discard_all_but(claim, set())


def refuse_interrupted_conversion(folder: Location) -> None:
    """Any other change to the corpus would discard that conversion's finished shards."""
    unfinished = (folder / UNFINISHED).list()
    if JOB in unfinished and any(name.endswith(".receipt") for name in unfinished):
        raise CorpusError(
            f"A conversion into {folder} was interrupted. Run it again to finish it, or remove "
            f"{folder / UNFINISHED} to give it up."
        )


def holds_corpus(folder: Location) -> bool:
    """Whether there is a corpus, or what is left of one."""
    return (folder / MANIFEST).exists() or (folder / INDEX).exists()


def _discard_all_but(claim: Claim, kept: set[str]) -> None:
    claim.remove(SHARDS, lambda name: is_ours(name) and f"{SHARDS}/{name}" not in kept)
    claim.remove(UNFINISHED, lambda name: name != JOB)
    claim.remove(UNFINISHED, lambda name: name == JOB)
