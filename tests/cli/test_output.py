"""What the commands print."""

import re

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, attach, export, verify

from ..support import clip, command, damage, python, xtts


def test_control_characters_are_written_out(tmp_path, caplog):
    evil = "\x1b[2J\x9b\r\n\u202e"
    labels = {"speaker": evil, "split": evil, "fields": {f"f{evil}": 1}}
    utterances = [clip(n, 0.1 + n, id=f"{evil}{n}", **labels) for n in range(3)]
    utterances += [clip(3), Utterance(f"gone{evil}", audio=tmp_path / evil)]
    path = tmp_path / f"c{evil}"
    summary = jd.converters.write(utterances, path, workers=0)
    batches = jd.Batches(jd.Corpus(path), xtts(), batch_size=1, weights="speaker")
    shown = [summary, summary.first_rejection, batches.report(), jd.converters.inspect(path)]
    shown += [verify(path), export(path, tmp_path / f"e{evil}")]
    shown += [attach(path, "x", {evil: [1], "clip-3": [1]})]
    shown += [command("plan", path, "--list", "too_short").stdout]
    for text in map(str, shown):
        assert r"\x1b[2J\x9b\r\n\u202e" in text
        assert not set(text) & set(evil) - set("[2J\n")
    with pytest.raises(jd.CorpusError, match=re.escape(r"\x1b[2J\x9b\r")):
        jd.Corpus(tmp_path / evil)
    damage(path, "clip-3")
    list(jd.Batches(jd.Corpus(path), xtts(), batch_size=3, epochs=1, on_error="mask"))
    assert r"c\x1b[2J" in caplog.messages[-1]


def test_the_version_is_printed():
    assert re.fullmatch(r"jaxtts-data \d+\.\d+\.\d+\n", command("--version").stdout)


def test_help_imports_no_framework_and_no_extractors_library():
    script = """
import contextlib, sys
from jaxtts_data.cli import main
def help(*words):
    sys.argv[1:] = [*words, "--help"]
    with contextlib.suppress(SystemExit):
        main()
help()
print("At first:", {"numpy", "pyarrow"} & set(sys.modules))
for words in ("convert", "compute", "compute codes", "edit", "plan", "preview", "demo"):
    help(*words.split())
heavy = {"jax", "grain", "torch", "transformers", "onnxruntime", "pocketsphinx", "scipy"}
print(heavy & set(sys.modules))
"""
    shown = python("-c", script).stdout
    for words in ("At first: set()", "--text-column", "transcript", "--codebooks", "--pack"):
        assert words in shown
    assert shown.endswith("set()\n")
