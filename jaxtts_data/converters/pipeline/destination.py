"""The folder that a conversion writes: what may be there already, and holding it meanwhile."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from jaxtts_data import jobs
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.pipeline.settings import Run
from jaxtts_data.corpus.commit import (
    JOB,
    SCRATCH,
    abandon,
    claim_folder,
    holds_corpus,
)
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import (
    FORMAT,
    INDEX,
    MANIFEST,
    REJECTED,
    SHARDS,
    UNFINISHED,
    Manifest,
    readable_manifest,
)
from jaxtts_data.corpus.shard_writer import NewShard
from jaxtts_data.storage.disk import LOCK, TEMPORARY, StrPath
from jaxtts_data.storage.location import Claim, Location
from jaxtts_data.storage.remote_path import source_path
from jaxtts_data.storage.urls import locate

_OWN_NAMES = {MANIFEST, INDEX, REJECTED, SHARDS, UNFINISHED, LOCK, "lost+found", ".DS_Store"}
_OWN_FILE = re.compile(
    r".*-[0-9a-f]{12}\.(arrayrecord|table|parquet)|[0-9a-f]{12}-.*|\d+-[0-9a-f]{24}\.\w+"
    rf"|{JOB}|{SCRATCH}|{INDEX}|{REJECTED}|shared\.safetensors|{TEMPORARY.pattern}"
)


@dataclass(frozen=True)
class Destination:
    """A claimed folder.

    Attributes:
        base: The corpus to append to.
        already_committed: This same conversion was stopped after its commit, as it tidied up.
        found: The paths of the files that were in `shards/` and `unfinished/`.
        earlier_job: The file of a conversion that was stopped.
    """

    claim: Claim
    base: Folder | None
    already_committed: bool
    found: frozenset[str]
    earlier_job: bytes | None

    def give_up(self) -> None:
        """Removes this run's work, and leaves that of a stopped run as it was."""
        is_stopped = any(map(jobs.is_receipt, self.found))
        abandon(self.claim, self.found if is_stopped else frozenset())
        if is_stopped and self.earlier_job:
            (self.claim.folder / UNFINISHED / JOB).write(self.earlier_job)

    def has_made_shards(self) -> bool:
        new = _files_in(self.claim.folder) - self.found
        return any(map(jobs.is_receipt, new)) and any(p.endswith(".arrayrecord") for p in new)

    def check_is_the_same(self, shards: list[NewShard]) -> None:
        """A run may finish tidying up after its own commit. It may not replace any other corpus."""
        if [new.shard for new in shards] != Manifest.read(self.claim.folder).shards:
            abandon(self.claim)
            raise _occupied(self.claim.folder)


@contextmanager
def claim_destination(folder: Location, job: str, run: Run) -> Iterator[Destination]:
    """Holds the folder for one conversion. `job` is a hash of its source and its options."""
    _check_is_ours(folder)
    with claim_folder(folder) as claim:
        _check_is_ours(folder)  # Again, since an export may have started there meanwhile.
        found, file = _files_in(folder), f"{UNFINISHED}/{JOB}"
        earlier = (folder / file).read_bytes() if file in found else None
        destination = Destination(claim, None, _note_job(folder, job, run, earlier), found, earlier)
        try:
            yield replace(destination, base=_base(folder, run))
        except BaseException:
            with suppress(CorpusError, OSError):  # The first error says more.
                if not destination.has_made_shards():
                    destination.give_up()
            raise


def _files_in(folder: Location) -> frozenset[str]:
    return frozenset(
        f"{sub}/{name}" for sub in (SHARDS, UNFINISHED) for name in (folder / sub).list()
    )


def check_destination(folder: Location, run: Run) -> Folder | None:
    """Refuses what `claim_destination` would, and writes nothing. Returns its `base`."""
    _check_is_ours(folder)
    _check_has_room(folder, run)
    return _base(folder, run)


def check_is_apart(sources: Iterable[StrPath], dst: StrPath | None) -> None:
    for source in sources:
        if dst and source_path(source).resolve().is_relative_to(source_path(dst).resolve()):
            raise OptionError(
                f"The source {locate(source)} is, or is inside, the destination. Pass another DST."
            )


def _base(folder: Location, run: Run) -> Folder | None:
    return Folder(folder) if run.append and holds_corpus(folder) else None


def _note_job(folder: Location, job: str, run: Run, found: bytes | None) -> bool:
    """Writes the job's file, or refuses a corpus that is in the way. Returns `already_committed`.

    The file holds the fingerprint of the corpus that the job found. If the same job finds its own
    file again, beside a corpus with another fingerprint, then that corpus is its own work.
    """
    manifest, file = readable_manifest(folder), folder / UNFINISHED / JOB
    state = {"job": job, "before": manifest.fingerprint if manifest else None}
    try:
        earlier = dict(json.loads(found or b"{}"))
    except (ValueError, TypeError):
        earlier = {}
    already_committed = manifest is not None and earlier.get("job") == job and earlier != state
    if not already_committed:
        _check_has_room(folder, run)
        file.write(json.dumps(state).encode())
    return already_committed


def _check_has_room(folder: Location, run: Run) -> None:
    if (folder / MANIFEST).exists() and not (run.overwrite or run.append):
        raise _occupied(folder)


def _occupied(folder: Location) -> CorpusError:
    return CorpusError(
        f"{folder} already holds a corpus. Pass --overwrite to replace it, "
        "--append to add to it, or another folder."
    )


def _check_is_ours(folder: Location) -> None:
    """A commit removes files, so the folder must be new, a corpus, or the remains of one."""
    with suppress(OSError):
        if FORMAT.encode() in (folder / MANIFEST).read_bytes()[:100]:
            return
    names = folder.list().keys()
    inner = {
        f"{sub}/{name}": name for sub in (SHARDS, UNFINISHED) for name in (folder / sub).list()
    }
    foreign = {name for name in names - _OWN_NAMES if not TEMPORARY.fullmatch(name)}
    foreign |= {path for path, name in inner.items() if not _OWN_FILE.fullmatch(name)}
    if not inner:  # Other programs use these names too.
        foreign |= names & {MANIFEST, INDEX, REJECTED}
    if foreign:
        raise CorpusError(
            f"{folder} is not a corpus, and holds other files ({some_of(sorted(foreign), 3)}). "
            "Nothing in it was changed. Pass a new or an empty folder."
        )
