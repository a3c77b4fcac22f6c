"""The work of a run that was stopped: when it is used again, and that nothing else discards it."""

import importlib
import itertools
import sys
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import write
from .extractors import Given

MINE = """
from dataclasses import dataclass
import jaxtts_data as jd
import helpers_of_mine

stop_at = []

def value(id):
    if id in stop_at:
        raise KeyboardInterrupt
    return helpers_of_mine.SETTINGS["value"]

def prepare(utterance):
    return utterance.replace(fields={"score": value(utterance.id)})

@dataclass(frozen=True)
class Score:
    def extraction(self, corpus):
        def extract(model, records):
            return [{"score": value(record["id"])} for record in records]
        return jd.extractors.Extraction(reads=["text"], fields=["score"], extract=extract)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a user's module afresh, with a value in a second module."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("jaxtts_data.converters.pipeline.tasks._TASK_ROWS", (30, 30))

    def forget():
        for name in ("mine", "helpers_of_mine"):
            sys.modules.pop(name, None)

    def load(value, stop_at=None):
        forget()
        (tmp_path / "mine.py").write_text(MINE)
        (tmp_path / "helpers_of_mine.py").write_text(f"SETTINGS = {{'value': {value!r}}}")
        importlib.invalidate_caches()
        mine = importlib.import_module("mine")
        mine.stop_at.append(stop_at)
        return mine

    yield load
    forget()


def utterances(**more):
    return [Utterance(f"u{n}", text="Hi.", **more) for n in range(100)]


def computing(path, mine, overwrite):
    return jd.compute(path, mine.Score(), workers=0, overwrite=overwrite).reused


def writing(path, mine, overwrite):
    items = utterances(prepare=mine.prepare)
    return jd.converters.write(items, path, workers=0, overwrite=overwrite).reused_shards


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("value", ["faulty", "mended"])
@pytest.mark.parametrize("work", [computing, writing])
def test_stopped_work_is_kept_unless_the_code_has_changed(dst, load, work, value, overwrite):
    if work is computing:
        write(dst, utterances())
    with pytest.raises(KeyboardInterrupt):
        work(dst, load("faulty", "u70"), overwrite)
    assert bool(work(dst, load(value), overwrite)) == (value == "faulty")
    assert set(jd.Corpus(dst).column("score").to_pylist()) == {value}


SCRIPT = """
import argparse, dataclasses, functools
import jaxtts_data as jd

{setting}

def extract(model, records, value):
    if stops(records):
        raise KeyboardInterrupt
    return [{{"score": value()}} for _ in records]

@dataclasses.dataclass(frozen=True)
class Score:
    def extraction(self, corpus):
        work = functools.partial(extract, value=value)
        return jd.extractors.Extraction(reads=["text"], fields=["score"], extract=work)
"""


@pytest.mark.parametrize("value", ["faulty", "mended"])
@pytest.mark.parametrize(
    "setting",
    [
        "SETTINGS = {{'values': [{0!r}]}}\ndef value(): return SETTINGS['values'][0]",
        "args = argparse.Namespace(name={0!r}, workers={1})\ndef value(): return args.name",
        "def giving(name): return lambda: name\nvalue = giving({0!r})",
        "def value(*, name={0!r}): return name",
        "value = functools.partial(str, {0!r})",
    ],
)
def test_stopped_work_is_kept_unless_a_scripts_settings_have_changed(dst, setting, value):
    def run(value, workers, stop_at):
        def stops(records):
            return any(record["id"] == stop_at for record in records)

        script = {"__name__": "__main__", "stops": mock.Mock(side_effect=stops)}
        exec(SCRIPT.format(setting=setting.format(value, workers)), script)
        return jd.compute(dst, script["Score"](), workers=0)

    write(dst, utterances())
    with pytest.raises(KeyboardInterrupt):
        run("faulty", 8, "u70")
    assert bool(run(value, 2, None).reused) == (value == "faulty")
    assert set(jd.Corpus(dst).column("score").to_pylist()) == {value}


@pytest.mark.parametrize("work", [computing, writing])
def test_overwrite_trusts_no_plain_run_of_your_own_code(dst, load, work):
    if work is computing:
        write(dst, utterances())
    with pytest.raises(KeyboardInterrupt):
        work(dst, load("faulty", "u70"), overwrite=False)
    assert not work(dst, load("faulty"), overwrite=True)


def test_a_command_that_changes_nothing_makes_no_version_and_keeps_stopped_work(dst, load):
    write(dst, utterances())
    jd.converters.attach(dst, "x", {"u0": np.ones(2)})
    size = Given({"reads": [], "fields": ["n"], "extract": lambda _, rs: [{"n": 1}] * len(rs)})
    jd.compute(dst, size, workers=0)
    with pytest.raises(KeyboardInterrupt):
        computing(dst, load("a", "u70"), overwrite=False)
    manifest = (dst / "manifest.json").read_bytes()
    for refused in (
        lambda: jd.converters.attach(dst, "y", dst / "no_such_folder"),
        lambda: jd.converters.attach(dst, "y", {"u0": [1], "unknown": [1]}, strict=True),
        lambda: write(dst, utterances(), append=True),
        lambda: write(dst, utterances()),
        lambda: write(dst, [], overwrite=True),
        lambda: write(dst, ["no utterance"], append=True),
        lambda: write(dst, utterances(), append=True, strict=True),
        lambda: jd.edit(dst, {"id": ["unknown"], "text": ["a"]}),
    ):
        with pytest.raises(jd.Error):
            refused()
    jd.converters.upgrade(dst)
    jd.edit(dst, {"id": ["u0"], "text": ["Hi."]})
    jd.converters.attach(dst, "x", {"u0": np.ones(2)}, overwrite=True)
    jd.compute(dst, size, workers=0, overwrite=True)
    assert (dst / "manifest.json").read_bytes() == manifest
    assert computing(dst, load("a"), overwrite=False) == 60


def test_stopped_work_outlasts_other_changes_and_only_what_they_touch_is_redone(dst, load, caplog):
    write(dst, utterances())
    with pytest.raises(KeyboardInterrupt):
        jd.compute(dst, load("a", "u95").Score(), workers=0)
    jd.edit(dst, {"id": ["u0"], "text": ["Other."]})
    jd.converters.attach(dst, "x", {"u0": np.ones(2)})
    size = Given({"reads": [], "fields": ["n"], "extract": lambda _, rs: [{"n": 1}] * len(rs)})
    jd.compute(dst, size, workers=0)
    write(dst, [Utterance("new", text="Hi.")], append=True)
    jd.converters.prune(dst, keep=1)
    assert computing(dst, load("a"), overwrite=False) == 60
    assert "Cannot use 1 of a stopped run's 3 tasks" in caplog.text
    assert jd.converters.verify(dst).ok
    assert not (dst / "unfinished").exists()


def test_the_log_of_a_long_run_has_its_total(dst, load, monkeypatch, capsys):
    write(dst, utterances())
    clock = itertools.count(step=31)
    monkeypatch.setattr("rich.console.monotonic", lambda: next(clock))
    jd.compute(dst, load("a").Score(), workers=0, progress=True)
    assert "Computing Score: 60 of 100" in capsys.readouterr().err


def test_a_refused_append_and_a_prune_keep_the_shards_of_a_stopped_one(dst, load):
    write(dst, [Utterance("first", text="Hi.")])
    jd.edit(dst, split="train")
    items = utterances(prepare=load("a", "u70").prepare)
    with pytest.raises(KeyboardInterrupt):
        jd.converters.write(items, dst, workers=0, append=True)
    with pytest.raises(jd.InputError, match="duplicate_id"):
        write(dst, [Utterance("first", text="Hi.")], append=True)
    assert jd.converters.prune(dst, keep=1).removed == (1,)
    with pytest.raises(jd.CorpusError, match="was interrupted"):
        jd.edit(dst, language="en")
    items = utterances(prepare=load("a").prepare)
    assert jd.converters.write(items, dst, workers=0, append=True).reused_shards == 2
