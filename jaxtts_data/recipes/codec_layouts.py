"""How a text and its codes become one sequence, and how the codes are found in it again.

A turn is one text and its speech. An example is a turn, after its prompt's turn if it has one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError


class Turn(NamedTuple):
    """Tokens, and a mask of those that are predicted. The first is never predicted."""

    tokens: Array
    loss_mask: Array

    def after(self, prompt: "Turn") -> "Turn":
        """This turn after another, of which nothing is predicted."""
        return Turn(
            np.concatenate([prompt.tokens, self.tokens]),
            np.concatenate([np.zeros_like(prompt.loss_mask), self.loss_mask]),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Marks:
    """The special tokens of a turn, as int32 arrays."""

    before_text: Array
    before_speech: Array
    after_speech: Array

    def all(self) -> Array:
        return np.concatenate([self.before_text, self.before_speech, self.after_speech])

    def around(self, text_tokens: Array | int) -> Array | int:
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
    offsets: Array
    codebook_size: int
    text_loss: bool
    ratio: tuple[int, int] | None

    def lengths(self, text_tokens: Array, frames: Array) -> Array:
        speech = frames * len(self.offsets) + len(self.marks.after_speech)
        return np.asarray(self.marks.around(text_tokens) + speech)

    def is_too_fast(self, text_tokens: Array | int, frames: Array | int) -> Array | bool:
        """Whether the speech would run out before the text. Such a turn is laid out flat."""
        return self.ratio is not None and frames * self.ratio[0] <= text_tokens * self.ratio[1]

    def is_speech(self, tokens: Array) -> Array:
        return (tokens >= self.offsets.min()) & (tokens < self.offsets.max() + self.codebook_size)

    def start(self, text: Array) -> Array:
        """The tokens that a model goes on from."""
        return np.concatenate([self.marks.before_text, text, self.marks.before_speech])

    def turn(self, text: Array, codes: Array, given_frames: int = 0) -> Turn:
        """The first `given_frames` are a prompt, and are not predicted."""
        marks, given = self.marks, given_frames * len(self.offsets)
        speech = np.add(codes.T, self.offsets, order="C").ravel()
        parts = [marks.before_text, text, marks.before_speech, speech, marks.after_speech]
        tokens = np.concatenate(parts)
        first = len(tokens) - len(speech) - len(marks.after_speech)
        loss_mask = np.ones(len(tokens), bool)
        loss_mask[first if self.text_loss else 0 : first + given] = False
        if self.ratio and not self.is_too_fast(len(text), codes.shape[1]):
            order = self._interleaving(self.ratio, len(text), first, len(tokens))
            tokens, loss_mask = tokens[order], loss_mask[order]
        loss_mask[0] = False
        return Turn(tokens, loss_mask)

    def _interleaving(self, ratio: tuple[int, int], text: int, speech_at: int, size: int) -> Array:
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

    def codes(self, tokens: Array) -> Array:
        if tokens.ndim != 1:
            raise InputError(f"Pass one example's tokens, of shape (n,), not {tokens.shape}.")
        is_code, codebooks = self.is_speech(tokens), len(self.offsets)
        # A text may hold the token that ends speech, so only one after a code counts.
        ends = (tokens == self.marks.after_speech[0]) & (np.cumsum(is_code) > 0)
        places = np.flatnonzero(is_code & (np.cumsum(ends) == 0))
        places = places[: len(places) // codebooks * codebooks].reshape(-1, codebooks)
        codes = tokens[places] - self.offsets
        for frame, codebook in np.argwhere((codes < 0) | (codes >= self.codebook_size))[:1]:
            place, first = places[frame, codebook], self.offsets[codebook]
            raise InputError(
                f"Token {place} is {tokens[place]}, but codebook {codebook} is due there, whose "
                f"ids are {first} to {first + self.codebook_size - 1}. Sample from those alone."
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

    def lengths(self, text_tokens: Array, frames: Array) -> Array:
        return np.asarray(self.marks.around(text_tokens) + frames + self._tail)

    def is_speech(self, tokens: Array) -> Array:
        return np.asarray(tokens == self.frame_token)

    @property
    def _tail(self) -> int:
        return max(len(self.marks.after_speech), 1 + max(self.delays))

    def start(self, text: Array) -> Array:
        """The tokens that a model goes on from."""
        no_codes = np.zeros((len(self.delays), 0), np.int32)
        return self.turn(text, no_codes).tokens[: -self._tail]

    def turn(self, text: Array, codes: Array, given_frames: int = 0) -> Turn:
        """The first `given_frames` are a prompt, and are not predicted."""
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
        return Turn(tokens.T, loss_mask.T)

    def _runs(self) -> list[tuple[slice | int, int]]:
        """Codebooks and their delay. If they all have one, they are written together."""
        alike = min(self.delays) == max(self.delays)
        return [(slice(None), self.delays[0])] if alike else list(enumerate(self.delays))

    def codes(self, tokens: Array) -> Array:
        if tokens.shape[1:] != (columns := 1 + len(self.delays),):
            raise InputError(
                f"Pass one example's tokens, of shape (n, {columns}), not {tokens.shape}."
            )
        speech = tokens[_leading(tokens[:, 0] != self.frame_token) :]
        frames = min(_leading(speech[:, 0] == self.frame_token), len(speech) - max(self.delays))
        lines = [speech[delay:, 1 + k][: max(frames, 0)] for k, delay in enumerate(self.delays)]
        codes = np.array(lines, np.int32)
        return codes[:, : _leading(((codes >= 0) & (codes < self.codebook_size)).all(axis=0))]


Layout = OneTokenLayout | FrameLayout


def _leading(mask: Array) -> int:
    """How many values are True before the first that is not."""
    return int(np.append(mask, False).argmin())
