"""CodecLM beside the models and processors of `transformers`, with random weights."""

import numpy as np
import pytest
import torch
import transformers

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import CodecLM

from ..models import small

CHARACTERS = jd.text.CharacterTokenizer()
PACKING = ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("codes") / "corpus"
    utterances = [
        Utterance(
            f"r{n}",
            text="word " * (n % 3) + "end.",
            speaker=f"voice-{n % 2}",
            arrays={"code": rng.integers(16, size=(4, 8 + n))},
        )
        for n in range(20)
    ]
    jd.converters.write(utterances, folder, workers=0)
    return jd.Corpus(folder)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    "options", [{}, {"layout": "interleaved", "interleave": (2, 3), "prompt": "speaker"}], ids=str
)
@torch.no_grad()
def test_llamas_loss_on_packed_rows_is_that_on_the_examples_one_by_one(corpus, options, attention):
    recipe = CodecLM(tokenizer=CHARACTERS, codebooks=2, codebook_size=16, train=False, **options)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=recipe.vocab_size, num_hidden_layers=2, initializer_range=0.5, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    def loss(batch, *keys, use_cache=False):
        inputs = {key: batch[key] for key in ("input_ids", "labels", *keys)}
        return model(**inputs, use_cache=use_cache).loss.item()

    def loader(**sizes):
        return jd.torch.loader(jd.Batches(corpus, recipe, epochs=1, **sizes))

    alone = {
        b["record_id"].item(): (loss(b), int(b["loss_mask"].sum())) for b in loader(batch_size=1)
    }

    def one_by_one(batch):
        losses, counts = np.transpose(
            [alone[n] for n in batch["record_id"].ravel().tolist() if n >= 0]
        )
        assert len(losses) > 3
        return pytest.approx(np.average(losses, weights=counts), rel=1e-5)

    packed, padded = (next(iter(loader(batch_size=4, **pack))) for pack in ({"pack": 400}, {}))
    assert packed["tokens_segment_ids"].max() > 1
    assert loss(packed, *PACKING) == one_by_one(packed)
    assert loss(packed) != one_by_one(packed)
    assert loss(packed, *PACKING, use_cache=True) != one_by_one(packed)  # The manual warns of it.
    assert loss(padded, "attention_mask") == one_by_one(padded)


@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
def test_the_delayed_layout_gives_the_inputs_and_labels_of_dias_processor(tmp_path):
    codec, delays = small.dac(tmp_path / "dac"), [0, 8, 9, 10]
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, 20 * 512).astype(np.float32)
    clip = Utterance("clip", text="Hello.", audio=audio, sample_rate=44100)
    jd.converters.write([clip], tmp_path / "corpus", workers=0, codec="float32")
    jd.compute(tmp_path / "corpus", jd.extractors.Codes(model=str(codec)), workers=0)
    corpus, recipe = jd.Corpus(tmp_path / "corpus"), CodecLM(layout="delayed", delays=delays)
    ours = next(iter(jd.torch.loader(jd.Batches(corpus, recipe, batch_size=1))))
    assert len(np.unique(corpus[0]["code"])) > 10
    assert recipe.spec(corpus).seconds == pytest.approx([len(audio) / 44100])

    processor = transformers.DiaProcessor(
        transformers.DiaFeatureExtractor(sampling_rate=44100, hop_length=512),
        transformers.DiaTokenizer(),
        transformers.DacModel.from_pretrained(codec),
    )
    theirs = processor("Hello.", audio, generation=False, output_labels=True, delay_pattern=delays)
    assert torch.equal(ours["input_ids"][:, :-1, 1:], theirs["decoder_input_ids"].long())
    assert torch.equal(ours["labels"][0, 1:, 1:].T, theirs["labels"])


def test_the_default_delays_are_musicgens(corpus):
    config = transformers.MusicgenDecoderConfig(
        vocab_size=16,
        pad_token_id=16,
        bos_token_id=16,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        ffn_dim=8,
    )
    codes = corpus[3]["code"]
    started = torch.tensor(np.pad(codes, ((0, 0), (1, 0)), constant_values=16))
    _, theirs = transformers.MusicgenForCausalLM(config).build_delay_pattern_mask(
        started, pad_token_id=16, max_length=started.shape[1] + 3
    )
    recipe = CodecLM(layout="delayed", codebook_size=16, code_start=16, code_end=16, code_pad=16)
    # Our last position holds the last codebook's end, which MusicGen does not have.
    np.testing.assert_array_equal(recipe.to_tokens("", codes)[:-1, 1:].T, theirs)


def test_added_tokens_count_towards_the_texts_ids():
    tokenizer = transformers.ByT5Tokenizer()
    tokenizer.add_tokens(["<laugh>"])
    tokens = CodecLM(tokenizer=tokenizer).to_tokens("<laugh>", [0])
    size = len(tokenizer)
    assert tokens.tolist() == [size - 1, tokenizer.eos_token_id, size, size + 2, size + 1]
