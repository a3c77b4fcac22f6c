"""A recipe of the user's own, on the command line and in a fingerprint."""

import json
import sys
from pathlib import Path

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, write

from ..support import command

RECIPE = """
from dataclasses import dataclass

from jaxtts_data.recipes import Axis, Extended, Field, Rule, Spec


@dataclass(frozen=True)
class Speakers:
    least: int = 0

    def spec(self, corpus):
        ids = corpus.column("speaker_id").to_numpy()
        return Spec(
            axes={"samples": Axis(corpus.lengths())},
            example=lambda record, row: {"speaker": ids[row.position]},
            fields={"speaker": Field((), "int32")},
            exclude=[Rule("short", corpus.lengths() < self.least)],
            depends_on={"speaker ids": ids},
        )


ready = Extended(Speakers(least=150), fields=["duration"])
number = 5


def make(least):
    return Speakers(least)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_recipes.py").write_text(RECIPE)
    for name in ("ann", "bob"):
        clips = (
            Utterance(f"{name}{n}", speaker=name, audio=[0.0] * 100 * n, sample_rate=8000)
            for n in range(1, 5)
        )
        write(clips, tmp_path / name, workers=0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_recipes", None)


@pytest.mark.parametrize("flags", ["Speakers --set least=150", "make --set least=150", "ready"])
def test_plan_and_preview_take_a_class_a_function_or_an_instance(flags):
    flags = f"--batch-size 2 --recipe my_recipes:{flags}".split()
    report = json.loads(command("plan", "ann", *flags, "--json").stdout)
    assert (report["records"], report["eligible"]) == (4, 3)
    assert command("preview", "ann", *flags).returncode == 0
    assert "speaker = 0" in Path("preview.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("my_recipes:Nope", "cannot be imported"),
        ("my_recipes.py:ready", "Leave out the .py"),
        ("my_recipes", "module:name"),
        ("my_recipes:number", "not a recipe"),
        ("my_recipes:make", "needs --set least=N"),
        ("my_recipes:make --set most=1", "options: least."),
        ("my_recipes:ready --set least=1", "has its options already"),
    ],
)
def test_a_wrong_name_is_wrong_usage(flags, words):
    result = command("plan", "ann", "--recipe", *flags.split())
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_an_array_that_a_recipe_depends_on_is_in_the_fingerprint(tmp_path):
    sys.path.append(str(tmp_path))
    from my_recipes import Speakers

    bob = jd.Corpus("bob")
    among_others = jd.Corpus.concat([jd.Corpus("ann"), bob]).select(speaker="bob")
    alone, second = (jd.Batches(view, Speakers(), batch_size=2) for view in (bob, among_others))
    assert alone[0]["speaker"][0] != second[0]["speaker"][0]
    assert alone.fingerprint != second.fingerprint
