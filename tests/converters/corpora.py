"""Small clips, and ways to convert them and look at the result."""

import io
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import MAIN, command

RATE = 16_000
COMMAND = [sys.executable, "-c", MAIN]
run = command


def noise(seed, samples=800):
    return np.random.default_rng(seed).integers(-9000, 9000, samples).astype(np.int16)


def encoded(samples, format="WAV", subtype=None, rate=RATE, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


def put(path, content):
    """Writes text, bytes, or samples in the format that the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encoded(content, path.suffix[1:].upper())
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put_lines(path, lines):
    return put(path, "".join(f"{line}\n" for line in lines))


@dataclass(frozen=True)
class Clip:
    number: int
    speaker: str
    text: str

    @property
    def audio(self):
        return noise(self.number, 800 + 160 * self.number)


# Quotes that open and never close, and text that a table reader would take for something else.
CLIPS = (
    Clip(0, "19", 'She said "yes", twice.'),
    Clip(1, "19", '"It begins with a quote, and never ends it.'),
    Clip(2, "19", "NA"),
    Clip(3, "26", "007"),
    Clip(4, "26", "Ça a l'air naïf; très bien."),
    Clip(5, "26", 'And here it ends."'),
)
IDS = ["a", "A", "dir/b.1", "../up", "con:?", "é"]


def varied_rows():
    """`CLIPS` with awkward ids, and with and without text, audio and arrays."""
    for id, clip in zip(IDS, CLIPS, strict=True):
        yield Utterance(
            id,
            text=clip.text if clip.number else "",
            speaker=clip.speaker,
            audio=clip.audio if clip.number < 5 else None,
            sample_rate=RATE,
            arrays={"pitch": np.array([np.nan, clip.number])} if clip.number % 2 else {},
            fields={"start": [1, "x", 2.5, None, {"k": [1]}, True][clip.number], "file_name": "f"},
        )


def write_varied(dst):
    write(varied_rows(), dst, metadata={"phones": ["a"]}, shared={"tags/a b": np.eye(2)})
    return dst


def convert(src, dst=None, **options):
    """Converts in this process, to a new folder beside `src`. Returns the corpus and summary."""
    dst = dst or Path(tempfile.mkdtemp(prefix=".corpus", dir=src.parent))
    summary = jd.converters.convert(src, dst, **{"workers": 0, **options})
    return jd.Corpus(dst), summary


def write(utterances, dst, **options):
    summary = jd.converters.write(utterances, dst, **{"workers": 0, **options})
    return jd.Corpus(dst), summary


def column(corpus, name):
    return corpus.column(name).to_pylist()


def pcm(record):
    return np.rint(record["audio"] * 32768).astype(np.int16)


def assert_holds(corpus, clips):
    assert column(corpus, "text") == [clip.text for clip in clips]
    for record, clip in zip(corpus, clips, strict=True):
        assert record["sample_rate"] == RATE
        np.testing.assert_array_equal(pcm(record), clip.audio)


def contents(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return timeless({path.relative_to(folder).as_posix(): path.read_bytes() for path in files})


def timeless(files):
    """Files by name. Manifests that say when their versions were made lose that."""
    return {
        name: re.sub(rb'"time": \d+|"checksum": "\w+"', b"", content)
        if name.endswith("manifest.json") and b'"time": ' in content
        else content
        for name, content in files.items()
    }


def command_after(statement):
    """`COMMAND`, in a process that a statement has set up. `preexec_fn` would fork beside JAX."""
    script = f"import os, resource, signal, sys; {statement}; os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", script, *COMMAND]


def run_limited(limit, size, *arguments):
    line = command_after(f"resource.setrlimit(resource.{limit}, ({size}, {size}))")
    return subprocess.run(
        [*line, *map(str, arguments)], capture_output=True, text=True, timeout=180
    )


def advised(message, *, instead=False):
    """The options that a refusal gives first or, after "If ...", `instead`."""
    advice = re.split(r" If (?:column|the audio) ", str(message))[instead]
    names = r"columns|separator|quoting|time-rate|\w+-column"
    flags = re.findall(rf"--({names}) ('.*?'|[\w,=:]+)", advice)
    return {name.replace("-", "_"): shlex.split(value)[0] for name, value in reversed(flags)}
