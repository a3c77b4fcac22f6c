"""CodecLM's layouts, by hand and through their inverses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.recipes import CodecFormat, CodecLM


class Digits:
    vocab_size = 10

    def encode(self, text):
        return [int(digit) for digit in text]


CODES = np.array([[0, 1, 2], [3, 4, 5]])


def recipe(**options):
    ids = {name: options.pop(name) for name in vars(CodecFormat()).keys() & options.keys()}
    return CodecLM(
        tokenizer=Digits(), format=CodecFormat(**ids), **{"codebook_size": 10, **options}
    )


def test_flat_gives_each_codebook_its_own_ids_after_the_texts():
    flat = recipe(codebooks=2)
    assert flat.to_tokens("78", CODES).tolist() == [7, 8, 10, 12, 25, 13, 26, 14, 27, 11]
    assert flat.to_tokens("78").tolist() == [7, 8, 10]
    assert flat.vocab_size == 32


def test_a_checkpoints_own_ids_fit():
    own = {"before_text": 90, "before_speech": (91, 92), "after_speech": (93, 94)}
    made = recipe(**own, code_offset=(200, 100), text_offset=50)
    expected = [90, 57, 91, 92, 200, 103, 201, 104, 202, 105, 93, 94]
    assert made.to_tokens("7", CODES).tolist() == expected
    assert made.vocab_size == 210


@pytest.mark.parametrize(
    ("offsets", "speech"),
    [
        ((20, 20), [20, 23, 21, 24, 22, 25]),  # The codebooks share their ids.
        ((20, 23), [20, 26, 21, 27, 22, 28]),  # The first is smaller than codebook_size.
        ((20, 60), [20, 63, 21, 64, 22, 65]),  # Unused ids lie between them.
    ],
)
def test_codebooks_may_lie_anywhere_that_leaves_each_code_an_id(offsets, speech):
    made = recipe(code_offset=offsets)
    tokens = made.to_tokens("7", CODES)
    assert tokens.tolist() == [7, 10, *speech, 11]
    np.testing.assert_array_equal(made.to_codes(tokens), CODES)


def test_stacked_and_delayed_put_a_frame_beside_each_token():
    marks = {"code_start": 70, "code_end": 80, "code_pad": 90}
    assert recipe(layout="stacked", **marks).to_tokens("7", CODES).T.tolist() == [
        [7, 10, 12, 12, 12, 11],
        [90, 70, 0, 1, 2, 80],
        [90, 70, 3, 4, 5, 80],
    ]
    delayed = recipe(layout="delayed", codebooks=2, **marks)
    assert delayed.to_tokens("7", CODES).T.tolist() == [
        [7, 10, 12, 12, 12, 11, 12],
        [90, 70, 0, 1, 2, 80, 90],
        [90, 70, 70, 3, 4, 5, 80],
    ]
    assert delayed.to_tokens("7").T.tolist() == [[7, 10], [90, 70], [90, 70]]
    assert (delayed.vocab_size, delayed.code_vocab_size) == (13, 91)


def test_interleaved_takes_turns_while_the_text_fills_a_block():
    made, codes = recipe(layout="interleaved", interleave=(2, 3), code_offset=20), np.arange(9)
    blocks = [1, 2, 20, 21, 22, 3, 4, 23, 24, 25]
    assert made.to_tokens("12345", codes).tolist() == [*blocks, 5, 10, 26, 27, 28, 11]
    assert made.to_tokens("1234", codes).tolist() == [*blocks, 10, 26, 27, 28, 11]
    too_few = [1, 2, 3, 4, 10, 20, 21, 22, 23, 24, 25, 11]
    assert made.to_tokens("1234", codes[:6]).tolist() == too_few


@st.composite
def turns(draw):
    """A recipe with any layout and ids, a text and its codes."""
    layout = draw(st.sampled_from(["flat", "stacked", "delayed", "interleaved"]))
    codebooks, size = draw(st.integers(1, 4)), draw(st.integers(1, 9))
    options = {"layout": layout, "codebooks": codebooks, "codebook_size": size}
    if draw(st.booleans()):
        options["before_text"] = draw(st.lists(st.integers(100, 104), max_size=2))
        options["before_speech"] = draw(st.lists(st.integers(100, 104), min_size=1, max_size=3))
        # Some tokenizers end a text with the token that also ends speech.
        ends = st.sampled_from([9, *range(100, 109)])
        options["after_speech"] = draw(st.lists(ends, min_size=1, max_size=4))
        if layout in ("flat", "interleaved"):
            options["code_offset"] = draw(st.permutations(range(200, 240, 10)))[:codebooks]
        else:
            options["before_text"] = [n + 10 for n in options["before_text"]]
            options |= {f"code_{n}": draw(st.integers(0, 12)) for n in ("start", "end", "pad")}
    if layout == "delayed":
        delays = st.lists(st.integers(0, 6), min_size=codebooks, max_size=codebooks)
        options["delays"] = draw(st.none() | delays)
    if layout == "interleaved":
        options["interleave"] = draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    codes = rng.integers(size, size=(codebooks, draw(st.integers(1, 30))))
    return recipe(**options), draw(st.text("0123456789", min_size=1, max_size=12)), codes


@settings(max_examples=120, deadline=None, derandomize=True)
@given(turns())
def test_the_inverse_gives_the_codes_back_whatever_follows(turn):
    made, text, codes = turn
    tokens = made.to_tokens(text, codes)
    assert (tokens if tokens.ndim == 1 else tokens[:, 0]).max() < made.vocab_size
    speech = np.isin(
        tokens if tokens.ndim == 1 else tokens[:, 0], [*range(12, 50), *range(200, 240)]
    )
    padded = [np.concatenate([0 * tokens, tokens, 0 * tokens])]
    for sequence in (tokens, np.concatenate([tokens, tokens[speech][::-1]]), *padded):
        np.testing.assert_array_equal(made.to_codes(sequence), codes.astype(np.int32), strict=True)
    if made.layout != "interleaved":
        start = made.to_tokens(text)
        np.testing.assert_array_equal(tokens[: len(start)], start)
        np.testing.assert_array_equal(made.to_codes(tokens[len(start) :]), codes)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(turns())
def test_a_whole_generated_row_gives_its_own_codes_and_never_its_prompts(turn):
    made, text, codes = turn
    other = np.tile(codes[:, ::-1], 2)
    prompt = np.concatenate([made.to_tokens("12", other), made.to_tokens("9", other)])
    row = np.concatenate([prompt, made.to_tokens(text, codes)])
    np.testing.assert_array_equal(made.to_codes(row), codes)
    assert made.to_codes(np.concatenate([prompt, made.to_tokens(text)])).shape == (len(codes), 0)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(turns())
def test_the_next_ids_allow_every_true_token_and_whatever_they_allow_decodes(turn):
    made, text, codes = turn
    true, start = made.to_tokens(text, codes), made.to_tokens(text)
    if (true[: len(start)] == start).all():
        for at in range(len(start), len(true)):
            allowed = made.next_ids(true[:at])
            columns = [allowed] if true.ndim == 1 else allowed
            assert all(map(np.isin, np.atleast_1d(true[at]), columns))
    assert not np.size(made.next_ids(true))

    rng, row = np.random.default_rng(0), np.concatenate([true, start])
    while np.size((allowed := made.next_ids(row))[:1]):
        chosen = rng.choice(allowed) if row.ndim == 1 else [*map(rng.choice, allowed)]
        row = np.concatenate([row, [chosen]])
    assert made.to_codes(row).shape[1] > 0


def test_the_next_ids_by_hand():
    flat = recipe(codebooks=2, codebook_size=2, after_speech=(11, 30))
    rows = [[7, 10], [7, 10, 13], [7, 10, 13, 14], [13, 14, 11], [13, 14, 11, 30]]
    expected = [[12, 13], [14, 15], [12, 13, 11], [30], []]
    assert [flat.next_ids(row).tolist() for row in rows] == expected
    delayed = recipe(layout="delayed", codebook_size=2)
    true = delayed.to_tokens("7", [[0], [1]])
    assert [[ids.tolist() for ids in delayed.next_ids(true[:at])] for at in (2, 3, 4)] == [
        [[12], [0, 1], [4]],
        [[12, 11], [0, 1, 2], [0, 1]],
        [[12], [3], [2]],
    ]
    mixed = recipe(layout="interleaved", interleave=(1, 2), codebooks=1, codebook_size=2)
    rows = [[7], [7, 12], [7, 12, 13], [7, 12, 13, 8], [7, 12, 13, 10]]
    expected = [[12, 13], [12, 13], [], [12, 13], [12, 13, 11]]
    for prompt in ([], [*mixed.to_tokens("3", [0, 1, 0])]):
        assert [mixed.next_ids(prompt + row).tolist() for row in rows] == expected
        assert mixed.to_codes([*prompt, 7, 13]).tolist() == [[1]]


@pytest.mark.parametrize("layout", ["flat", "interleaved", "stacked", "delayed"])
def test_a_stray_id_is_an_error_that_names_its_own_place(layout):
    made = recipe(layout=layout, codebooks=2)
    prompt, true = made.to_tokens("3", CODES), made.to_tokens("78", CODES)
    for at in range(3, len(true) - 1 - (layout == "delayed")):
        place = len(prompt) + at
        if true.ndim == 1:
            row = np.insert(np.concatenate([prompt, true]), place, 5)
            for tokens in (row, row[: place + 1]):
                with pytest.raises(jd.InputError, match=f"Token {place} is 5,"):
                    made.to_codes(tokens)
        for column, stray in [(0, 5), (1, 11)] * (true.ndim == 2):
            row = np.concatenate([prompt, true])
            row[place, column] = stray
            with pytest.raises(jd.InputError, match=f"n {place} has {stray} in column {column}"):
                made.to_codes(row)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(turns())
def test_a_generation_that_is_cut_short_gives_its_whole_frames(turn):
    made, text, codes = turn
    tokens, frames = made.to_tokens(text, codes), []
    for stop in range(len(tokens) + 1):
        found = made.to_codes(tokens[:stop])
        np.testing.assert_array_equal(found, codes[:, : found.shape[1]])
        frames.append(found.shape[1])
    assert frames == sorted(frames)
    assert set(frames) == set(range(codes.shape[1] + 1))


def test_a_model_that_predicts_only_codes_ends_with_code_end():
    made = recipe(layout="delayed")
    tokens = made.to_tokens("7", CODES)[2:]
    tokens[:, 0] = tokens[0, 0]
    np.testing.assert_array_equal(made.to_codes(np.concatenate([tokens, tokens])), CODES)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: recipe(codebooks=2).to_codes([12, 13]), "Token 1 is 13, but codebook 1 is due"),
        (lambda: recipe(codebooks=2).to_codes([[12, 22]]), r"one example's tokens.*\(1, 2\)"),
        (lambda: recipe(codebooks=2).to_codes([0.5]), "must be integers"),
        (lambda: recipe(layout="stacked").to_codes([1, 2]), r"\(n, 1 \+ codebooks\)"),
        (lambda: recipe(layout="stacked", codebooks=2).to_codes([[1, 2]]), r"\(n, 3\)"),
        (lambda: recipe().to_codes([12]), "needs the number of codebooks"),
        (lambda: recipe().vocab_size, "needs the number of codebooks"),
        (lambda: recipe().code_vocab_size, "Use vocab_size"),
        (lambda: recipe().to_tokens("1", CODES + 5), "a code 10.*codebook_size"),
        (lambda: recipe().to_tokens("1", CODES / 2), "must be integers"),
        (lambda: recipe(codebooks=3).to_tokens("1", CODES), r"\(3, frames\)"),
        (lambda: recipe(text_vocab_size=5).to_tokens("7"), "id 7.*text_vocab_size"),
        (lambda: recipe(code_offset=0, codebook_size=8).to_tokens("7"), "id 7.*text_offset"),
        (lambda: recipe(code_offset=11), "special token 11"),
        (lambda: recipe(code_offset=(20, 22)).to_tokens("7", CODES), "code 2.*only 2 ids"),
        (lambda: recipe(code_offset=(20, 60)).to_codes([10, 21, 45, 46, 62]), "Token 2 is 45"),
        (lambda: recipe(code_offset=(20, 23)).to_codes([10, 24, 25]), "is 24.*20 to 22"),
        (lambda: recipe(code_offset=(25, 20)).to_tokens("7", CODES), "Codebook 1 has the code 5"),
        (lambda: recipe(layout="stacked", frame_token=10), "special token 10.*frame_token"),
        (lambda: recipe(layout="delay"), "layout must be"),
        (lambda: recipe(delays=(0, 1)), "delays is for the layout 'delayed'"),
        (lambda: recipe(layout="delayed", delays=(0, -1)), "delays must be a whole number"),
        (lambda: recipe(layout="delayed", delays=(0, 1), codebooks=3), "delays has 2 numbers"),
        (lambda: recipe(layout="interleaved", interleave=5), r"\(text tokens, frames\)"),
        (lambda: recipe(after_speech=()), "after_speech is empty"),
        (lambda: recipe(before_text="<s>"), "before_text must be a whole number"),
        (lambda: recipe(max_prompt_frames=5), "needs prompt="),
        (lambda: recipe(drop_prompt=0.1), "needs prompt="),
        (lambda: recipe(prompt="start", drop_prompt=10), "from 0 to 1"),
        (lambda: recipe(prompt="speaker", prompt_turns=2), 'needs prompt="previous"'),
        (lambda: recipe(drop_description=0.1), "needs description"),
        (lambda: recipe(template="speaker: text"), "names of columns in braces"),
        (lambda: recipe(template="{text"), "names of columns in braces"),
        (lambda: recipe(template="{text!r} {}"), "names of columns in braces"),
        (lambda: recipe(template="{speaker}{text}").to_tokens("1"), "Pass speaker="),
        (lambda: recipe().to_tokens("1", speaker="2"), "speaker= has no place"),
        (lambda: CodecLM(template="{text}"), "template needs a tokenizer"),
        (lambda: CodecLM(description="caption"), "needs a tokenizer"),
        (lambda: CodecLM(tokenizer=type("T", (), {"encode": Digits.encode})()), "text_vocab_size"),
    ],
)
def test_a_mistake_is_named(use, words):
    with pytest.raises(jd.Error, match=words):
        use()
