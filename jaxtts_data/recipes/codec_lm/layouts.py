"""How a text and its codes become one sequence, and how the codes are found in it again.

A turn is one text and its speech. An example is a turn, after its prompt's turn if it has one.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxtts_data import InputError


class Contents(NamedTuple):
    """What some turns are made from. Working on all of a batch's at once is quicker.

    Attributes:
        texts: Each one's ids.
        codes: Theirs end to end, as int32 of shape `(codebooks, frames)`.
        frames: How many of those each has.
        given: How many of its first frames are a prompt, and are not predicted.
    """

    texts: Sequence[np.ndarray]
    codes: np.ndarray
    frames: np.ndarray
    given: np.ndarray


class Turns(NamedTuple):
    """Each turn's tokens, and a mask of those that are predicted. The first never is."""

    tokens: list[np.ndarray]
    loss_masks: list[np.ndarray]

    def put_before(self, number: int, prompt: np.ndarray) -> None:
        """Adds tokens that are not predicted to the start of a turn."""
        self.tokens[number] = np.concatenate([prompt, self.tokens[number]])
        unpredicted = np.zeros(prompt.shape, bool)
        self.loss_masks[number] = np.concatenate([unpredicted, self.loss_masks[number]])


@dataclass(frozen=True, eq=False, kw_only=True)
class Marks:
    """The special tokens of a turn, as int32 arrays."""

    before_text: np.ndarray
    before_speech: np.ndarray
    after_speech: np.ndarray

    def all(self) -> np.ndarray:
        return np.concatenate([self.before_text, self.before_speech, self.after_speech])

    def around(self, text_tokens: np.ndarray | int) -> np.ndarray | int:
        """The positions that come before the speech."""
        return len(self.before_text) + text_tokens + len(self.before_speech)


@dataclass(frozen=True, eq=False, kw_only=True)
class OneTokenLayout:
    """A position holds one token: the flat layout, or with a `ratio` the interleaved one.

    Attributes:
        offsets: The id of each codebook's code 0, of shape `(codebooks,)`.
        ratio: The text tokens and the frames of a block.
    """

    marks: Marks
    offsets: np.ndarray
    codebook_size: int
    text_loss: bool
    ratio: tuple[int, int] | None

    def lengths(self, text_tokens: np.ndarray, frames: np.ndarray) -> np.ndarray:
        speech = frames * len(self.offsets) + len(self.marks.after_speech)
        return np.asarray(self.marks.around(text_tokens) + speech)

    def is_too_fast(self, text_tokens: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Where the speech would run out before the text. Such a turn is laid out flat."""
        assert self.ratio
        return np.asarray(frames * self.ratio[0] <= text_tokens * self.ratio[1])

    def is_speech(self, tokens: np.ndarray) -> np.ndarray:
        """Ids between two codebooks count too, so that `codes` refuses them and skips none."""
        first, end = int(self.offsets.min()), int(self.offsets.max()) + self.codebook_size
        return (tokens >= first) & (tokens < end)

    @cached_property
    def _room(self) -> np.ndarray:
        """How many ids each codebook has: `codebook_size`, or fewer if another's begin sooner.

        Codebooks with equal offsets share their ids.
        """
        gaps = self.offsets[None, :] - self.offsets[:, None]
        return np.asarray(np.where(gaps > 0, gaps, self.codebook_size).min(axis=1))

    def _check_room(self, codes: np.ndarray) -> None:
        """Codebooks may differ in size, so offsets that lie close are no mistake by themselves."""
        for codebook in np.flatnonzero(self._room < self.codebook_size).tolist():
            if (highest := codes[codebook].max(initial=0)) >= self._room[codebook]:
                raise InputError(
                    f"Codebook {codebook} has the code {highest}, but code_offset leaves it only "
                    f"{self._room[codebook]} ids before another codebook's. Move them apart."
                )

    def start(self, text: np.ndarray) -> np.ndarray:
        """The tokens that a model goes on from."""
        return np.concatenate([self.marks.before_text, text, self.marks.before_speech])

    def turns(self, contents: Contents) -> Turns:
        marks, (texts, codes, frames, given) = self.marks, contents
        self._check_room(codes)
        speech = np.add(codes.T, self.offsets, order="C").ravel()
        parts = (
            (marks.before_text, text, marks.before_speech, own, marks.after_speech)
            for text, own in zip(texts, cut(speech, frames * len(codes)), strict=True)
        )
        tokens = np.concatenate([*itertools.chain.from_iterable(parts)])
        text_tokens = np.array([len(text) for text in texts])
        heads, lengths = np.asarray(marks.around(text_tokens)), self.lengths(text_tokens, frames)
        # A turn's mask has four runs: its first token, the other text, the prompt, and the rest.
        prompts = given * len(codes)
        runs = np.column_stack([np.ones_like(heads), heads - 1, prompts, lengths - heads - prompts])
        predicted = np.tile([False, self.text_loss, False, True], len(texts)).repeat(runs.ravel())
        made = Turns(cut(tokens, lengths), cut(predicted, lengths))
        if self.ratio:
            for n in np.flatnonzero(~self.is_too_fast(text_tokens, frames)).tolist():
                order = self._interleaving(self.ratio, len(texts[n]), heads[n], lengths[n])
                made.tokens[n] = made.tokens[n][order]
                made.loss_masks[n] = made.loss_masks[n][order]
        return made

    def _interleaving(
        self, ratio: tuple[int, int], text: int, speech_at: int, size: int
    ) -> np.ndarray:
        """For each position, where its token is in the flat turn.

        Whole blocks come first. The rest of the text and of the speech follow as in a flat turn.
        """
        blocks, text_at, flat = text // ratio[0], len(self.marks.before_text), np.arange(size)
        per_block = ratio[1] * len(self.offsets)
        text_end, speech_end = text_at + blocks * ratio[0], speech_at + blocks * per_block
        texts = flat[text_at:text_end].reshape(blocks, ratio[0])
        speeches = flat[speech_at:speech_end].reshape(blocks, per_block)
        mixed = np.concatenate([texts, speeches], axis=1).ravel()
        return np.concatenate([flat[:text_at], mixed, flat[text_end:speech_at], flat[speech_end:]])

    def codes(self, tokens: np.ndarray) -> np.ndarray:
        if tokens.ndim != 1:
            raise InputError(f"Pass one example's tokens, of shape (n,), not {tokens.shape}.")
        is_code, codebooks = self.is_speech(tokens), len(self.offsets)
        # A text may hold the token that ends speech, so only one after all the text counts.
        ends = (tokens == self.marks.after_speech[0]) & (np.cumsum(is_code) > 0)
        if self.ratio and (text_is_over := tokens == self.marks.before_speech[-1]).any():
            ends &= np.cumsum(text_is_over) > 0
        found = np.flatnonzero(is_code & (np.cumsum(ends) == 0))
        places = found[: len(found) // codebooks * codebooks].reshape(-1, codebooks)
        codes = tokens[places] - self.offsets
        for frame, codebook in np.argwhere((codes < 0) | (codes >= self._room))[:1]:
            place, first = places[frame, codebook], self.offsets[codebook]
            raise InputError(
                f"Token {place} is {tokens[place]}, but codebook {codebook} is due there, whose "
                f"ids are {first} to {first + self._room[codebook] - 1}. Sample from those alone."
            )
        return np.ascontiguousarray(codes.T, np.int32)


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameLayout:
    """A position holds a token and a code of each codebook: the stacked and the delayed layouts.

    Attributes:
        delays: By how many positions each codebook is late.
    """

    marks: Marks
    delays: tuple[int, ...]
    codebook_size: int
    text_loss: bool
    frame_token: int
    code_start: int
    code_end: int
    code_pad: int

    def lengths(self, text_tokens: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return np.asarray(self.marks.around(text_tokens) + frames + self._tail)

    def is_speech(self, tokens: np.ndarray) -> np.ndarray:
        return np.asarray(tokens == self.frame_token)

    @property
    def _tail(self) -> int:
        return max(len(self.marks.after_speech), 1 + max(self.delays))

    def start(self, text: np.ndarray) -> np.ndarray:
        """The tokens that a model goes on from."""
        no_codes = np.zeros((len(self.delays), 0), np.int32)
        return self._turn(text, no_codes, 0)[0][: -self._tail]

    def turns(self, contents: Contents) -> Turns:
        each = cut(contents.codes.T, contents.frames)
        made = map(self._turn, contents.texts, (codes.T for codes in each), contents.given.tolist())
        return Turns(*map(list, zip(*made, strict=True)))

    def _turn(
        self, text: np.ndarray, codes: np.ndarray, given_frames: int
    ) -> tuple[np.ndarray, np.ndarray]:
        marks = self.marks
        head = np.concatenate([marks.before_text, text, marks.before_speech])
        first, end = len(head), len(head) + codes.shape[1]
        # Each codebook is a line while it is written, and a column afterwards.
        tokens = np.full((1 + len(self.delays), end + self._tail), self.code_pad, np.int32)
        loss_mask = np.zeros(tokens.shape, bool)
        last = end + len(marks.after_speech)
        tokens[0, :first], tokens[0, first:] = head, self.frame_token
        tokens[0, end:last] = marks.after_speech
        loss_mask[0, 1:first], loss_mask[0, first + given_frames : last] = self.text_loss, True
        for lines, delay in self._runs():
            tokens[1:][lines, first - 1 : first + delay] = self.code_start
            tokens[1:][lines, first + delay : end + delay] = codes[lines]
            tokens[1:][lines, end + delay] = self.code_end
            loss_mask[1:][lines, first + given_frames + delay : end + delay + 1] = True
        return tokens.T, loss_mask.T

    def _runs(self) -> list[tuple[slice | int, int]]:
        """Codebooks and their delay. If they all have one, they are written together."""
        alike = min(self.delays) == max(self.delays)
        return [(slice(None), self.delays[0])] if alike else list(enumerate(self.delays))

    def codes(self, tokens: np.ndarray) -> np.ndarray:
        if tokens.shape[1:] != (columns := 1 + len(self.delays),):
            raise InputError(
                f"Pass one example's tokens, of shape (n, {columns}), not {tokens.shape}."
            )
        speech = tokens[_leading(tokens[:, 0] != self.frame_token) :]
        frames = min(_leading(speech[:, 0] == self.frame_token), len(speech) - max(self.delays))
        lines = [speech[delay:, 1 + k][: max(frames, 0)] for k, delay in enumerate(self.delays)]
        codes: np.ndarray = np.array(lines, np.int32)
        whole = np.asarray(((codes >= 0) & (codes < self.codebook_size)).all(axis=0))
        return codes[:, : _leading(whole)]


Layout = OneTokenLayout | FrameLayout


def cut(joined: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Undoes a concatenation. `np.split` takes several times as long."""
    edges = itertools.pairwise([0, *np.cumsum(lengths).tolist()])
    return [joined[start:stop] for start, stop in edges]


def _leading(mask: np.ndarray) -> int:
    """How many values are True before the first that is not."""
    return int(np.append(mask, False).argmin())
