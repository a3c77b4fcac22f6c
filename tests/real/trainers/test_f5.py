"""Our mel, ids and spans beside those of F5-TTS's own package, whose mel is torchaudio's."""

import importlib
import importlib.resources
import importlib.util
import sys
import types

import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

import jaxtts_data as jd

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

VOCAB = importlib.resources.files("f5_tts") / "infer/examples/vocab.txt"
TOKENIZER = jd.text.F5Tokenizer(VOCAB, unknown="space")
WORDS = "well known It's 3.14 C++ T恤 A股 naïve 你好 一个 不是 银行 行走 重庆 音乐 快乐 了 的"
PIECES = [*" ,.-:;'\"“”‘’!?%+&\t，。、…éßя가のー𠮶ㄋ", *WORDS.split()]


@pytest.fixture(scope="module")
def original():
    """F5-TTS's model, without its package's `__init__`, which imports a logging service."""
    package = importlib.util.module_from_spec(importlib.util.find_spec("f5_tts.model"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "f5_tts.model", package)
        names = ("utils", "modules", "cfm", "backbones.dit")
        modules = {n.split(".")[-1]: importlib.import_module(f"f5_tts.model.{n}") for n in names}
        vocabulary, size = modules["utils"].get_tokenizer(str(VOCAB), "custom")
        yield types.SimpleNamespace(**modules, vocabulary=vocabulary, size=size)


@pytest.fixture(scope="module")
def speech(reference, tmp_path_factory):
    """Four clips of LibriTTS, which is at Vocos's rate."""
    utterances = [
        jd.converters.Utterance(
            path.stem, audio=path, text=path.with_suffix(".normalized.txt").read_text().strip()
        )
        for path in sorted((reference / "data/libritts_clips").glob("*.wav"))
    ]
    folder = tmp_path_factory.mktemp("f5") / "corpus"
    jd.converters.write(utterances, folder, workers=0)
    return jd.Corpus(folder)


def their_ids(original, text):
    tokens = original.utils.convert_char_to_pinyin([text])
    return original.utils.list_str_to_idx(tokens, original.vocabulary)[0].tolist()


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray], ids=["numpy", "jax"])
def test_the_mel_is_torchaudios(original, reference, array):
    clips = sorted((reference / "data/libritts_clips").glob("*.wav"))
    assert clips
    for path in clips:
        audio, _ = soundfile.read(path, dtype="float32")
        theirs = original.modules.MelSpec(mel_spec_type="vocos")(torch.from_numpy(audio)[None])[0]
        ours = jd.features.Mel.vocos()(array(audio))
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=3e-3)


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join))
@example("对，这就是我，万人敬仰的太乙真人。Some call me nature; others call me mother-nature.")
def test_the_ids_are_the_originals(original, text):
    assert TOKENIZER.encode(text) == their_ids(original, text)


def test_the_ids_of_ljspeech_are_the_originals(original, reference):
    assert TOKENIZER.vocab_size == original.size
    for line in (reference / "data/ljspeech/metadata.csv").read_text("utf-8").splitlines():
        assert TOKENIZER.encode(line) == their_ids(original, line)


def test_spans_are_drawn_as_in_the_original(original, speech):
    shortest = speech.select(speech.lengths() == speech.lengths().min())
    batch = jd.Batches(shortest, jd.recipes.F5(tokenizer=TOKENIZER), batch_size=600)[0]
    torch.manual_seed(0)
    lengths, shares = torch.from_numpy(batch["mel_lengths"]), torch.zeros(600).uniform_(0.7, 1)
    theirs = original.utils.mask_from_frac_lengths(lengths, shares).numpy()
    for measure in (np.sum, np.argmax):
        samples = (measure(masks, axis=1) for masks in (batch["span_mask"], theirs))
        assert stats.ks_2samp(*samples, method="asymp").pvalue > 0.01


def test_its_model_has_the_same_loss_on_our_batch_as_on_its_own(original, speech):
    torch.manual_seed(0)
    sizes = {"dim": 32, "depth": 1, "heads": 2, "dim_head": 16, "text_dim": 16, "conv_layers": 1}
    network = original.dit.DiT(**sizes, text_num_embeds=original.size)
    for weights in network.parameters():  # The last layer starts at zero, and would hide the text.
        torch.nn.init.normal_(weights, std=0.2)
    never_drop = {"audio_drop_prob": 0, "cond_drop_prob": 0}
    model = original.cfm.CFM(network, vocab_char_map=original.vocabulary, **never_drop).eval()

    def loss(mel, text, lengths):
        torch.manual_seed(1)
        return model(mel, text=text, lens=lengths)[0].item()

    batches = jd.Batches(speech, jd.recipes.F5(tokenizer=TOKENIZER), batch_size=4, epochs=1)
    (batch,) = jd.torch.loader(batches)
    records = [speech[position] for position in batch["record_id"].tolist()]
    mels = [model.mel_spec(torch.tensor(record["audio"])[None])[0].T for record in records]
    mel = torch.nn.utils.rnn.pad_sequence(mels, batch_first=True)
    texts = original.utils.convert_char_to_pinyin([record["text"] for record in records])
    lengths = torch.tensor([len(frames) for frames in mels])
    ours = loss(batch["mel"].permute(0, 2, 1).contiguous(), batch["text"], batch["mel_lengths"])
    assert ours == pytest.approx(loss(mel, texts, lengths), rel=1e-6)
    assert ours != pytest.approx(loss(mel, texts[::-1], lengths), rel=1e-6)
