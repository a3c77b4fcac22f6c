"""A recipe of the user's own, on the command line and in a fingerprint."""

import json
import sys

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, write

from ..support import command

RECIPE = """
from dataclasses import dataclass

from jaxtts_data.recipes import Axis, Field, Rule, Spec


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


def test_plan_takes_a_module_and_a_class():
    flags = ["--recipe", "my_recipes:Speakers", "--set", "least=150", "--batch-size", "2"]
    report = json.loads(command("plan", "ann", *flags, "--json").stdout)
    assert (report["records"], report["eligible"]) == (4, 3)
    assert "cannot be imported" in command("plan", "ann", "--recipe", "my_recipes:Nope").stderr


def test_an_array_that_a_recipe_depends_on_is_in_the_fingerprint(tmp_path):
    sys.path.append(str(tmp_path))
    from my_recipes import Speakers

    bob = jd.Corpus("bob")
    among_others = jd.Corpus.concat([jd.Corpus("ann"), bob]).select(speaker="bob")
    alone, second = (jd.Batches(view, Speakers(), batch_size=2) for view in (bob, among_others))
    assert alone[0]["speaker"][0] != second[0]["speaker"][0]
    assert alone.fingerprint != second.fingerprint
