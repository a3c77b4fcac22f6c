"""How a text and its codes become one sequence, and how the codes are found in it again.

A turn is one text and its speech. An example is a turn, after those of its prompt.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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
    pad: int

    @property
    def codebooks(self) -> int:
        return len(self.offsets)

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
        if tokens.ndim == 1 and not self.is_speech(np.array(self.pad)):
            tokens = tokens[: len(tokens) - _leading(tokens[::-1] == self.pad)]
        if self.ratio and tokens.ndim == 1 and not self.is_speech(tokens[-1:]).all():
            # `generate` may pad with an id of the text, which would seem to start another turn.
            rest = tokens[: len(tokens) - _leading(tokens[::-1] == tokens[-1])]
            has_ended = np.array_equal(rest[-1:], self.marks.after_speech[-1:])
            tokens = rest if has_ended and self.is_speech(rest).any() else tokens
        codes, codebooks = self._speech(tokens).codes, len(self.offsets)
        whole = codes[: len(codes) // codebooks * codebooks]
        return np.ascontiguousarray(whole.reshape(-1, codebooks).T, np.int32)

    def next_ids(self, tokens: np.ndarray) -> np.ndarray:
        codes, text_is_over, after = self._speech(tokens)
        if after:
            return self.marks.after_speech[after:][:1].copy()
        codebook = len(codes) % len(self.offsets)
        ids: np.ndarray = self.offsets[codebook] + np.arange(self._room[codebook], dtype=np.int32)
        if self.ratio and not text_is_over:
            is_text_due = len(codes) % self._block == 0 and self.is_speech(tokens[-1:]).any()
            return ids[:0] if is_text_due else ids
        return np.append(ids, self.marks.after_speech[0]) if len(codes) and not codebook else ids

    @property
    def _block(self) -> int:
        """Text may come after a multiple of this many codes."""
        return self.ratio[1] * len(self.offsets) if self.ratio else 2**62

    def _speech(self, tokens: np.ndarray) -> "_Speech":
        """The last turn's speech. What follows a turn counts only if it starts another."""
        if tokens.ndim != 1:
            raise InputError(f"Pass one example's tokens, of shape (n,), not {tokens.shape}.")
        at, (places, text_is_over, end) = 0, self._turn(tokens)
        while end < len(tokens):
            later = end + len(self.marks.after_speech)
            found, has_start, size = self._turn(rest := tokens[later:])
            is_text = ~np.isin(rest, [self.pad, *self.marks.after_speech]) & ~self.is_speech(rest)
            # An interleaved turn has speech before its text is over.
            if not (has_start or (self.ratio and is_text.any() and not self.is_speech(rest[0]))):
                break
            at, places, text_is_over, end = later, found, has_start, later + size
        places, due = at + places, np.arange(len(places)) % len(self.offsets)
        codes = tokens[places] - self.offsets[due]
        for n in np.flatnonzero((codes < 0) | (codes >= self._room[due]))[:1]:
            first = self.offsets[due[n]]
            raise InputError(
                f"Token {places[n]} is {tokens[places[n]]}, but codebook {due[n]} is due there, "
                f"whose ids are {first} to {first + self._room[due[n]] - 1}. Sample from "
                "recipe.next_ids(tokens) alone."
            )
        return _Speech(codes, text_is_over, len(tokens) - end)

    def _turn(self, tokens: np.ndarray) -> tuple[np.ndarray, bool, int]:
        """Where the first turn must hold codes, whether its text is seen to end, and its end."""
        is_code, places = self.is_speech(tokens), np.arange(len(tokens))
        seen = np.cumsum(is_code)
        is_text = ~is_code & (seen % self._block == 0)
        # A text may hold the tokens that start and end speech, so only those after it count.
        starts = np.flatnonzero(is_text & (tokens == self.marks.before_speech[-1]))
        if self.ratio or not is_code.any():  # The first may be those of `before_text`.
            starts = starts[np.sum(self.marks.before_text == self.marks.before_speech[-1]) :]
        ends = tokens == self.marks.after_speech[0]
        if len(starts):
            start = starts[seen[starts] == seen[starts[0]]][-1]
            is_text &= places <= start
            ends &= places > start
        else:
            is_text &= bool(self.ratio) or not is_code.any()
            ends &= (seen > 0) & (~is_text | is_code[:1].all())
        end = _leading(~ends)
        return np.flatnonzero(~is_text[:end]), bool(len(starts)), end


class _Speech(NamedTuple):
    """A turn's codes in order, whether its text is seen to end, and how many tokens follow them."""

    codes: np.ndarray
    text_is_over: bool
    after: int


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

    @property
    def codebooks(self) -> int:
        return len(self.delays)

    def lengths(self, text_tokens: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return np.asarray(self.marks.around(text_tokens) + frames + self._tail)

    def is_speech(self, tokens: np.ndarray) -> np.ndarray:
        return np.asarray(tokens == self.frame_token)

    @cached_property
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
        for own, lines, delay in self._runs:
            tokens[lines, first - 1 : first + delay] = self.code_start
            tokens[lines, first + delay : end + delay] = codes[own]
            tokens[lines, end + delay] = self.code_end
            loss_mask[lines, first + given_frames + delay : end + delay + 1] = True
        return tokens.T, loss_mask.T

    @cached_property
    def _runs(self) -> list[tuple[slice | int, slice | int, int]]:
        """Codebooks, their lines and their delay. If all have one, they are written together."""
        if min(self.delays) == max(self.delays):
            return [(slice(None), slice(1, None), self.delays[0])]
        return [(k, 1 + k, delay) for k, delay in enumerate(self.delays)]

    def codes(self, tokens: np.ndarray) -> np.ndarray:
        if self.frame_token:  # Otherwise padding looks like a frame.
            tokens = tokens[: len(tokens) - _leading(np.count_nonzero(tokens[::-1], axis=1) == 0)]
        speech, end = self._speech(tokens)
        frames = max(min(len(speech) if end is None else end, len(speech) - max(self.delays)), 0)
        lines = [speech[delay:, 1 + k][:frames] for k, delay in enumerate(self.delays)]
        return np.array(lines, np.int32)

    def next_ids(self, tokens: np.ndarray) -> list[np.ndarray]:
        speech, end = self._speech(tokens)
        at, codes, after = len(speech), np.arange(self.codebook_size), self.marks.after_speech
        columns: list[Any]
        if end is None:
            columns = [[self.frame_token, *after[: at > 0]]]
            last = np.union1d(codes, [self.code_end]) if at else codes
            columns += [[self.code_start] if at < d else codes if d else last for d in self.delays]
        elif at < end + self._tail:
            columns = [[*after[at - end :], self.frame_token][:1]]
            for frame in (at - delay for delay in self.delays):
                mark = self.code_end if frame == end else self.code_pad
                columns.append([self.code_start] if frame < 0 else codes if frame < end else [mark])
        else:
            columns = [[]] * (1 + len(self.delays))
        return [np.array(ids, np.int32) for ids in columns]

    def _speech(self, tokens: np.ndarray) -> tuple[np.ndarray, int | None]:
        """The positions from the last turn's first frame on, and its frames if it has ended."""
        if tokens.shape[1:] != (columns := 1 + len(self.delays),):
            raise InputError(
                f"Pass one example's tokens, of shape (n, {columns}), not {tokens.shape}."
            )
        opening = [self.marks.before_speech[-1], *[self.code_start] * len(self.delays)]
        is_opening, is_frame = (tokens == opening).all(axis=1), tokens[:, 0] == self.frame_token
        at, first = 0, _leading(~is_frame)
        while True:
            starts = np.flatnonzero(is_opening[at : at + _leading(~is_frame[at:])])
            if len(starts):
                first = at + int(starts[-1]) + 1
            elif at:  # What follows a turn counts only if it starts another.
                break
            speech = tokens[first:]
            frame = np.arange(len(speech))[:, None] - np.array([0, *self.delays])
            is_right = (speech >= 0) & (speech < self.codebook_size)
            is_right[:, 0] = is_frame[first:]
            # A model that predicts only codes ends with a codebook's mark, and not column 0's.
            marks = [self.marks.after_speech[0], *[self.code_end] * len(self.delays)]
            ends = frame[(speech == marks) & ~is_right & (frame >= 0)]
            if (end := int(ends.min()) if len(ends) else None) is None:
                break
            at = first + end + self._tail
        is_stray = ~is_right & (frame >= 0) & (frame < (len(speech) if end is None else end))
        for place, column in np.argwhere(is_stray)[:1]:
            due = f"a code from 0 to {self.codebook_size - 1}" if column else self.frame_token
            raise InputError(
                f"Position {first + place} has {speech[place, column]} in column {column}, but "
                f"{due} is due there, or the end. Sample from recipe.next_ids(tokens) alone."
            )
        return speech, end


Layout = OneTokenLayout | FrameLayout


def cut(joined: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Undoes a concatenation. `np.split` takes several times as long."""
    edges = itertools.pairwise([0, *np.cumsum(lengths).tolist()])
    return [joined[start:stop] for start, stop in edges]


def _leading(mask: np.ndarray) -> int:
    """How many values are True before the first that is not."""
    return int(np.append(mask, False).argmin())
