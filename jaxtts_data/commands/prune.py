"""`prune`: deletes what only the earlier versions of a corpus need."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.corpus.commit import JOB, abandon, claim_corpus, put_in_place, stopped_work
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.manifest import UNFINISHED, Manifest
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location


@dataclass(frozen=True)
class Pruning:
    """What `prune` did.

    Attributes:
        removed, kept: Versions, from the oldest.
        bytes: The size of the files that only the removed ones needed.
    """

    path: Path | Location
    removed: tuple[int, ...]
    kept: tuple[int, ...]
    bytes: int

    def __str__(self) -> str:
        removed = f"Removed {counted(len(self.removed), 'version')} from {self.path}"
        return one_line(
            f"{removed}, which frees {counted(self.bytes, 'byte')}. "
            f"The oldest is now version {self.kept[0]}."
        )


def prune(corpus: Corpus | StrPath, *, keep: int) -> Pruning:
    """Deletes all but the newest versions, for good. A run that reads one of the others may stop.

    If this is stopped, the versions to keep are whole, and the same call deletes the rest.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus` of all its records.
        keep: How many versions, counting the newest.
    """
    keep, scope = whole("keep", keep), Scope(corpus, "prune")
    scope.refuse_selection()
    with claim_corpus(scope.location, changes=False) as claim:
        before = Manifest.read(claim.folder)
        after = dataclasses.replace(before, history=before.history[-keep:])
        # An append that ran out of room must be able to go on afterwards.
        stopped = {*stopped_work(claim.folder), f"{UNFINISHED}/{JOB}"}
        if after == before:  # A prune that was stopped may have left files.
            abandon(claim, stopped)
        else:
            put_in_place(claim, after, stopped)
    return Pruning(
        path=scope.location.for_users(),
        removed=tuple(change.version for change in before.history[:-keep]),
        kept=tuple(change.version for change in after.history),
        bytes=_bytes(before) - _bytes(after),
    )


def _bytes(manifest: Manifest) -> int:
    return sum(file.bytes for file in manifest.files_of_all_versions)
