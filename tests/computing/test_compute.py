import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data import jobs
from jaxtts_data.corpus import methods
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.corpus.provenance import computed
from jaxtts_data.recipes import Axis, Field, Spec

from ..support import command, damage, drawn, write
from .conftest import clips
from .extractors import Doubled, Given, Heard, Letters

LETTERS = "tests.computing.extractors:Letters"


@dataclass(frozen=True)
class Reads:
    """A recipe of one array."""

    name: str

    def spec(self, corpus):
        return Spec(
            axes={"n": Axis(corpus.lengths(self.name))},
            example=lambda record, row: {self.name: record[self.name]},
            fields={self.name: Field(("n",), "int32", lengths="lengths")},
            arrays=[self.name],
        )


def compute(path, extractor, **options):
    done = jd.compute(path, extractor, **{"workers": 0, **options})
    assert jd.converters.verify(path).problems == ()
    return done


def outputs(path):
    return computed(view_of(jd.Corpus(path)))


def letters(record):
    return bytes(record["letters"].tolist()).decode()


def test_arrays_fields_and_how_they_were_made_are_stored(path):
    audio = {file: file.read_bytes() for file in path.glob("shards/*")}
    assert compute(path, Letters()).computed == 4
    corpus = jd.Corpus(path)
    assert letters(corpus[1]) == "two words"
    assert corpus[1]["words"] == [["two", 0.5], ["words", 0.5]]
    np.testing.assert_array_equal(corpus[1]["peaks"], np.abs(corpus[1]["audio"][::80]))
    assert corpus.metadata == {"offset": 0}
    how = outputs(path)["peaks"]
    assert (how.extractor, how.model, how.frame_rate) == ("Letters", "counting 1", 100)
    assert (how.options, how.reads) == ({"offset": 0, "upper": False}, ("audio", "text"))
    assert audio == {file: file.read_bytes() for file in audio}


def test_only_appended_records_are_computed_and_then_nothing(path, log):
    compute(path, Letters())
    write(path, clips(["five"], 4), append=True)
    assert "Compute it with" in str(
        jd.Batches(jd.Corpus(path), Reads("letters"), batch_size=2).report()
    )
    assert compute(path, Letters(log=log)).computed == 1
    manifest = (path / "manifest.json").read_bytes()
    assert "Nothing to do" in str(compute(path, Letters(log=log)))
    assert (path / "manifest.json").read_bytes() == manifest
    assert log.read_text() == "c4\n"
    assert [letters(r) for r in jd.Corpus(path)] == ["one", "two words", "three", "four", "five"]


def test_an_edit_makes_values_stale_down_the_chain_until_the_named_command_runs(path, tmp_path):
    compute(path, Letters(upper=True))
    compute(path, Doubled())
    jd.edit(path, {"id": ["c2"], "text": ["new"]})
    assert "words" not in jd.Corpus(path)[2]
    for name in ("letters", "doubled"):
        batches = jd.Batches(jd.Corpus(path), Reads(name), batch_size=2, epochs=1)
        assert set(drawn(batches)) - {-1} == {0, 1, 3}
        assert f"stale_{name}" in batches.report().excluded
        assert outputs(path)[name].command in str(batches.report())
    assert compute(path, Doubled()).passed_over == {"whose 'letters' is stale": 1}
    for line in outputs(path)["doubled"].command.split("; "):
        assert "for 1 record of" in command(*shlex.split(line)[1:], "--workers", 0).stdout
    write(tmp_path / "fresh", clips(["one", "two words", "new", "four"]))
    compute(tmp_path / "fresh", Letters(upper=True))
    compute(tmp_path / "fresh", Doubled())
    assert repr(jd.Corpus(path)) == repr(jd.Corpus(tmp_path / "fresh"))
    assert not any(output.stale.any() for output in outputs(path).values())


def test_a_replaced_input_makes_stale_only_what_differs(path):
    jd.edit(path, {"id": ["c0"], "text": ["ONE"]})
    compute(path, Letters())
    compute(path, Doubled())
    compute(path, Letters(upper=True), overwrite=True)
    assert outputs(path)["doubled"].stale.tolist() == [False, True, True, True]
    compute(path, Doubled())
    jd.converters.attach(path, "letters", {"c0": np.arange(3)}, overwrite=True)
    assert "letters" not in outputs(path)
    assert outputs(path)["doubled"].stale.all()


def test_other_options_and_others_values_need_overwrite(path):
    compute(path, Letters())
    with pytest.raises(jd.CorpusError, match=r"offset=0 \(now 1\).*--overwrite"):
        compute(path, Letters(offset=1))
    before = set(path.glob("shards/computed*"))
    compute(path, Letters(offset=1), overwrite=True)
    assert letters(jd.Corpus(path)[0]) == "pof"
    jd.converters.prune(path, keep=1)
    assert len(set(path.glob("shards/computed*"))) == len(before)
    jd.converters.attach(path, "doubled", {"c0": np.zeros(1)})
    with pytest.raises(jd.CorpusError, match="was not computed here"):
        compute(path, Doubled())
    compute(path, Doubled(), overwrite=True)
    assert jd.Corpus(path).arrays["doubled"] == np.int32


def test_replacing_one_output_removes_those_that_were_made_with_it(path):
    compute(path, Letters())
    parts = {"extract": lambda _, records: [{"letters": [1]}] * len(records)}
    compute(path, Given({"reads": ["text"], "arrays": ["letters"], **parts}), overwrite=True)
    corpus = jd.Corpus(path)
    assert list(outputs(path)) == ["letters"]
    assert not {"peaks", "words"} & {*corpus[0], *corpus.arrays}
    assert not [name for name in corpus.columns if name.startswith(("peaks", "words"))]


def test_values_of_their_own_stay(path):
    compute(path, Letters())
    write(path, clips(["five"], 4, arrays={"letters": np.array([55], np.int32)}), append=True)
    jd.edit(path, [{"id": "c0", "text": "new", "words": ["mine"]}])
    assert compute(path, Letters()).computed == 2
    corpus = jd.Corpus(path)
    assert (letters(corpus[0]), corpus[0]["words"]) == ("new", ["mine"])
    assert (letters(corpus[4]), corpus[4]["words"]) == ("7", [["five", 0.5]])


def test_failures_have_reasons_and_wait_for_an_edit(dst, log):
    write(dst, clips(["one", "silent", "raise", "four"]))
    assert compute(dst, Letters()).failed == {"no_speech": 1, "extractor_error": 1}
    again = compute(dst, Letters(log=log))
    assert not log.exists()
    assert again.failures[1]["message"] == "ZeroDivisionError: oh"
    assert "c1: Nothing is said." in str(again)
    assert "Nothing is said." in str(
        jd.Batches(jd.Corpus(dst), Reads("letters"), batch_size=2).report()
    )
    jd.edit(dst, {"id": ["c0", "c1"], "text": ["silent", "two"]})
    assert [f["id"] for f in compute(dst, Letters()).failures] == ["c0", "c2"]
    assert ["letters" in record for record in jd.Corpus(dst)] == [False, True, False, True]


def test_a_run_that_fails_everywhere_neither_blocks_nor_replaces_another(path):
    def fail(model, records):
        return [jd.extractors.Failure("no_file", "It has no file.")] * len(records)

    failing = Given({"reads": ["text"], "arrays": ["letters"], "extract": fail})
    assert compute(path, failing).failed == {"no_file": 4}
    assert compute(path, Letters()).computed == 4
    with pytest.raises(jd.InputError, match=r"nothing was replaced.*It has no file"):
        compute(path, failing, overwrite=True)
    assert letters(jd.Corpus(path)[0]) == "one"
    jd.edit(path, {"id": ["c0", "c1", "c2", "c3"], "text": ["silent"] * 4})
    assert compute(path, Letters()).failed == {"no_speech": 4}
    assert list(jd.Corpus(path).arrays) == ["audio"]


def test_a_damaged_record_fails_alone(path):
    damage(path, "c1")
    done = jd.compute(path, Letters(), workers=0)
    assert (done.computed, done.failed) == (3, {"damaged": 1})


def test_an_extractor_that_always_raises_changes_nothing_and_can_be_mended(path):
    parts = {"reads": ["text"], "fields": ["n"]}
    with pytest.raises(jd.InputError, match=r"every record.*KeyError"):
        compute(path, Given({**parts, "extract": lambda _, rs: [r["txt"] for r in rs]}))
    mended = Given({**parts, "extract": lambda _, rs: [{"n": len(r["text"])} for r in rs]})
    assert compute(path, mended).computed == 4
    assert jd.Corpus(path).column("n").to_pylist() == [3, 9, 5, 4]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"reads": ["caption"]}, "reads 'caption', but"),
        ({"reads": "text"}, "list of names"),
        ({"arrays": ["audio"]}, "cannot name"),
        ({"fields": ["text"]}, "also reads"),
        ({"pads": True}, "batches of clips"),
        ({"only": [True]}, "one boolean"),
        ({"extract": lambda _, records: []}, "0 results for 4"),
        ({"extract": lambda _, records: [{"b": 1}] * 4}, "dict of 'a', not 'b'"),
        ({"extract": lambda _, records: [{"a": "x"}] * 4}, "must hold numbers"),
    ],
)
def test_a_broken_contract_is_named(path, parts, message):
    with pytest.raises(jd.Error, match=message):
        compute(path, Given({"reads": ["text"], "arrays": ["a"], "extract": list, **parts}))
    assert not outputs(path)


def test_a_models_text_is_marked_until_it_is_edited(dst):
    write(dst, clips(["one", "", ""]))
    compute(dst, Heard())
    assert [r.get("text_labelled_by") for r in jd.Corpus(dst)] == [None, "ear", "ear"]
    jd.edit(dst, {"id": ["c1", "c2"], "text": ["mine", "by ear"]})
    compute(dst, Heard("better"), overwrite=True)
    found = [(record["text"], record.get("text_labelled_by")) for record in jd.Corpus(dst)]
    assert found == [("one", None), ("mine", None), ("by better", "better")]


def test_shared_arrays_are_renewed_when_they_differ(path):
    def tags(*names):
        return Given({"reads": [], "shared": lambda _: {name: np.ones(2) for name in names}})

    assert compute(path, tags("a")).shared == 1
    assert "Nothing to do" in str(compute(path, tags("a")))
    compute(path, tags("b", "c"))
    assert sorted(jd.Corpus(path).shared) == ["b", "c"]


def test_a_corpus_of_format_1_is_computed_edited_and_then_upgraded(dst):
    shutil.copytree(Path(__file__).parents[1] / "released/v1/corpus", dst)
    first = jd.Corpus(dst)[0]
    compute(dst, Letters())
    jd.edit(dst, [{"id": first["id"], "text": "new", "score": 1}])
    assert compute(dst, Letters()).computed == 1
    assert jd.converters.upgrade(dst).shards
    assert jd.converters.verify(dst).ok
    record = jd.Corpus(dst)[0]
    assert (record["text"], letters(record), record["score"]) == ("new", "new", 1)
    np.testing.assert_array_equal(record["audio"], first["audio"])


def test_a_recipe_names_the_command_that_it_needs(path):
    with pytest.raises(jd.OptionError, match=f"jaxtts-data compute {path} --for naturalspeech2"):
        jd.Batches(jd.Corpus(path), jd.recipes.NaturalSpeech2(), batch_size=2)


def test_an_extractors_fields_are_flags(path):
    shown = " ".join(command("compute", LETTERS, "--help").stdout.split())
    assert "What to add to each letter." in shown
    result = command("compute", "--workers", 0, path, LETTERS, "--offset", 1, "--upper")
    assert result.returncode == 0, result.stderr
    assert letters(jd.Corpus(path)[0]) == "POF"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one extractor"),
        (["pich", "--fmin", 60], "'pich' is not an extractor"),
        (["pitch", "--for", "capspeech"], "Name one extractor"),
        (["pitch", "--codebooks", 2], "--codebooks"),
        (["codes", "--codec-model", "x"], "compute codes --help"),
        (["--for", "xtts"], "--for must be"),
        (["no_such_module:Thing"], "cannot be imported"),
        (["pitch", "--workers", -1], "workers must be"),
    ],
)
def test_wrong_usage_is_explained(path, arguments, message):
    result = command("compute", path, *arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_later_revision_renews_its_own_values_alone(path):
    def counting(revision):
        def extract(model, records):
            return [{"n": revision}] * len(records)

        return Given({"reads": ["text"], "fields": ["n"], "extract": extract, "revision": revision})

    compute(path, counting(1))
    jd.edit(path, {"id": ["c0"], "n": [7]})
    with pytest.raises(jd.CorpusError, match="outside this selection"):
        jd.compute(jd.Corpus(path).select(ids="c1"), counting(2), workers=0)
    assert compute(path, counting(2)).corpus.column("n").to_pylist() == [7, 2, 2, 2]
    with pytest.raises(jd.CorpusError, match=r"by revision 2 of its extractor \(now 1\)"):
        compute(path, counting(1))


def test_a_corrected_built_in_extractor_leaves_stale_values_that_a_run_still_reads(
    path, monkeypatch, caplog
):
    recipe = jd.recipes.TextToSpeech(arrays={"pitch": -1})
    before = jd.Batches(compute(path, jd.extractors.Pitch()).corpus, recipe, batch_size=2)
    monkeypatch.setitem(methods.REVISIONS, "pitch", 9)
    corpus = jd.Corpus(path)
    assert corpus.computed["pitch"].stale.all()
    assert jd.Batches(corpus, recipe, batch_size=2).fingerprint == before.fingerprint
    assert corpus.computed["pitch"].command in caplog.text
    done = compute(path, jd.extractors.Pitch())
    assert (done.computed, done.stale) == (4, {})


def test_a_vocabulary_may_grow_but_not_change(path):
    def with_ids(**ids):
        parts = {"reads": [], "arrays": ["a"], "extract": lambda _, rs: [{"a": [0]}] * len(rs)}
        return Given(parts | {"metadata": {"ids": ids}})

    compute(path, with_ids(a=0))
    write(path, clips(["five"], 4), append=True)
    with pytest.raises(jd.CorpusError, match=r"'a' is 0 \(now 1\)"):
        compute(path, with_ids(a=1))
    assert compute(path, with_ids(b=1)).corpus.metadata == {"ids": {"a": 0, "b": 1}}


@pytest.mark.parametrize(
    ("parts", "workers"), [({}, 8), ({"load": str}, 1), ({"load": str, "cpu_only": True}, 8)]
)
def test_only_a_model_on_a_gpu_gets_a_single_worker(path, monkeypatch, parts, workers):
    asked, run = [], jobs.run

    def noting(*arguments, workers, **options):
        asked.append(workers)
        return run(*arguments, workers=0, **options)

    monkeypatch.setattr(jobs, "run", noting)
    monkeypatch.setattr("jaxtts_data.commands.compute.available_cores", lambda: 8)
    parts = parts | {"reads": [], "fields": ["n"], "extract": lambda _, rs: [{"n": 1}] * len(rs)}
    jd.compute(path, Given(parts), device="cuda")
    assert asked == [workers]


def test_a_stale_array_is_in_no_record_and_can_be_attached_anew(path):
    compute(path, Letters())
    corpus = jd.edit(path, {"id": ["c1"], "text": ["new"]}).corpus
    assert ["letters" in record for record in corpus] == [True, False, True, True]
    done = jd.converters.attach(path, "letters", {"c1": np.array([55])}, append=True)
    assert letters(done.corpus[1]) == "7"
