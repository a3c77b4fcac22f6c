"""The ready formats, by hand. tests/real/trainers compares two of them with their processors."""

import dataclasses

import numpy as np
import pytest
import tokenizers

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.recipes import CodecFormat, CodecLM, codes_to_snac, snac_to_codes

from ..support import CHARACTERS, write


class Digits:
    """Like Llama's, it adds tokens round a text."""

    vocab_size = 256

    def __init__(self, before=(), after=()):
        self.before, self.after = before, after

    def encode(self, text):
        return [*self.before, *text.encode(), *self.after]


def corpus_of(folder, codebooks, **labels):
    labels = {"speaker": "0", "fields": {"description": "ab"}, **labels}
    codes = [np.arange(codebooks * n).reshape(codebooks, n) for n in (2, 3)]
    made = [
        Utterance(f"r{n}", text="xyz"[: 3 - 2 * n], arrays={"code": codes[n]}, **labels)
        for n in range(2)
    ]
    return write(folder / f"of-{codebooks}", made)


def test_orpheus_has_its_voice_prefix_its_order_of_codes_and_no_repeated_frames(tmp_path):
    levels = [np.array([[5, 5, 6]]), 10 + np.arange(6)[None], 20 + np.arange(12)[None]]
    codes = snac_to_codes(levels)
    for level, back in zip(levels, codes_to_snac(codes), strict=True):
        np.testing.assert_array_equal(back, level, strict=True)
    clip = Utterance("a", text="Hi", speaker="tara", arrays={"code": codes})
    made = CodecLM(tokenizer=Digits([128000]), format="orpheus")
    batch = jd.Batches(write(tmp_path / "corpus", [clip]), made, batch_size=1)[0]

    frames = np.array([[5, 10, 20, 21, 11, 22, 23], [6, 14, 28, 29, 15, 30, 31]])
    start = [128259, 128000, *b"tara: Hi", 128009, 128260, 128261, 128257]
    expected = [*start, *(frames + 128266 + 4096 * np.arange(7)).ravel(), 128258, 128262]
    (tokens,), size = batch["tokens"], len(expected)
    assert tokens.tolist() == expected + [128263] * (len(tokens) - size)
    assert np.flatnonzero(batch["loss_mask"]).tolist() == [*range(1, size)]
    assert made.to_tokens("Hi", speaker="tara").tolist() == start
    assert made.to_tokens("Hi", codes, speaker="tara").tolist() == expected
    np.testing.assert_array_equal(made.to_codes(tokens), frames.T)
    speech_only = dataclasses.replace(made, text_loss=False, template="{text}")
    batch = jd.Batches(jd.Corpus(tmp_path / "corpus"), speech_only, batch_size=1)[0]
    assert (batch["tokens_lengths"], batch["loss_mask"].sum()) == (size - len("tara: "), 16)


@pytest.mark.parametrize("static", [False, True])
def test_parler_gets_a_transcript_padded_on_the_left_and_labels_with_its_marks(tmp_path, static):
    pytest.importorskip("torch")
    corpus, made = corpus_of(tmp_path, 9), CodecLM(tokenizer=Digits(after=[1]), format="parler")
    batches = jd.Batches(corpus, made, batch_size=3, max_shapes=1, epochs=1)
    (batch,) = jd.torch.loader(batches, static=static)
    for row, position in enumerate(batch["record_id"].tolist()):
        labels = batch["labels"][row].T.tolist()
        if position < 0:
            assert np.unique(labels).tolist() == [-100]
            continue
        text = [*corpus[position]["text"].encode(), 1]
        padding = [0] * ((batches.shapes[0]["tokens"].shape[1] if static else 4) - len(text))
        assert batch["prompt_input_ids"][row].tolist() == padding + text
        assert batch["prompt_attention_mask"][row].tolist() == padding + [1] * len(text)
        assert batch["input_ids"][row][batch["attention_mask"][row] == 1].tolist() == [*b"ab", 1]
        for k, line in enumerate(corpus[position]["code"]):
            own = [1025] * k + [*line] + [1024] * (9 - k)
            assert labels[k] == own + [-100] * (len(labels[k]) - len(own))
            # Parler's loss leaves out its start mark, and what follows the first end mark.
            predicted = batch["tokens"][row, :, 1 + k][batch["loss_mask"][row, :, 1 + k]]
            assert predicted.tolist() == [*line, 1024]
    with pytest.raises(jd.OptionError, match="Leave pack out"):
        next(iter(jd.torch.loader(jd.Batches(corpus, made, batch_size=1, pack=64))))


@pytest.mark.parametrize("added", [(), ([128000],), ([128000], [128001])], ids=str)
def test_csm_has_one_pair_of_marks_whichever_its_tokenizer_adds(tmp_path, added):
    corpus, made = corpus_of(tmp_path, 32), CodecLM(tokenizer=Digits(*added), format="csm")
    tokens = made.to_tokens("xyz", corpus[0]["code"], speaker=0)
    assert tokens[:, 0].tolist() == [128000, *b"[0]xyz", 128001, 128002, 128002, 128003]
    assert tokens[-3:, 1:].T.tolist() == [[*line, 0] for line in corpus[0]["code"]]
    assert made.spec(corpus).axes["tokens"].lengths[0] == len(tokens)
    assert made.code_vocab_size == 2051


def test_what_goes_against_a_format_is_named(tmp_path):
    other = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    nine, named = corpus_of(tmp_path, 9), corpus_of(tmp_path, 32, speaker="ann")

    def use(name, corpus=None, **options):
        made = CodecLM(**{"tokenizer": Digits(), "format": name, **options})
        return corpus and jd.Batches(corpus, made, batch_size=1)

    for mistake, words in [
        (lambda: use("llasa"), "'orpheus', 'parler', 'dia', 'csm' or a CodecFormat"),
        (lambda: use({"code_offset": 5}), "or a CodecFormat"),
        (lambda: use("orpheus", codebooks=3), "has codebooks=7, not 3"),
        (lambda: use("orpheus", tokenizer=other), "checkpoint's own tokenizer"),
        (lambda: use("csm", tokenizer=None), "needs a tokenizer"),
        (lambda: use("parler", prompt="speaker"), "no place for prompt"),
        (lambda: use("orpheus", nine), "7 codebooks of hubertsiuzdak/snac_24khz.*has 9"),
        (lambda: use("orpheus", corpus_of(tmp_path, 7, speaker="")), "without 'speaker'"),
        (lambda: use("dia", nine), r'template="\[S1\] {text}"'),
        (lambda: use("csm", named), "not a number"),
        (lambda: snac_to_codes([[1], [1, 2], [1, 2]]), "n, 2n and 4n"),
        (lambda: snac_to_codes([np.ones((2, n)) for n in (1, 2, 4)]), "one clip"),
        (lambda: codes_to_snac(np.ones((3, 7))), r"\(7, frames\)"),
    ]:
        with pytest.raises(jd.Error, match=words):
            mistake()
    assert use("dia", nine, template="[S1] {text}")[0]["description"][0, :4].tolist() == [*b"[S1]"]


def test_a_run_with_ids_has_the_name_that_release_0_2_gave_it(tmp_path):
    """There the ids were options of the recipe itself."""
    ids = CodecFormat(before_text=500, after_speech=(501, 502), code_offset=600, pad_token=0)
    made = CodecLM(tokenizer=CHARACTERS, format=ids, prompt="speaker", text_loss=False)
    assert "87013b7f212fe11c9356e74d5efe2bf7" in repr(
        jd.Batches(corpus_of(tmp_path, 2), made, batch_size=1)
    )


@pytest.mark.parametrize("layout", ["flat", "interleaved"])
def test_a_generated_row_may_be_padded_with_an_id_of_the_text(layout):
    made, codes = CodecLM(tokenizer=CHARACTERS, codebooks=2, layout=layout), np.ones((2, 40), int)
    np.testing.assert_array_equal(made.to_codes([*made.to_tokens("Hello.", codes), 2, 2]), codes)
