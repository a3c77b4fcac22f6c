"""Small corpora and recipes that the tests make for themselves."""

import contextlib
import dataclasses
import io
import logging
import re
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.cli import main
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import Axis, Field, Spec

RATE = 22050
MAIN = "from jaxtts_data.cli import main; main()"
CHARACTERS = jd.text.CharacterTokenizer()


def noise(seed, samples):
    """16-bit samples, none of them zero, so that padding can be told from audio."""
    return (np.random.default_rng(seed).integers(-9000, 9000, samples) | 1).astype(np.int16)


def write(folder, utterances, **options):
    jd.converters.write(utterances, folder, **{"workers": 0, **options})
    return jd.Corpus(folder)


def clip(number, seconds=1.0, **labels):
    rate = labels.setdefault("sample_rate", RATE) or RATE
    labels.setdefault("text", "some words " * (1 + int(seconds * 2)) + "end.")
    labels.setdefault("language", "en")
    labels.setdefault("audio", noise(number, round(seconds * rate)))
    return Utterance(labels.pop("id", f"clip-{number}"), **labels)


def speech(count=60):
    """Clips of 0.5 to 3 s by four speakers. One in six is German."""
    seconds = np.random.default_rng(0).uniform(0.5, 3, count)
    return [
        clip(n, seconds[n], speaker=f"voice-{n % 4}", language="en" if n % 6 else "de")
        for n in range(count)
    ]


def xtts(**options):
    defaults = {"min_conditioning_length": 4000, "max_conditioning_length": 8000}
    return jd.recipes.XTTS(**{"tokenizer": CHARACTERS, **defaults, **options})


@dataclasses.dataclass(frozen=True)
class Lengths:
    """A recipe with any lengths and no data, for the tests of planning."""

    frames: np.ndarray
    tokens: np.ndarray | None = None
    multiple: int = 1

    def spec(self, corpus):
        axes = {"frames": Axis(np.asarray(self.frames), self.multiple, per_second=100)}
        if self.tokens is not None:
            axes["tokens"] = Axis(np.asarray(self.tokens), 8)

        def example(record, row):
            lengths = {name: axis.lengths[row.position] for name, axis in axes.items()}
            return {name: np.full(n, row.random.integers(1, 100)) for name, n in lengths.items()}

        fields = {name: Field((name,), "int8", lengths=f"{name}_lengths") for name in axes}
        return Spec(axes=axes, example=example, fields=fields, arrays=())


def first(corpus, count):
    return corpus.select(np.arange(len(corpus)) < count)


def drawn(batches, steps=None, start=0):
    """The planned records of some steps, filler included."""
    steps = len(batches) if steps is None else steps
    return np.concatenate([batches.record_ids(start + step) for step in range(steps)])


def rows(batches, steps=None):
    """The real rows of some steps, each as a dict."""
    for step in range(len(batches) if steps is None else steps):
        batch = batches[step]
        for row in np.flatnonzero(batch["example_mask"]):
            yield {key: value[row] for key, value in batch.items()}


class Scripted:
    """A random stream that gives the draws that a test names, and notes their ranges."""

    def __init__(self, *draws):
        self.draws, self.ranges = list(draws), []

    def integers(self, low, high, *, endpoint):
        self.ranges.append((low, high - (not endpoint)))
        assert low <= self.draws[0] <= self.ranges[-1][1]
        return self.draws.pop(0)


def assert_same(one, other):
    assert one.keys() == other.keys()
    for key in one:
        np.testing.assert_array_equal(one[key], other[key], err_msg=key, strict=True)


def flip_bit(folder, needle):
    """Damages the record that holds some bytes, and returns its shard."""
    for shard in sorted(folder.glob("shards/*.arrayrecord")):
        data = bytearray(shard.read_bytes())
        if (place := data.find(needle)) >= 0:
            data[place] ^= 1
            shard.write_bytes(data)
            return shard
    raise AssertionError(f"No shard holds {needle!r}.")


def damage(folder, id_):
    """Flips a bit of a record's labels, and one at the start of each of its arrays."""
    shard = flip_bit(folder, f'"id":"{id_}"'.encode())
    data = bytearray(shard.read_bytes())
    found = data.index(f'#id":"{id_}"'.encode())
    start = data.rindex(b'{"__metadata__"', 0, found)
    size = int.from_bytes(data[start - 8 : start], "little")
    for offset in re.findall(rb'"data_offsets":\[(\d+),', data[start : start + size]):
        first = start + size + int(offset)
        data[first + 24 * (first // 65_536 - start // 65_536)] ^= 1  # Past ArrayRecord's headers.
    shard.write_bytes(data)
    return shard


@contextlib.contextmanager
def as_a_large_job():
    """Inside this, work that picks its workers by its size gets processes, and must use them."""
    with (
        mock.patch("jaxtts_data.jobs.workers_for", return_value=2),
        mock.patch("subprocess.Popen", wraps=subprocess.Popen) as started,
    ):
        yield
    assert started.called


def command(*arguments, cwd="."):
    """Runs `jaxtts-data` in this process. An error that would print a traceback is raised here."""
    line = ["jaxtts-data", *map(str, arguments)]
    root = logging.getLogger()
    with (
        contextlib.chdir(cwd),
        mock.patch.object(sys, "argv", line),
        # Without pytest's handlers, this is the one that would write warnings to standard error.
        mock.patch.object(root, "handlers", [*root.handlers, logging.lastResort]),
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit) as ending,
    ):
        main()
    status = ending.value.code or 0
    return subprocess.CompletedProcess(line, status, output.getvalue(), ours(errors.getvalue()))


def command_process(*arguments, **options):
    """Runs `jaxtts-data` in a process of its own, with the options of `subprocess.run`."""
    return python("-c", MAIN, *arguments, **options)


def finish_caching():
    """Waits for the shards that are being copied to the cache."""
    for thread in threading.enumerate():
        if thread.name == "jaxtts-cache":
            thread.join()


def python(*arguments, **options):
    line = [sys.executable, *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=180, **options)
    result.stderr = ours(result.stderr)
    return result


def ours(errors):
    """Standard error without the notice that importing Grain prints beside an older JAX."""
    return re.sub(r"WARNING:absl:Grain multiprocess worker profiling .*\n", "", errors)
