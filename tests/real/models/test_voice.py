"""The Flax example with its defaults, killed and resumed, says what Whisper then hears."""

import signal
import subprocess
import sys

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.extractors import Quality

from ...support import write
from . import small

# No clip says these, and the model's settings were chosen on other sentences.
SENTENCES = [
    "The children walked home along the river after school.",
    "My brother keeps his letters in a small wooden box.",
    "We should leave early in the morning, before it rains.",
    "She bought 3 books and a bottle of water.",
    "Nobody knows why the old house is always empty.",
    "This machine has learned to speak in about a minute.",
    "Please open the window and let the light come in.",
    "They were talking about the price of bread and coffee.",
]


def test_whisper_hears_new_sentences_after_a_kill_and_a_resume(
    reference, tmp_path, pytestconfig, monkeypatch
):
    colab, folder, run = pytestconfig.rootpath / "colab", tmp_path / "lj", tmp_path / "run"
    jd.converters.convert(
        reference / "data/ljspeech/filelist.txt", folder, language="en", workers=0
    )
    flags = ["--checkpoints", run, "--say", SENTENCES[0], "--wav", tmp_path / "said.wav"]
    line = [sys.executable, colab / "train_flax.py", folder, *flags]

    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as first:
        for printed in first.stdout:
            if printed.startswith("step 100:"):
                at_100 = printed
            if printed.startswith("step ") and (run / "100").is_dir():
                first.kill()
                break
    assert first.returncode == -signal.SIGKILL
    resumed = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "step 0:" not in resumed
    assert "Computed" not in resumed
    assert at_100 in resumed or "step 100:" not in resumed  # A later save may have ended in time.

    monkeypatch.syspath_prepend(colab)
    import train_flax

    corpus = jd.Corpus(folder)
    model, _ = train_flax.train(corpus, run)
    said = [Utterance("0", audio=tmp_path / "said.wav", text=SENTENCES[0], language="en")]
    for text in SENTENCES[1:]:
        audio = train_flax.say(model, train_flax.phone_ids(corpus, text))
        said.append(Utterance(text, audio=audio, sample_rate=22050, text=text, language="en"))
    write(tmp_path / "said", said)
    heard = jd.compute(tmp_path / "said", Quality(asr=True, model=small.WHISPER), workers=0).corpus
    errors = heard.column("character_error_rate").to_pylist()
    print("Character errors:", errors)
    assert len(errors) == len(SENTENCES)
    assert sum(errors) / len(errors) < 0.1
