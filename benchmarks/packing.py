"""Packed rows: their padding, planning, loading against Grain's packer, and the Flax example.

The lengths are those of LJSpeech and LibriTTS, with 50 codes a second. The codes are random.
"""

import csv
import dataclasses
import itertools
import json
import shutil
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grain
import numpy as np
import safetensors.numpy

import jaxtts_data as jd
from jaxtts_data.recipes import Axis, Field, Spec
from jaxtts_data.storage.cache import cache_folder

from .data import Data
from .harness import Scoreboard, Stream, alone, race
from .large_corpora import large_corpus

_FRAME_RATE = 50
_WIDTHS = (1024, 2048, 4096)
_ROWS, _WIDTH = 32, 2048
_BINS = 64
_MANY = 10**7
_EXAMPLE_ROWS, _EXAMPLE_WIDTH, _EXAMPLE_STEPS = 2, 1024, 24


def run(data: Data, board: Scoreboard) -> None:
    recipe = jd.recipes.CodecLM(tokenizer=data.xtts().tokenizer, codebooks=1)
    folders = {name: _corpus(data, name, recipe.tokenizer) for name in ("LJSpeech", "LibriTTS")}
    corpora = {name: jd.Corpus(folder) for name, folder in folders.items()}
    _padding(corpora, recipe, board)
    _planning(data, recipe.spec(corpora["LibriTTS"]).axes["tokens"].lengths, board)
    _loading(folders["LJSpeech"], recipe, data, board)
    _example(corpora["LJSpeech"], board)


def _corpus(data: Data, name: str, tokenizer: Any) -> Path:
    """LibriTTS's list has no text, so its clips get LJSpeech's, at LJSpeech's mean pace.

    Each record also holds its text's ids. We cache those, so Grain is spared the tokenizer too.
    """

    def listed(name: str) -> list[dict[str, str]]:
        with (data.lengths / f"{name.lower()}.tsv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))

    def utterances() -> Iterator[jd.converters.Utterance]:
        rng, read = np.random.default_rng(0), listed("LJSpeech")
        prose = " ".join(row["text"] for row in read if "[" not in row["text"])  # XTTS has no "[".
        pace = sum(len(row["text"]) for row in read) / sum(float(row["seconds"]) for row in read)
        for number, row in enumerate(listed(name)):
            seconds, start = float(row["seconds"]), rng.integers(len(prose) - 1000)
            text = row.get("text") or prose[start : start + 2 + round(pace * seconds)].strip()
            arrays = {
                "code": rng.integers(1024, size=(1, round(_FRAME_RATE * seconds)), dtype=np.int16),
                "text_ids": np.array(tokenizer.encode(text, "en"), np.int32),
            }
            yield jd.converters.Utterance(f"r{number}", text=text, language="en", arrays=arrays)

    return data.made(f"codes-{name}", lambda to: jd.converters.write(utterances(), to, workers=0))


def _padding(corpora: dict[str, jd.Corpus], recipe: Any, board: Scoreboard) -> None:
    """Counted in the rows of one whole pass, and not taken from the report."""
    print("\n### Padding of packed rows\n\n| Corpus | Width | Padding | Records too long |")
    print("|---|---|---|---|")
    shares = []
    for name, corpus in corpora.items():
        for width in _WIDTHS:
            batches = jd.Batches(corpus, recipe, batch_size=_ROWS, pack=width, epochs=1)
            rows = [b["tokens_segment_ids"][b["example_mask"].any(axis=1)] > 0 for b in batches]
            shares.append(1 - np.concatenate(rows).mean())
            too_long = batches.report().excluded.get("longer_than_pack", 0)
            print(f"| {name} | {width:,} | {shares[-1]:.2%} | {too_long:,} |", flush=True)
    print()
    board.at_most("Percent of packed rows that is padding, at worst", 100 * max(shares), 1)


@dataclasses.dataclass(frozen=True)
class _Lengths:
    """A recipe that only has lengths, drawn from some real ones."""

    real: np.ndarray

    def spec(self, corpus: jd.Corpus) -> Spec:
        lengths = np.random.default_rng(0).choice(self.real, len(corpus))
        return Spec(
            axes={"tokens": Axis(lengths)},
            example=lambda record, row: {"tokens": np.ones(lengths[row.position], np.int32)},
            fields={"tokens": Field(("tokens",), "int32", lengths="tokens_lengths")},
            arrays=(),
        )


def _planning(data: Data, lengths: np.ndarray, board: Scoreboard) -> None:
    folder, seconds = large_corpus(data.scratch, _MANY, index_only=True), []
    for width in _WIDTHS:
        shutil.rmtree(cache_folder() / "mapped", ignore_errors=True)
        seconds.append(alone(_seconds_to_plan, folder, _Lengths(lengths[lengths <= width]), width))
    board.at_most("Seconds to plan ten million packed records, at worst", max(seconds), 10)


def _seconds_to_plan(folder: Path, recipe: _Lengths, width: int) -> float:
    """From a folder, with nothing cached, to the first step's records and the fingerprint."""
    make, start = jd.Batches, time.perf_counter()
    batches = make(jd.Corpus(folder), recipe, batch_size=_ROWS, pack=width)
    _ = batches.record_ids(0), batches.fingerprint
    return time.perf_counter() - start


def _loading(folder: Path, recipe: Any, data: Data, board: Scoreboard) -> None:
    corpus = jd.Corpus(folder)
    batches = jd.Batches(corpus, recipe, batch_size=_ROWS, pack=_WIDTH)
    example = _GrainExample(recipe.tokenizer.vocab_size)
    for position in batches.record_ids(0)[:, 0].tolist():
        record = corpus[position]
        ours = recipe.to_tokens(record["text"], record["code"], "en")
        assert np.array_equal(example.of_arrays(record)["tokens"], ours), "The work must be equal."

    def counted(loader: Any) -> Iterator[int]:
        return (np.count_nonzero(batch["tokens_segment_ids"]) for batch in loader)

    def packer(workers: int) -> Stream:
        return lambda: counted(_grain(folder, example, workers))

    contenders = {
        "jaxtts_data": {"defaults": lambda: counted(jd.loader(batches))},
        "Grain's first fit": {f"{workers} workers": packer(workers) for workers in (0, 1, 2)},
    }
    rates = race(contenders, data.rounds, data.seconds)
    board.rates("Packed rows", rates, unit="Real tokens")
    us, theirs = (rate.median for rate in rates.values())
    board.at_least("Packed rows: times Grain's first fit", us / theirs, 3)


class _GrainExample(grain.transforms.Map):
    """The flat layout and its loss mask, with no checks."""

    def __init__(self, text_vocab_size: int) -> None:
        self.marks = np.array([[text_vocab_size], [text_vocab_size + 1]], np.int32)
        self.offset = np.int32(text_vocab_size + 2)

    def map(self, blob: bytes) -> dict[str, np.ndarray]:
        return self.of_arrays(safetensors.numpy.load(blob))

    def of_arrays(self, arrays: dict[str, Any]) -> dict[str, np.ndarray]:
        text, codes = arrays["text_ids"], arrays["code"][0] + self.offset
        tokens = np.concatenate([text, self.marks[0], codes, self.marks[1]])
        loss_mask = np.ones(len(tokens), bool)
        loss_mask[: len(text) + 1] = False
        return {"tokens": tokens, "loss_mask": loss_mask}


def _grain(folder: Path, example: _GrainExample, workers: int) -> Any:
    manifest = json.loads((folder / "manifest.json").read_text())
    source = grain.sources.ArrayRecordDataSource(
        [str(folder / shard["path"]) for shard in manifest["shards"]]
    )
    examples = grain.MapDataset.source(source).shuffle(seed=0).repeat().map(example)
    # With records this small, Grain is several times faster without its default threads.
    reading = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    packed = grain.experimental.FirstFitPackIterDataset(
        examples.to_iter_dataset(reading),
        length_struct={"tokens": _WIDTH, "loss_mask": _WIDTH},
        num_packing_bins=_BINS,
    ).batch(_ROWS)
    return packed.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else packed


def _example(corpus: jd.Corpus, board: Scoreboard) -> None:
    """One model, and one budget of positions a step. The streams take turns, step by step."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "colab"))
    import jax
    import train_packed

    mesh = train_packed.all_devices()
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    rows = _EXAMPLE_ROWS * mesh.size
    unpacked = {"batch_tokens": rows * _EXAMPLE_WIDTH, "batch_multiple": mesh.size}
    sizes: dict[str, dict[str, Any]] = {
        "Packed": {"batch_size": rows, "pack": _EXAMPLE_WIDTH},
        "Eight buckets": unpacked,
        "One bucket": unpacked | {"max_shapes": 1},
    }
    totals = {name: Counter[str]() for name in sizes}

    def training(name: str) -> Iterator[None]:
        batches = jd.Batches(corpus, train_packed.RECIPE, **sizes[name])
        state, step, _ = train_packed.make_steps(mesh, train_packed.make_model(width=128))
        step = jd.precompile(step, batches, state, sharding=sharding, progress=False)
        total, stream = totals[name], iter(jd.loader(batches, sharding=sharding))
        total["shapes"] = len(batches.shapes)
        state, _ = jax.block_until_ready(step(state, next(stream)))
        while True:
            start = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, batch := next(stream)))
            total.update(seconds=time.perf_counter() - start, positions=batch["tokens"].size)
            total.update(tokens=int(np.asarray(batch["tokens_lengths"]).sum()))
            yield

    deque(itertools.islice(zip(*map(training, sizes), strict=True), _EXAMPLE_STEPS), maxlen=0)
    print(f"\n### The packed example, on {jax.devices()[0].device_kind}\n")
    print("| Batches | Compilations | Padding | Real tokens/s |\n|---|---|---|---|")
    rates = {name: total["tokens"] / total["seconds"] for name, total in totals.items()}
    for name, total in totals.items():
        padding = 1 - total["tokens"] / total["positions"]
        print(f"| {name} | {total['shapes']} | {padding:.1%} | {rates[name]:,.0f} |")
    print()
    for name in ("Eight buckets", "One bucket"):
        board.note(f"The packed example: times {name.lower()}", rates["Packed"] / rates[name])
