"""Corpora of millions of records, made in a minute.

Writing that many records one by one takes far longer. So one real shard is written and copied, and
the index is made a column at a time: ids, speakers and hashes differ from copy to copy, and the
other columns repeat. Such a corpus loads as a real one does, but would not pass `verify`.
"""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.corpus import columns
from jaxtts_data.corpus.commit import claim_folder, commit, write_index
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import MANIFEST, REJECTED, SHARDS, File
from jaxtts_data.corpus.record import Record
from jaxtts_data.corpus.shard_writer import Encoded, write_shard
from jaxtts_data.storage.disk import Disk

SHARD_RECORDS = 10_000
_RECORDS_A_SPEAKER = 10


def large_corpus(scratch: Path, records: int, *, index_only: bool = False) -> Path:
    """Its folder, which is kept between runs. Ten million records take 9 GB."""
    folder = scratch / f"{'index' if index_only else 'short'}-{records}"
    if (folder / MANIFEST).exists():
        return folder
    source, copies = _one_shard(scratch), range(records // SHARD_RECORDS)
    model = Folder(Disk(source))
    (shard,), section = model.manifest.shards, model.index.section(0)

    def copy(file: File, number: int) -> File:
        path = f"{SHARDS}/{number:05d}-{Path(file.path).name}"
        if not index_only:
            shutil.copyfile(source / file.path, folder / path)
        return dataclasses.replace(file, path=path, table=file.table and copy(file.table, number))

    with claim_folder(Disk(folder)) as claim:
        index = write_index(claim, section.schema, (_section(section, n) for n in copies))
        shards = [copy(shard, number) for number in copies]
        shutil.copyfile(source / REJECTED, folder / REJECTED)
        manifest = dataclasses.replace(model.manifest, **index, shards=shards, name_counts={})
        claim.commit(MANIFEST, manifest.encode())
    return folder


def _one_shard(scratch: Path) -> Path:
    """Clips of 100 to 400 samples."""
    folder = scratch / "one-shard"
    samples = np.random.default_rng(0).integers(-9000, 9000, 10_000, np.int16)

    def clip(n: int) -> Encoded:
        length = 100 + n * 7919 % 301
        labels = (f"clip-{n}", "some short words"[: length // 25], "speaker-0", "en")
        record = Record(*labels, audio=samples[n % 9001 :][:length], sample_rate=8000)
        return Encoded.of_record(record, "pcm16")

    if not (folder / MANIFEST).exists():
        with claim_folder(Disk(folder)) as claim:
            clips = map(clip, range(SHARD_RECORDS))
            commit(claim, [write_shard(claim.folder, claim.scratch, "model", clips)])
    return folder


def _section(model: pa.Table, number: int) -> pa.Table:
    positions, rng = np.arange(len(model)) + number * len(model), np.random.default_rng(number)
    hashes = (columns.ID_HASH, columns.LABEL_HASH, columns.hash_column("audio"))
    own = {
        "id": _numbered("clip", positions),
        "speaker": _numbered("speaker", positions // _RECORDS_A_SPEAKER),
        **{name: rng.integers(2**64, size=len(model), dtype=np.uint64) for name in hashes},
    }
    return pa.table({name: own.get(name, model[name]) for name in model.column_names})


def _numbered(word: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(word, pa.array(numbers).cast(pa.string()), "-")
