import json
import re

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import clip, command, damage, write
from ..text.vocabularies import write_vocabulary


def test_inspect_counts_what_the_corpus_holds(corpus, speech_folder):
    found = json.loads(command("inspect", speech_folder, "--json").stdout)
    assert found == jd.converters.inspect(corpus).to_dict()
    assert found["hours"] == pytest.approx(sum(len(r["audio"]) for r in corpus) / 22050 / 3600)
    assert {name: group["records"] for name, group in found["languages"].items()} == {
        "en": 50,
        "de": 10,
    }
    assert sum(bin_["records"] for bin_ in found["histogram"]) == found["records"] == 60
    text = command("inspect", speech_folder).stdout
    assert re.search(r"4 speakers:\n +voice-0 +15 records", text)
    assert "#####" in text


def test_inspect_counts_rejections_and_copes_without_audio(dst):
    rows = [Utterance(str(n), text="x", speaker=f"s{n}") for n in range(37)]
    shown = str(jd.converters.inspect(write(dst, [*rows, Utterance("")])))
    assert re.search(r"^37 records\n(?s:.*)and 27 more", shown)
    assert "Rejected at conversion: 1\n  blank_id: 1" in shown


def test_plan_gives_the_report_of_batches(corpus, speech_folder, tmp_path):
    vocab, saved = write_vocabulary(tmp_path / "vocab.json"), tmp_path / "buckets.json"
    options = ["--vocab", vocab, "--batch-seconds", 8, "--set", "max_wav_length=60000"]
    result = command("plan", speech_folder, *options, "--save-buckets", saved, "--json")
    recipe = jd.recipes.XTTS(tokenizer=jd.text.XTTSTokenizer(vocab), max_wav_length=60000)
    report = jd.Batches(corpus, recipe, buckets=saved).report()
    found = json.loads(result.stdout)
    assert found["buckets"] == report.buckets
    assert found["excluded"] == {"too_long": (corpus.lengths() > 60000).sum()}
    assert found["padding_by_shapes"]["8"] == report.padding
    listed = command("plan", speech_folder, *options, "--list", "too_long").stdout
    assert listed.split() == report.ids("too_long")


def test_plan_needs_no_option(speech_folder):
    result = command("plan", speech_folder)
    assert result.stdout.startswith("XTTS: 60 of 60 records, 1 shape, endless")
    assert "Pass --vocab" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspect", "nowhere"], 1, "nowhere does not exist"),
        (["demo", "nowhere"], 1, "nowhere does not exist"),
        (["plan", "CORPUS", "--vocab", "nowhere.json"], 1, "nowhere.json"),
        (["plan", "CORPUS", "--set", "speed=2"], 2, "one of XTTS's options: sample_rate"),
        (["plan", "CORPUS", "--epochs", "1", "--weights", "speaker"], 2, "contradicts"),
        (["plan", "CORPUS", "--batch-size", "many"], 2, "--batch-size"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(speech_folder, arguments, status, message):
    result = command(*(speech_folder if word == "CORPUS" else word for word in arguments))
    assert result.returncode == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_the_demo_measures_a_made_up_corpus():
    result = command("demo", "--steps", 40)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("  wav (8, 1, ") == 8
    assert "Compilations: 8 (" in result.stdout
    assert re.search(r"Audio padding: \d+\.\d%\nLoading speed: [\d,]+ clips", result.stdout)


def test_the_demo_uses_a_given_corpus(speech_folder):
    demo = jd.converters.demo(speech_folder, steps=60)
    assert demo.report.records == 60
    assert demo.compilations == len(demo.report.buckets) < demo.dynamic_shapes
    assert demo.padding == pytest.approx(demo.report.padding["samples"], abs=0.02)


def test_plan_joins_corpora_and_verify_speaks_json(speech_folder, own_folder):
    found = json.loads(
        command("plan", speech_folder, own_folder, "--weights", "corpus", "--json").stdout
    )
    assert (found["records"], found["shares"]) == (120, pytest.approx({"0": 0.5, "1": 0.5}))
    damage(own_folder, "clip-3")
    result = command("verify", own_folder, "--json")
    assert (result.returncode, json.loads(result.stdout)["damaged_ids"]) == (1, ["clip-3"])


def test_the_summary_shows_the_first_rejection_and_a_language_may_be_named(tmp_path):
    clips = [clip(0, language=""), clip(0, language="")]
    summary = jd.converters.write(clips, tmp_path / "c", language="German")
    assert "The first: item 2: An earlier row has the id 'clip-0'." in str(summary)
    assert jd.Corpus(tmp_path / "c").languages == ("de",)
