import collections
import dataclasses
import re

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.recipes import Axis, Field, Spec

from .. import support
from ..recipes.cases import CASES
from ..support import CHARACTERS, clip, command, first, noise, write, xtts
from .pages import parse


def page(source, **options):
    return parse(jd.converters.preview(source, **{"rows": 2, "sample": 0, **options}).html)


def cards(source, **options):
    return page(source, **options).one("rows").all("card")


@pytest.mark.parametrize("name", CASES)
def test_every_recipe_shows_its_buckets_exclusions_and_rows(cases, name):
    case = cases[name]
    batches = jd.Batches(case.corpus, case.recipe, batch_size=4, max_shapes=3)
    shown, report = page(batches, step=5), batches.report()
    assert len(shown.all("edge")) == len(batches.buckets)
    for reason in report.excluded:
        assert repr(report.ids(reason)[0]) in shown.one("report").text
    assert "Rejected at conversion" in shown.one("corpus").text
    rows = shown.one("rows").all("card")
    ids = [case.corpus[n]["id"] for n in batches.record_ids(5)[:2]]
    assert [card.one("b").text for card in rows] == ids
    assert all(card.all("img") for card in rows)
    assert bool(shown.all("audio")) == (name not in ("NaturalSpeech2", "CodecLM", "FastSpeech"))


def test_the_prompt_and_padding_are_drawn_where_the_batch_has_them(corpus):
    batches = jd.Batches(corpus, xtts(), batch_size=4, compact=True)
    batch = jd.Batches(corpus, xtts(), batch_size=4)[7]
    for row, card in enumerate(cards(batches, step=7)):
        tracks, width = card.tracks(), batch["wav"].shape[-1]
        (start, end), length = batch["cond_idxs"][row], batch["wav_lengths"][row]
        expected = {"left": start / width, "width": (end - start) / width}
        assert tracks["wav"].one("mark").style == pytest.approx(expected, abs=1e-3)
        assert tracks["wav"].one("img").style["width"] == pytest.approx(length / width, abs=1e-3)
        assert tracks["wav"].seconds() == pytest.approx(length / 22050, abs=0.1)
        assert tracks["conditioning"].seconds() == pytest.approx((end - start) / 22050, abs=0.1)
        assert tracks["padded_text"].one("text").text == corpus[batch["record_id"][row]]["text"]


def test_a_prompt_from_another_clip_is_not_marked_on_this_one(corpus):
    (card,) = cards(jd.Batches(corpus, xtts(prompt="speaker"), batch_size=1))
    assert "conditioning" in card.tracks()
    assert not card.all("mark")


def test_a_noisy_segment_is_marked_on_its_record(corpus):
    recipe = jd.recipes.WaveGrad(use_noise_augment=True)
    batches = jd.Batches(corpus, recipe, batch_size=1)
    whole, segment = corpus[batches.record_ids(0)[0]]["audio"], batches[0]["audio"][0]
    start = np.correlate(whole, segment[:512]).argmax()
    mark = cards(batches)[0].tracks()["record"].one("mark")
    assert mark.style["left"] == pytest.approx(start / len(whole), abs=1e-3)


def test_codes_have_their_prompt_marked_and_phones_are_named(cases):
    case = cases["NaturalSpeech2"]
    batches = jd.Batches(case.corpus, jd.recipes.NaturalSpeech2(), batch_size=1)
    record, tracks = case.corpus[batches.record_ids(0)[0]], cards(batches)[0].tracks()
    share = batches[0]["ref_frame_nums"][0] / record["code"].shape[1]
    assert tracks["record"].one("mark").style == pytest.approx(
        {"left": 0, "width": share}, abs=1e-3
    )
    assert record["text"].endswith(" " + tracks["phone_id"].one("text").text)


@dataclasses.dataclass(frozen=True)
class SecondHalf:
    def spec(self, corpus):
        return Spec(
            axes={"time": Axis(corpus.lengths(), per_second=22050)},
            example=lambda record, row: {"tail": record["audio"][len(record["audio"]) // 2 :]},
            fields={"tail": Field(("time",), lengths="tail_size")},
            sample_rate=22050,
        )


def test_a_users_recipe_gets_players_and_marks(corpus):
    tracks = cards(jd.Batches(corpus, SecondHalf(), batch_size=4))[0].tracks()
    assert tracks["record"].one("mark").style == pytest.approx(
        {"left": 0.5, "width": 0.5}, abs=1e-3
    )
    assert tracks["tail"].seconds() == pytest.approx(tracks["record"].seconds() / 2, abs=0.1)


def test_a_large_corpus_without_audio_gives_a_small_page(labels):
    recipe = support.Lengths(np.arange(len(labels)) % 500 + 1)
    for source in (labels, jd.Batches(labels, recipe, batch_size=4, max_shapes=2)):
        html = jd.converters.preview(source).html
        assert len(html) < 100_000
        assert "27 more" in parse(html).one("corpus").text
        assert "no audio" in parse(html).one("suspects").text


def test_names_and_transcripts_stay_text(tmp_path):
    words = "</title></style></svg><script>alert(1)</script><img src=x onerror='a'> &amp; \" $x$"
    labels = {"speaker": f"s{words}", "language": f"l{words}", "split": f"p{words}"}
    clips = [clip(n, id=f"{n}{words}", text=f"t{words}", **labels) for n in range(3)]
    corpus = write(tmp_path / "<i>&", [*clips, clip(3, 0.1, id=f"3{words}", text="a\0b")])
    batches = jd.Batches(corpus, xtts(), batch_size=2)
    shown = page(batches)
    assert shown.one("h1").text == "<i>&"
    assert shown.one("rows").all("card")[0].one("b").text[1:] == words
    assert f"t{words}" in shown.one("rows").text
    assert repr(f"3{words}") in parse(batches.report()._repr_html_()).text
    table = parse(corpus._repr_html_()).text
    assert all(name in table for name in [*labels.values(), "a␀b"])


def test_records_that_look_wrong_are_listed(tmp_path):
    clips = [clip(n, 2, split="train") for n in range(12)]
    clips += [
        clip(20, 2, id="loud", audio=np.clip(noise(20, 44100) / 4000, -1, 1)),
        clip(21, 2, id="quiet", audio=noise(21, 44100) // 4000),
        clip(22, 1, id="wordy", text="many words " * 30),
        clip(23, 6, id="terse", text="Yes."),
        clip(24, 0.8, id="brief", text="Yes."),
        clip(3, 2, id="leak", split="test"),
        clip(4, 2, id="copy", split="train"),
        clip(25, 2, id="broken"),
        *(clip(30 + n, 6, text="你好世界", language="zh") for n in range(3)),
    ]
    write(tmp_path / "corpus", clips)
    support.damage(tmp_path / "corpus", "broken")
    found = jd.converters.preview(tmp_path / "corpus", rows=1)
    assert found.suspects == {
        "damaged": ["broken"],
        "clipped": ["loud"],
        "silent": ["quiet"],
        "text_too_long": ["wordy"],
        "text_too_short": ["terse"],
        "in_two_splits": ["clip-3", "leak"],
    }
    assert found.checked == "Checked all 23 records with audio."
    assert len(parse(found.html).one("suspects").all("audio")) == 6
    sampled = jd.converters.preview(tmp_path / "corpus", rows=1, sample=2)
    assert "in a sample of 2." in parse(sampled.html).one("suspects").text
    assert sampled.suspects["in_two_splits"] == ["clip-3", "leak"]


def test_filler_and_damage_are_flagged(own_folder):
    support.damage(own_folder, "clip-1")
    recipe = jd.recipes.TextToSpeech(tokenizer=CHARACTERS)
    batches = jd.Batches(first(jd.Corpus(own_folder), 2), recipe, batch_size=3, epochs=1)
    flags = {c.one("b").text: [f.text for f in c.all("flag")] for c in cards(batches, rows=3)}
    assert flags == {"clip-0": [], "clip-1": ["filler", "unreadable"], "": ["filler"]}
    with pytest.raises(jd.OptionError, match="no step 1: the stream's last is 0"):
        jd.converters.preview(batches, step=1)


def test_long_records_are_cut_and_say_so(tmp_path):
    (card,) = cards(write(tmp_path / "corpus", [clip(0, 90, sample_rate=8000)]))
    assert card.seconds() == pytest.approx(20, abs=0.1)
    assert "the first 20 s of 90.00 s" in card.text
    assert "more characters" in card.text


def test_a_notebook_shows_a_corpus_as_the_page_does(corpus):
    shown = parse(corpus._repr_html_())
    tiles = shown.one("tiles").text
    assert tiles.startswith(f"{len(corpus)}records")
    assert "4speakers2languages" in tiles
    cells = [[cell.text for cell in line.all("td")] for line in shown.all("tr")]
    counts = collections.Counter(corpus.column("language").to_pylist())
    assert [line[:2] for line in cells if line and line[0] in counts] == [
        [language, str(count)] for language, count in counts.most_common()
    ]
    assert [line[0] for line in cells[-5:]] == corpus.column("id").to_pylist()[:5]
    assert shown.text.endswith(page(corpus).one("corpus").text.removeprefix("Corpus"))
    assert parse(first(corpus, 0)._repr_html_()).one("tiles").text == "0records"


def test_a_notebook_shows_a_report_as_the_page_does(corpus):
    batches = jd.Batches(corpus, xtts(), batch_size=4)
    preview = jd.converters.preview(batches, rows=1, sample=0)
    compared = batches.report((1, 2, 4, 8, 16, 32))._repr_html_()
    assert compared == preview.parts["report"]._repr_html_()
    assert corpus._repr_html_() == preview.parts["corpus"]._repr_html_()
    assert len(parse(compared).all("svg")) == 2
    assert parse(preview._repr_html_()).one("report").text == parse(preview.html).one("report").text
    plain = parse(batches.report()._repr_html_())
    assert len(plain.all("svg")) == 1
    assert len(plain.all("edge")) == len(batches.buckets) > 1
    assert all(f"{bucket['tokens']:,}" in plain.text for bucket in batches.buckets)


def test_a_corpus_is_drawn_without_jax(speech_folder):
    script = (
        "import sys, jaxtts_data as jd; corpus = jd.Corpus(sys.argv[1]); corpus._repr_html_();"
        "jd.converters.preview(corpus, rows=1); print({'jax', 'grain'} & sys.modules.keys())"
    )
    assert support.python("-c", script, speech_folder).stdout == "set()\n"


def test_the_command_shows_the_stream_that_its_options_name(corpus, speech_folder, tmp_path):
    options = ["--batch-size", 4, "--seed", 3, "--step", 9, "--rows", 1, "--sample", 5]
    result = command("preview", speech_folder, *options, cwd=tmp_path)
    assert "Wrote preview.html" in result.stdout, result.stderr
    batches = jd.Batches(corpus, jd.recipes.XTTS(tokenizer=CHARACTERS), batch_size=4, seed=3)
    expected = jd.converters.preview(batches, step=9, rows=1, sample=5).html
    assert (tmp_path / "preview.html").read_text(encoding="utf-8") == expected


def test_the_command_needs_no_recipe(speech_folder, tmp_path):
    assert command("preview", speech_folder, tmp_path / "a.html", "--rows", 1).returncode == 0
    sections = parse((tmp_path / "a.html").read_text(encoding="utf-8")).all("section")
    assert [section.attributes["id"] for section in sections] == ["corpus", "rows", "suspects"]


def test_preview_has_every_stream_option_of_plan():
    plan, preview = (
        set(re.findall(r"^  (--[a-z-]+)", command(name, "--help").stdout, re.MULTILINE))
        for name in ("plan", "preview")
    )
    assert plan - preview == {"--json", "--list", "--save-buckets"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "metadata.csv"}, "ends in .html"),
        ({"out": "no/such/page.html"}, "the folder no/such does not exist"),
        ({"step": 10}, "the last is 9"),
        ({"rows": 0}, "rows must be"),
        ({"source": 3}, "takes a Corpus"),
    ],
)
def test_mistakes_are_named(corpus, options, message):
    with pytest.raises(jd.OptionError, match=message):
        jd.converters.preview(**{"source": corpus, **options})
