"""CodecLM beside the models and processors of `transformers`, with random weights."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import CodecFormat, CodecLM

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


def computed(folder, codec, rate, samples):
    """Three clips of one recording, of different lengths, with a codec's codes."""
    rng = np.random.default_rng(0)
    clips = [
        Utterance(
            f"r{n}",
            text=text,
            speaker=str(n % 2),
            audio=rng.uniform(-0.5, 0.5, (3 + 2 * n) * samples).astype(np.float32),
            sample_rate=rate,
            fields={"recording": "talk", "start": float(n)},
        )
        for n, text in enumerate(["Hello.", "Oh, é.", "Yes, and you?"])
    ]
    jd.converters.write(clips, folder, workers=0, codec="float32")
    jd.compute(folder, jd.extractors.Codes(model=str(codec)), workers=0)
    corpus = jd.Corpus(folder)
    assert len(np.unique(corpus[0]["code"])) > 10
    return corpus


def one_batch(corpus, recipe, **sizes):
    batches = jd.Batches(corpus, recipe, **{"batch_size": 3, **sizes}, max_shapes=1, epochs=1)
    (batch,) = jd.torch.loader(batches)
    return batch


def assert_learns(model, loss_of):
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.03), []
    for _ in range(15):
        losses.append(loss := loss_of())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
def test_dias_format_gives_what_its_processor_does_and_trains_its_class(tmp_path):
    codec, tokenizer = small.dac(tmp_path / "dac", codebooks=9), transformers.DiaTokenizer()
    corpus = computed(tmp_path / "corpus", codec, 44100, 512)
    recipe = CodecLM(tokenizer=tokenizer, format="dia", template="[S1] {text}")
    assert recipe.spec(corpus).seconds == pytest.approx(corpus.lengths() / 44100)
    processor = transformers.DiaProcessor(
        transformers.DiaFeatureExtractor(sampling_rate=44100, hop_length=512),
        tokenizer,
        transformers.DacModel.from_pretrained(codec),
    )

    def processed(records):
        texts, audio = [f"[S1] {r['text']}" for r in records], [r["audio"] for r in records]
        return processor(texts, audio, generation=False, output_labels=True)

    for record in corpus:
        ours = one_batch(corpus.select(ids=record["id"]), recipe, batch_size=1)
        theirs = processed([record])
        assert len(theirs) == 5
        for key, value in theirs.items():
            assert torch.equal(ours[key], value.long()), key

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    cross = {"cross_hidden_size": 16, "cross_head_dim": 8}
    cross |= {"cross_num_attention_heads": 2, "cross_num_key_value_heads": 2}
    config = transformers.DiaConfig(encoder_config=sizes, decoder_config=sizes | cross)
    model, batch = transformers.DiaForConditionalGeneration(config), one_batch(corpus, recipe)
    # The processor pads on the left, and we do on the right.
    assert model(**batch).loss.item() == pytest.approx(
        model(**processed([*corpus])).loss.item(), 1e-5
    )
    before = model(**batch).loss.item()
    settings = {"max_steps": 15, "learning_rate": 0.05, "save_strategy": "no", "use_cpu": True}
    args = transformers.TrainingArguments(tmp_path / "run", **settings, report_to="none")
    jd.torch.Trainer(model, args, train_dataset=jd.Batches(corpus, recipe, batch_size=3)).train()
    assert model(**batch).loss.item() < 0.8 * before


def llamas_ids():
    """A tokenizer of characters, with the ids and the special tokens of CSM's."""
    special = ["<|begin_of_text|>", "<|end_of_text|>", "<|AUDIO|>", "<|audio_eos|>"]
    known = [*map(chr, range(256)), *(f"<{n}>" for n in range(256, 128000)), *special]
    pipeline = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({token: n for n, token in enumerate(known)}, "<256>")
    )
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    pipeline.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{special[0]} $A", special_tokens=[(special[0], 128000)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pipeline,
        bos_token=special[0],
        eos_token=special[1],
        pad_token=special[1],
        additional_special_tokens=special[2:],
    )


def test_csms_format_gives_what_its_processor_does_and_trains_its_class(tmp_path):
    codec, tokenizer = small.mimi(tmp_path / "mimi", codebooks=32), llamas_ids()
    corpus = computed(tmp_path / "corpus", codec, 24000, 1920)
    recipe = CodecLM(tokenizer=tokenizer, format="csm", prompt="previous", prompt_turns=2)
    processor = transformers.CsmProcessor(transformers.EncodecFeatureExtractor(), tokenizer)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = transformers.CsmConfig(
        **sizes,
        depth_decoder_config=sizes | {"backbone_hidden_size": 8},
        codec_config=transformers.MimiConfig.from_pretrained(codec),
    )
    model = transformers.CsmForConditionalGeneration(config)
    model.codec_model = transformers.MimiModel.from_pretrained(codec)

    def loss_of(batch):
        audio = model.backbone_model.embed_tokens(batch["codes"])
        x = audio.where(batch["is_audio"][..., None], model.embed_text_tokens(batch["text_ids"]))
        return model(inputs_embeds=x, **batch).loss

    # What the checkpoint's chat template makes of a conversation.
    turn = "<|begin_of_text|>[{speaker}]{text}<|end_of_text|><|AUDIO|><|audio_eos|>"
    batch = one_batch(corpus, recipe)
    for row, last in enumerate(batch["record_id"].tolist()):
        records, size = [*corpus][: last + 1], batch["tokens_lengths"][row]
        text = "".join(turn.format(**record) for record in records)
        theirs = processor(text, [record["audio"] for record in records], output_labels=True)
        assert torch.equal(batch["text_ids"][row, :size], theirs["input_ids"][0])
        own = {key: value[row : row + 1] for key, value in batch.items()}
        if not last:
            assert loss_of(own).item() == pytest.approx(model(**theirs).loss.item(), 1e-5)
        # The class predicts every turn, and we predict the last alone.
        del theirs["attention_mask"]
        merged = model._merge_input_ids_with_input_values(**theirs)  # noqa: SLF001
        merged["labels"][:, : batch["prompt_lengths"][row]] = -100
        assert torch.equal(own["labels"][:, :size], merged["labels"])
        assert loss_of(own).item() == pytest.approx(model(**merged).loss.item(), 1e-5)
    loader = jd.torch.loader(jd.Batches(corpus, recipe, batch_size=1, pack=160, epochs=1))
    packed = max(loader, key=lambda each: each["example_mask"].sum())
    same = torch.isin(batch["record_id"], packed["record_id"])
    assert same.sum() > 1
    apart = {key: value[same] for key, value in batch.items()}
    assert loss_of(packed).item() == pytest.approx(loss_of(apart).item(), 1e-5)
    assert_learns(model, lambda: loss_of(packed))


def test_generating_from_the_next_ids_gives_codes():
    recipe = CodecLM(tokenizer=CHARACTERS, codebooks=3, codebook_size=4, prompt="speaker")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=recipe.vocab_size, num_hidden_layers=1, **sizes)
    start = np.append(recipe.to_tokens("a", np.ones((3, 99), int)), recipe.to_tokens("b"))
    rows = transformers.LlamaForCausalLM(config).generate(
        torch.tensor(start)[None].long(),
        prefix_allowed_tokens_fn=lambda _, row: recipe.next_ids(row).tolist() or [0],
        do_sample=True,
        num_return_sequences=4,
        max_new_tokens=30,
        eos_token_id=None,
    )
    frames = [recipe.to_codes(row).shape[1] for row in rows]
    assert 1 <= min(frames) < max(frames) <= 10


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
    marks = CodecFormat(code_start=16, code_end=16, code_pad=16)
    recipe = CodecLM(layout="delayed", codebook_size=16, format=marks)
    # Our last position holds the last codebook's end, which MusicGen does not have.
    np.testing.assert_array_equal(recipe.to_tokens("", codes)[:-1, 1:].T, theirs)


def test_added_tokens_count_towards_the_texts_ids():
    tokenizer = transformers.ByT5Tokenizer()
    tokenizer.add_tokens(["<laugh>"])
    tokens = CodecLM(tokenizer=tokenizer).to_tokens("<laugh>", [0])
    size = len(tokenizer)
    assert tokens.tolist() == [size - 1, tokenizer.eos_token_id, size, size + 2, size + 1]
