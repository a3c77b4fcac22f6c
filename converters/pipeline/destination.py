"""Taking a folder to write in: what may be there, and keeping other writers out."""

import errno
import fcntl
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.base.wording import some_of
from jaxtts_data.files.local import replacing
from jaxtts_data.files.object_store import Location
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import (
    FORMAT,
    INDEX,
    MANIFEST,
    REJECTED,
    SHARDS,
    UNFINISHED,
    Manifest,
)
from jaxtts_data.store.writer import discard_unfinished, switch

from .tasks import Outcome, Task, run_task

LOCK = ".lock"
JOB = "job.json"
_OWN_NAMES = {MANIFEST, INDEX, REJECTED, SHARDS, UNFINISHED, LOCK, "lost+found", ".DS_Store"}
_TEMPORARY = re.compile(r"\..*\.[0-9a-f]{32}\.tmp")
_OWN_FILE = re.compile(
    r".*-[0-9a-f]{12}\.(arrayrecord|parquet)|[0-9a-f]{12}-.*|\d+-[0-9a-f]{24}\.\w+"
    rf"|{JOB}|{INDEX}|{REJECTED}|shared\.safetensors|{_TEMPORARY.pattern}"
)


@dataclass(frozen=True)
class Claim:
    """Attributes:
    folder: Where on disk the tasks and the commit write.
    base: The corpus to append to.
    landed: Whether this same job was stopped after its commit, while it was tidying up.
    run: Runs a task, in any process.
    publish: Takes what was committed in `folder` to the destination, if that is elsewhere.
    abandon: Removes unfinished work.
    """

    folder: Path
    base: Folder | None
    landed: bool
    run: Callable[[Task], Outcome]
    publish: Callable[[Manifest], None] | None
    abandon: Callable[[], None]


@contextmanager
def claimed(folder: Path, job: str, *, overwrite: bool, append: bool) -> Iterator[Claim]:
    """Holds the folder for one conversion. `job` tells it from others, to resume after a commit."""
    _check_is_ours(folder)
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder):
            _check_is_ours(folder)  # Again, since an export may have started there meanwhile.
            claim = _begin(folder, job, overwrite=overwrite, append=append)
            try:
                yield claim
            except BaseException:
                for temporary in _temporaries(folder):
                    temporary.unlink(missing_ok=True)
                if not any((folder / UNFINISHED).glob("*.parquet")):
                    abandon(folder)
                raise
    finally:
        if made:
            with suppress(OSError):  # It is not empty.
                folder.rmdir()


def abandon(folder: Path) -> None:
    """Removes unfinished work. The shards of a corpus that is there stay, even if it is damaged."""
    if not (folder / MANIFEST).exists():
        if not (folder / INDEX).exists():
            discard_unfinished(folder, None)
        with suppress(OSError):
            (folder / SHARDS).rmdir()
    elif manifest := readable_manifest(folder):
        discard_unfinished(folder, manifest)


@contextmanager
def locked(folder: Path, name: Location | None = None) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens."""
    path = folder / LOCK
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CorpusError(
                    f"Another process is writing to {name or folder}. Wait for it, or stop it."
                ) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                path.unlink()
                raise CorpusError(
                    f"{folder} is on a file system without locks, so other writers cannot be "
                    "kept out. Write the corpus elsewhere and copy it there."
                ) from error
            # The last holder may have removed the file between our opening and locking it.
            if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def decide(
    folder: Location, job: str, *, overwrite: bool, append: bool
) -> tuple[dict[str, str | None], bool]:
    """What to keep in the job's file, and `Claim.landed`. Refuses a corpus that is in the way."""
    manifest = readable_manifest(folder)
    state = {"job": job, "before": manifest.fingerprint if manifest else None}
    earlier = _earlier_state(folder)
    if manifest is not None and earlier.get("job") == job and earlier != state:
        return state if append else earlier, True
    if (folder / MANIFEST).exists() and not (overwrite or append):
        raise occupied(folder)
    return state, False


def occupied(folder: Location) -> CorpusError:
    return CorpusError(
        f"{folder} already holds a corpus. Pass --overwrite to replace it, "
        "--append to add to it, or another folder."
    )


def _begin(folder: Path, job: str, *, overwrite: bool, append: bool) -> Claim:
    state, landed = decide(folder, job, overwrite=overwrite, append=append)
    if landed and append:
        switch(folder, Manifest.read(folder))
    base = None
    if append and ((folder / MANIFEST).exists() or (folder / INDEX).exists()):
        base = Folder(folder)
    for stale in (*_temporaries(folder), *(folder / UNFINISHED).glob("*.items")):
        stale.unlink()
    (folder / UNFINISHED).mkdir(exist_ok=True)
    with replacing(folder / UNFINISHED / JOB) as temporary:
        temporary.write_text(json.dumps(state))
    return Claim(folder, base, landed, run_task, None, functools.partial(abandon, folder))


def _earlier_state(folder: Location) -> dict[str, str | None]:
    try:
        return dict(json.loads((folder / UNFINISHED / JOB).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def readable_manifest(folder: Location) -> Manifest | None:
    try:
        return Manifest.read(folder)
    except CorpusError:
        return None


def _temporaries(folder: Path) -> list[Path]:
    places = (folder, folder / SHARDS, folder / UNFINISHED)
    return [p for place in places for p in place.glob(".*.tmp") if _TEMPORARY.fullmatch(p.name)]


def _check_is_ours(folder: Path) -> None:
    """A commit removes files, so the folder must be new, a corpus, or the remains of one."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise CorpusError(f"{folder} is a file. A corpus is a folder: pass a new or an empty one.")
    head = b""
    if (folder / MANIFEST).is_file():
        with (folder / MANIFEST).open("rb") as file:
            head = file.read(100)
    inner = (path for name in (SHARDS, UNFINISHED) for path in (folder / name).glob("*"))
    paths = itertools.chain(folder.iterdir(), inner)
    check_names(folder, head, (path.relative_to(folder).as_posix() for path in paths))


def check_names(folder: Location, head: bytes, paths: Iterable[str]) -> None:
    """Refuses a folder by the first bytes of its manifest, and the paths of what it holds."""
    if FORMAT.encode() in head:
        return
    names, foreign, inner = set(), set(), False
    for path in paths:
        name, _, rest = path.partition("/")
        names.add(name)
        if rest and name in (SHARDS, UNFINISHED):
            inner = True
            if not _OWN_FILE.fullmatch(rest):
                foreign.add(path)
        elif name not in _OWN_NAMES and not _TEMPORARY.fullmatch(name):
            foreign.add(name)
    if not inner:
        foreign |= names & {MANIFEST, INDEX, REJECTED}
    if foreign:
        raise CorpusError(
            f"{folder} is not a corpus, and holds other files ({some_of(sorted(foreign), 3)}). "
            "Nothing in it was changed. Pass a new or an empty folder."
        )
