"""Wrong or lost data must never pass without a word."""

import io
import re
import shutil
import sys
import threading

import numpy as np
import pytest
import soundfile

import jaxtts_data as jd
from jaxtts_data.converters import Utterance, attach, export, verify

from .support import CHARACTERS, clip, command, damage, noise, rows, speech, write, xtts


def encoded(samples, format, subtype=None):
    soundfile.write(file := io.BytesIO(), samples, 16000, subtype, format=format)
    return file.getvalue()


def test_no_decoder_calls_back_into_python_where_ctrl_c_would_be_dropped(tmp_path):
    samples, called = noise(0, 9000), []
    headerless = bytearray(encoded(samples, "wav"))
    headerless[40:44] = bytes(4)
    sources = [encoded(samples, "flac"), encoded(samples, "wav"), bytes(headerless)]
    utterances = [Utterance(str(n), audio=data) for n, data in enumerate(sources)]
    sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
    try:
        corpus = write(tmp_path / "c", utterances, codec="flac")
        stored = [record["audio"] * 32768 for record in corpus]
        export(corpus, tmp_path / "wav")
        export(corpus, tmp_path / "flac", audio_format="flac")
        jd.converters.preview(corpus)
        ours = len(called)
        encoded(samples, "wav")
    finally:
        sys.setprofile(None)
    callbacks = [n for n, name in enumerate(called) if name.startswith("vio_")]
    assert min(callbacks) >= ours
    np.testing.assert_array_equal(stored, [samples] * 3)


def test_overwriting_an_array_that_appended_records_hold_is_refused(tmp_path):
    path = tmp_path / "c"
    write(path, [Utterance("a", text="hi")])
    attach(path, "codes", {"a": np.ones(5)})
    write(path, [Utterance("b", arrays={"codes": np.ones(7)})], append=True)
    with pytest.raises(jd.CorpusError, match=r"audio of 1 record appended later.*another name"):
        attach(path, "codes", {"a": [2], "b": [2]}, overwrite=True)
    assert (jd.Corpus(path).lengths("codes").tolist(), verify(path).ok) == ([5, 7], True)


def test_of_two_exports_to_one_folder_one_is_refused(tmp_path):
    corpora = [write(tmp_path / str(n), [clip(n, 0.01, id="same")]) for n in range(2)]
    for attempt in range(30):
        out, barrier, done = tmp_path / f"out{attempt}", threading.Barrier(2), []

        def work(corpus, out=out, barrier=barrier, done=done):
            barrier.wait()
            try:
                export(corpus, out)
            except jd.CorpusError:
                return
            done.append(corpus)

        threads = [threading.Thread(target=work, args=(corpus,)) for corpus in corpora]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        (winner,) = done
        np.testing.assert_array_equal(soundfile.read(out / "audio/same.wav")[0], winner[0]["audio"])


@pytest.mark.parametrize(
    "change", [{"audio": noise(9, 2205)}, {"speaker": "bob"}, {"fields": {"mos": 2}}]
)
def test_a_shard_of_another_conversion_is_damage(change, tmp_path):
    own = clip(1, 0.1, speaker="ann", fields={"mos": 1})
    write(tmp_path / "a", [clip(0), own.replace(**change)])
    write(tmp_path / "b", [clip(0), own])
    shard = shutil.copy(*(next(tmp_path.glob(f"{name}/shards/*.arrayrecord")) for name in "ab"))
    for _ in range(2):
        with pytest.raises(jd.DamageError, match=f"{shard.name}: record 1"):
            jd.Corpus(tmp_path / "b")[1]


def test_swapped_shards_of_attached_arrays_are_damage(tmp_path):
    write(tmp_path, [clip(0)])
    for name in ("one", "two"):
        attach(tmp_path, name, {"clip-0": np.ones(3)})
    first, second = tmp_path.glob("shards/attached-*.arrayrecord")
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    with pytest.raises(jd.DamageError, match=r"attached-.*record 0"):
        jd.Corpus(tmp_path)[0]


def test_fields_with_numbers_as_keys_are_not_taken_for_damage(tmp_path):
    corpus = write(tmp_path, [clip(0, fields={"marks": {2: "a", 10: "b"}, "x": float("nan")})])
    assert corpus[0]["marks"] == {"2": "a", "10": "b"}
    assert verify(tmp_path).ok


def test_many_exclusions_are_logged_with_their_characters(tmp_path, caplog):
    texts = ["ðə kɛtl"] * 36 + ["the kettle"] * 4
    corpus = write(tmp_path, [clip(n, 0.6, text=text) for n, text in enumerate(texts)])
    report = jd.Batches(corpus, xtts(), batch_size=4).report(compare_shapes=[1, 2])
    (message,) = caplog.messages
    assert re.search(r"leaves out 36 of 40 records.*\n  unknown_token: 36 .*ə.*ɛ", message)
    assert "ə" in str(report)
    assert "The same few batches come again and again: 1 of 1 bucket" in str(report)


def test_a_few_exclusions_and_varied_batches_are_not_remarked_on(tmp_path, caplog):
    corpus = write(tmp_path, [*(clip(n, 0.6) for n in range(49)), clip(49, 0.1)])
    report = jd.Batches(corpus, xtts(), batch_size=4).report()
    assert (report.excluded, report.notes, caplog.messages) == ({"too_short": 1}, [], [])


def test_codes_alone_have_no_duration(tmp_path):
    codes = Utterance("codes", speaker="ann", arrays={"code": np.zeros((2, 900), np.int16)})
    corpus = write(tmp_path / "a", [codes], metadata={"frame_rate": 75})
    assert "0.0 s" not in str(jd.converters.inspect(corpus))
    mixed = jd.Corpus.concat([corpus, write(tmp_path / "b", [clip(0)])])
    for view in (corpus, mixed):
        with pytest.raises(jd.OptionError, match=re.escape("lengths('code') <= 5 * 75")):
            view.select(max_seconds=5)
    assert len(mixed.select(mixed.lengths() > 0, max_seconds=5)) == 1
    with pytest.raises(jd.OptionError, match="the corpus has none"):
        write(tmp_path / "c", [Utterance("a", text="x")]).select(min_seconds=1)


def test_float32_keeps_loud_and_fine_samples_and_16_bits_say_what_they_lose(tmp_path):
    samples = np.array([1.5, -2, 1e-7, 0.25], np.float32)
    loud = [Utterance("a", audio=encoded(samples, "wav", "FLOAT"))]
    assert not jd.converters.write(loud, tmp_path / "a", codec="float32", workers=0).notes
    np.testing.assert_array_equal(jd.Corpus(tmp_path / "a")[0]["audio"], samples)
    notes = jd.converters.write(loud, tmp_path / "b", workers=0).notes
    assert list(notes) == ["clipped", "rounded_to_16_bits"]


@pytest.mark.parametrize("prompt", ["speaker", "reference"])
def test_masking_keeps_a_record_whose_prompt_clip_is_damaged(prompt, tmp_path):
    write(tmp_path, [clip(n, speaker="ann", fields={"reference": f"clip-{1 - n}"}) for n in (0, 1)])
    damage(tmp_path, "clip-1")
    options = {"batch_size": 2, "epochs": 1}
    masked = jd.Batches(jd.Corpus(tmp_path), xtts(prompt=prompt), on_error="mask", **options)
    (row,) = rows(masked)
    assert (row["record_id"], row["row_flags"]) == (0, jd.RowFlag.STAND_IN)
    assert row["cond_is_target"]
    prompt = row["wav"][0, slice(*row["cond_idxs"])]
    np.testing.assert_array_equal(row["conditioning"][0, 0, : row["cond_lens"]], prompt)


def test_masking_keeps_a_pair_whose_unpaired_speech_is_damaged(corpus, tmp_path):
    write(tmp_path, speech(3))
    damage(tmp_path, "clip-1")
    limits = {
        f"max_{a}_{b}_length": 70_000 if b == "audio" else 99
        for a in ("paired", "solo")
        for b in ("audio", "text")
    }
    recipe = jd.recipes.Conjoined(
        tokenizer=CHARACTERS, speech=jd.Corpus(tmp_path), text=corpus, **limits
    )
    batch = jd.Batches(corpus, recipe, batch_size=6, on_error="mask")[0]
    assert batch["example_mask"].all()
    assert set(batch["speech_record_id"]) == {0, 2}
    assert sorted(batch["row_flags"]) == [0] * 4 + [jd.RowFlag.STAND_IN] * 2
    with pytest.raises(jd.DamageError):
        jd.Batches(corpus, recipe, batch_size=6)[0]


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


@pytest.mark.parametrize(
    "option", ["weights", "on_error", "compact", "epochs", "seed", "batch_size", "max_shapes"]
)
def test_an_array_as_an_option_is_explained(option, corpus):
    with pytest.raises(jd.OptionError, match=option):
        jd.Batches(corpus, xtts(), **{"batch_size": 4, option: np.ones(len(corpus))})


def test_advice_for_long_audio_fits_the_case(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtts_data.converters.limits.CLIP_SAMPLES", 20_000)
    src = tmp_path / "src"
    src.mkdir()
    soundfile.write(src / "long.wav", noise(0, 48_000), 16_000)
    (src / "long.txt").write_text("A whole chapter.")
    with pytest.raises(jd.InputError, match=r"--format audio --transcripts ignore$"):
        jd.converters.convert(src, tmp_path / "a", piece_seconds=1, workers=0)
    options = {"format": "audio", "transcripts": "ignore", "workers": 0}
    with pytest.raises(jd.InputError, match="Pieces of 2 s are still too long"):
        jd.converters.convert(src, tmp_path / "a", piece_seconds=2, **options)
    assert jd.converters.convert(src, tmp_path / "a", piece_seconds=1, **options).records == 3


def test_the_version_is_printed():
    assert re.fullmatch(r"jaxtts-data \d+\.\d+\.\d+\n", command("--version").stdout)


def test_a_float32_export_converts_back_as_float32(tmp_path):
    corpus = write(tmp_path / "a", [clip(0, audio=np.array([1.5, 1e-7]))], codec="float32")
    export(corpus, tmp_path / "out")
    assert not jd.converters.convert(tmp_path / "out", tmp_path / "b", workers=0).notes
    assert repr(jd.Corpus(tmp_path / "b")) == repr(corpus)
    summary = jd.converters.convert(tmp_path / "out", tmp_path / "c", codec="pcm16", workers=0)
    assert "rounded_to_16_bits" in summary.notes


@pytest.mark.parametrize("appending", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_piece_never_gets_the_id_of_another_record(order, appending, tmp_path):
    first, second = [clip(0, 3, id="a", text=""), clip(1, 0.5, id="a#0001")][::order]
    if appending:
        write(tmp_path, [first], piece_seconds=1)
    utterances = [second, clip(2)] if appending else [first, second]
    corpus = write(tmp_path, utterances, piece_seconds=1, append=appending)
    assert corpus.column("id").to_pylist().count("a#0001") == 1
    assert [(entry["id"], entry["reason"]) for entry in corpus.rejected()] == [
        (second.id, "duplicate_id")
    ]


def test_a_language_can_be_asked_for_as_it_was_typed(tmp_path):
    corpus = write(tmp_path, [clip(0, language="EN"), clip(1, language="JP")])
    assert corpus.languages == ("en", "ja")
    assert corpus.select(language="JP").column("id").to_pylist() == ["clip-1"]
    weights = jd.Weights("language", shares={"EN": 3, "JP": 1})
    report = jd.Batches(corpus, xtts(), batch_size=1, weights=weights).report()
    assert report.shares == {"en": 0.75, "ja": 0.25}
