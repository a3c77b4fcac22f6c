import sys

import numpy as np
import pytest
import soxr

import jaxtts_data as jd
from jaxtts_data.extractors import Quality
from jaxtts_data.extractors.listener import repeats_itself

from ..support import clip, command, write


def tone(hertz=997, peak=0.1, seconds=1.0, rate=48000):
    return (peak * np.sin(2 * np.pi * hertz / rate * np.arange(round(seconds * rate)))).astype("f4")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    hiss = np.random.default_rng(0).normal(0, 0.05, 48000).astype("f4")
    padded = np.concatenate([np.zeros(12000, "f4"), tone(), np.zeros(24000, "f4")])
    sounds = {
        "tone": tone(),
        "short": tone(seconds=0.1),
        "hum": tone(hertz=20),
        "padded": padded,
        "offset": padded + np.float32(0.05),
        "clipped": tone(peak=2).clip(-1, 1),
        "hiss": hiss,
        "telephone": soxr.resample(soxr.resample(hiss, 48000, 8000), 8000, 48000),
        "silent": np.zeros(24000, "f4"),
        "one sample": np.full(1, 0.5, "f4"),
    }
    records = [clip(0, id=k, audio=v, sample_rate=48000, text="A b c") for k, v in sounds.items()]
    records += [
        clip(0, id="slow rate", audio=tone(rate=16000), sample_rate=16000),
        clip(0, id="no text", audio=tone(), sample_rate=48000, text=""),
    ]
    folder = tmp_path_factory.mktemp("quality") / "corpus"
    write(folder, records)
    jd.compute(folder, Quality(dnsmos=False), workers=0)
    return {record["id"]: record for record in jd.Corpus(folder)}


@pytest.mark.parametrize(
    ("id_", "field", "value", "within"),
    [
        # By the standard, a full-scale tone of 997 Hz is -3.01 LUFS.
        ("tone", "loudness_lufs", -23.01, 0.02),
        ("short", "loudness_lufs", -23.01, 0.1),
        ("slow rate", "loudness_lufs", -23.01, 0.1),
        ("no text", "loudness_lufs", -23.01, 0.02),
        ("hum", "loudness_lufs", -37.0, 0.3),
        ("silent", "loudness_lufs", -70, 0),
        ("tone", "clipped_share", 0, 0),
        ("clipped", "clipped_share", 2 / 3, 0.01),
        ("tone", "leading_silence", 0, 0),
        ("tone", "trailing_silence", 0, 0),
        ("padded", "leading_silence", 0.25, 0),
        ("padded", "trailing_silence", 0.5, 0),
        ("offset", "trailing_silence", 0.5, 0),
        ("silent", "leading_silence", 0.5, 0),
        ("hiss", "bandwidth_hz", 24000, 0),
        ("telephone", "bandwidth_hz", 4000, 150),
        ("silent", "bandwidth_hz", 0, 0),
        ("one sample", "bandwidth_hz", 0, 0),
        ("short", "characters_per_second", 50, 0),
    ],
)
def test_known_sounds_get_their_known_measures(measured, id_, field, value, within):
    assert measured[id_][field] == pytest.approx(value, abs=within)


def test_a_record_without_text_has_no_pace(measured):
    assert measured["no text"].get("characters_per_second") is None


def test_a_corpus_that_was_measured_without_dnsmos_gains_it(dst):
    write(dst, [clip(0, 2.5)])
    before = jd.compute(dst, Quality(dnsmos=False), workers=0).corpus[0]
    after = jd.compute(dst, Quality(), workers=0).corpus[0]
    assert "dnsmos_overall" not in before
    assert 1 <= after["dnsmos_overall"] < 2  # It is noise alone.
    assert after["loudness_lufs"] == before["loudness_lufs"]


def test_a_model_without_asr_is_a_mistake():
    with pytest.raises(jd.OptionError, match="--asr"):
        Quality(model="openai/whisper-tiny")


@pytest.mark.parametrize(
    ("arguments", "library", "extra"),
    [
        (["quality"], "pyloudnorm", "quality"),
        (["quality"], "speechmos", "quality"),
        (["quality", "--asr"], "transformers", "transcript"),
        (["transcript"], "transformers", "transcript"),
        (["codes"], "transformers", "codes"),
        (["caption", "--field", "text"], "transformers", "caption"),
        (["tags"], "transformers", "tags"),
    ],
)
def test_a_missing_library_gets_its_install_command(arguments, library, extra, dst, monkeypatch):
    write(dst, [clip(0), clip(1, text="")])
    monkeypatch.setitem(sys.modules, library, None)
    result = command("compute", dst, *arguments)
    assert result.returncode
    assert f'".[{extra}]"' in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        " ".join((jd.Corpus.__doc__ + jd.Batches.__doc__).split()),
        "தமிழ்நாட்டின் தலைநகரான சென்னையில் நேற்று மாலை பெய்த கனமழையால் பல்வேறு பகுதிகளில் "
        "போக்குவரத்து பாதிக்கப்பட்டதாகவும் பள்ளிகளுக்கு விடுமுறை அறிவிக்கப்பட்டதாகவும் தெரிவித்தனர்.",
        "საქართველოს დედაქალაქში გუშინ საღამოს ძლიერი წვიმის გამო რამდენიმე ქუჩაზე მოძრაობა "
        "შეფერხდა და სკოლებში სწავლა ორი დღით შეჩერდა, განაცხადეს ქალაქის მერიაში.",
        "谢谢大家，谢谢大家。",
        "No, no, no, no. Never again, never again, never again!",
    ],
    ids=["long", "tamil", "georgian", "chinese", "emphasis"],
)
def test_a_loop_is_told_from_speech_in_any_script(text):
    assert not repeats_itself(text)
    assert repeats_itself(text + text[-12:] * 6)
