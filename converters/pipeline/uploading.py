"""Converting into a bucket.

The conversion runs in a staging folder, as it would on disk. Each task uploads its shards and its
receipt, and drops its own copy of the shards. The commit is made in the staging folder too, and
then published, manifest last.
"""

import dataclasses
import functools
import json
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.files.lease import Lease, leased
from jaxtts_data.files.local import cache_folder, replacing
from jaxtts_data.files.object_store import BucketPath
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.manifest import (
    INDEX,
    MANIFEST,
    REJECTED,
    SHARDS,
    UNFINISHED,
    File,
    Manifest,
    is_ours,
)
from jaxtts_data.store.remote import download
from jaxtts_data.store.writer import interim_name

from .destination import JOB, LOCK, Claim, check_names, decide, locked, readable_manifest
from .tasks import Outcome, Task, outcome_of, read_receipt, run_task

_DELETES_AT_ONCE = 16


@contextmanager
def claimed_bucket(
    folder: BucketPath, job: str, *, overwrite: bool, append: bool
) -> Iterator[Claim]:
    """Holds a folder in a bucket for one conversion, as `claimed` does on disk."""
    _check_is_ours(folder)
    home = cache_folder() / "staging" / digest(str(folder))[:16]
    home.mkdir(parents=True, exist_ok=True)
    # With this lock held, a lease that was taken from this same staging folder has no owner left.
    with locked(home, folder), leased(folder / LOCK, _holder(home)) as lease:
        staging = home.absolute() / "corpus"
        shutil.rmtree(staging, ignore_errors=True)
        for name in (SHARDS, UNFINISHED):
            (staging / name).mkdir(parents=True, exist_ok=True)
        try:
            upload = _Upload(folder, staging, lease)
            state, landed = decide(folder, job, overwrite=overwrite, append=append)
            if landed and append:
                upload.finish_interrupted()
            base = None
            if append and ((folder / MANIFEST).exists() or (folder / INDEX).exists()):
                base = Folder(folder)
            (folder / UNFINISHED / JOB).upload(json.dumps(state).encode())
            run = functools.partial(run_and_upload, folder)
            try:
                yield Claim(staging, base, landed, run, upload.publish, upload.abandon)
            except Exception:
                with suppress(CorpusError):  # The first error says more.
                    if not any(n.endswith(".receipt") for n, _ in (folder / UNFINISHED).walk()):
                        upload.abandon()
                raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def run_and_upload(folder: BucketPath, task: Task) -> Outcome:
    """`run_task` for a bucket, whose receipts let any machine carry on."""
    if outcome := _uploaded_before(folder, task):
        return outcome
    outcome = run_task(task)
    shards = [task.folder / piece.shard.path for piece in outcome.pieces]
    for path in (*shards, *(piece.index for piece in outcome.pieces), task.file("receipt")):
        (folder / path.relative_to(task.folder).as_posix()).upload(path)
    for path in shards:
        path.unlink(missing_ok=True)
    return outcome


def _uploaded_before(folder: BucketPath, task: Task) -> Outcome | None:
    path = task.file("receipt")
    try:
        data = (folder / UNFINISHED / path.name).read_bytes()
        if (receipt := read_receipt(data)) is None:
            return None
        for piece in receipt["pieces"]:
            shard, index = File(**piece["shard"]), File(**piece["index"])
            stored = (folder / shard.path).stored()
            if stored is None or stored.bytes != shard.bytes:
                return None
            _fetch(folder, index, task.folder / index.path)
    except (FileNotFoundError, DamageError):
        return None
    with replacing(path) as temporary:
        temporary.write_bytes(data)
    return outcome_of(task, receipt, reused=True)


class _Upload:
    """The changes that readers can see. Each fails if another writer has been there since."""

    def __init__(self, folder: BucketPath, staging: Path, lease: Lease) -> None:
        self._folder, self._staging, self._lease = folder, staging, lease
        found = {name: (folder / name).stored() for name in (MANIFEST, INDEX, REJECTED)}
        self._generations = {name: s.generation if s else 0 for name, s in found.items()}

    def publish(self, manifest: Manifest) -> None:
        """Makes the staging folder's corpus the bucket's, in the steps of `writer.switch`."""
        self._lease.renew()
        if manifest.shared:
            (self._folder / manifest.shared.path).upload(self._staging / manifest.shared.path)
        sizes = {name: stored.bytes for name, stored in self._folder.walk()}
        for file in manifest.files:
            if file.path.startswith(SHARDS) and sizes.get(file.path) != file.bytes:
                raise CorpusError(
                    f"{self._folder / file.path} was removed or changed, so nothing was committed. "
                    "Run the same command again; with --append, check the corpus with `verify`."
                )
        if self._generations[MANIFEST]:
            index, rejected = (
                dataclasses.replace(file, path=interim_name(file, file.path))
                for file in (manifest.index, manifest.rejected)
            )
            (self._folder / index.path).upload(self._staging / INDEX)
            (self._folder / rejected.path).upload(self._staging / REJECTED)
            interim = dataclasses.replace(manifest, index=index, rejected=rejected)
            self._replace(MANIFEST, interim.encode())
        self._settle(manifest)

    def finish_interrupted(self) -> None:
        """Carries on with a `publish` that was stopped once its first manifest had landed."""
        manifest = Manifest.read(self._folder)
        _fetch(self._folder, manifest.index, self._staging / INDEX)
        _fetch(self._folder, manifest.rejected, self._staging / REJECTED)
        self._settle(manifest.settled())

    def abandon(self) -> None:
        """Removes unfinished work. The shards of a corpus that is there stay, even if damaged."""
        if manifest := readable_manifest(self._folder):
            self._discard(manifest)
        elif not (self._generations[MANIFEST] or self._generations[INDEX]):
            self._discard(None)

    def _settle(self, manifest: Manifest) -> None:
        self._replace(INDEX, self._staging / INDEX)
        self._replace(REJECTED, self._staging / REJECTED)
        self._replace(MANIFEST, manifest.encode())
        self._discard(manifest)

    def _replace(self, name: str, content: bytes | Path) -> None:
        self._generations[name] = (self._folder / name).upload(content, self._generations[name])

    def _discard(self, manifest: Manifest | None) -> None:
        named = {file.path for file in manifest.files} if manifest else set()
        found = {
            name: stored.generation
            for name, stored in self._folder.walk()
            for place, _, rest in [name.partition("/")]
            if (place == UNFINISHED or (place == SHARDS and is_ours(rest))) and name not in named
        }
        # Still holding the lease after the listing, we know that all of these are ours to remove.
        self._lease.renew()
        job = found.pop(f"{UNFINISHED}/{JOB}", None)
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(lambda name: (self._folder / name).delete(found[name]), found))
        if job:
            (self._folder / UNFINISHED / JOB).delete(job)


def _fetch(folder: BucketPath, file: File, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as copy:
        download(folder, file, copy)


def _holder(home: Path) -> str:
    path = home / "holder"
    if not path.exists():
        with replacing(path) as temporary:
            temporary.write_text(uuid.uuid4().hex)
    return path.read_text()


def _check_is_ours(folder: BucketPath) -> None:
    try:
        head = (folder / MANIFEST).read_range(0, 100)[0]
    except FileNotFoundError:
        head = b""
    try:
        check_names(folder, head, (name for name, _ in folder.walk()))
    except FileNotFoundError:
        raise CorpusError(
            f"The bucket gs://{folder.bucket} does not exist. Check its name, or make it with: "
            f"gcloud storage buckets create gs://{folder.bucket}"
        ) from None
