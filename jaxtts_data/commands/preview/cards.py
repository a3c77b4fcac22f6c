"""One record on the page: its labels, its transcript, and its sound."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.base.html import Html, tag, text
from jaxtts_data.commands.preview import media
from jaxtts_data.corpus import columns, provenance
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.provenance import DURATIONS, PHONES, frame_rate, labelled_by
from jaxtts_data.corpus.view import View

_MOST_ENTRIES = 4000


def card(
    corpus: Corpus,
    position: int,
    tracks: Sequence[Html],
    place: str = "",
    flags: Sequence[str] = (),
) -> Html:
    """A record's labels above its tracks. A filler row has position -1, and so no labels."""
    labels = dict.fromkeys(("id", "text", "speaker", "language", "split"), "")
    if position >= 0:
        labels = {name: str(view_of(corpus).cell(name, position)) for name in labels}
    facts = [place, labels["speaker"], labels["language"], labels["split"]]
    if position >= 0 and (model := _cell_or_none(view_of(corpus), labelled_by("text"), position)):
        facts.append(f"text model-labelled by {model}")
    heading = tag(
        "div",
        tag("b", text(labels["id"])),
        " ",
        tag("span", text(" · ".join(filter(None, facts))), class_="dim"),
        *(tag("span", flag, class_="flag") for flag in flags),
    )
    return tag("div", heading, tag("p", text(labels["text"])), *tracks, class_="card")


def record_card(corpus: Corpus, position: int, flags: Sequence[str] = ()) -> Html:
    """A record as it is stored."""
    try:
        tracks = _Record(view_of(corpus), position).tracks()
    except DamageError:
        return card(corpus, position, [], flags=["unreadable"])
    return card(corpus, position, tracks, flags=flags)


def phone_names(ids: Array, vocabulary: Mapping[str, int]) -> list[str]:
    """An id that the vocabulary lacks is shown as its number."""
    names = {number: name for name, number in vocabulary.items()}
    return [str(names.get(number, number)) for number in ids.tolist()]


class _Record:
    """A stored record. Each method draws some of its arrays, and takes them from those left.

    Attributes:
        shown: The seconds that the axis covers.
    """

    def __init__(self, view: View, position: int) -> None:
        self._view, self._position = view, position
        folder, there = view.locate(position)
        self._manifest, self._fields = folder.manifest, folder.read_own(there, ())
        self._phones = folder.manifest.metadata.get("phone_vocabulary", {})
        self._left = {
            name: view.find(position, name)
            for name in folder.manifest.arrays
            if _cell_or_none(view, columns.hash_column(name), position) is not None
        }
        seconds = [
            array.shape[-1] / rate
            for name, array in self._left.items()
            if array.shape and (rate := self._rate(name)) and name not in (PHONES, DURATIONS)
            if name == "audio" or "audio" not in self._left
        ]
        self.shown = float(min(max(seconds, default=0), media.LONGEST_SECONDS))

    def tracks(self) -> list[Html]:
        """Those in time, their ruler, and then the other arrays. Of long ones, only the start."""
        timed = [*self.sound(), *self.words(), *self.phones(), *self.frames()]
        ruler = [media.track("", "", media.ruler(self.shown))] if timed else []
        return [*timed, *ruler, *self.others()]

    def sound(self) -> Iterator[Html]:
        if (stored := self._left.pop("audio", None)) is not None:
            rate = self._fields["sample_rate"]
            audio = stored.read(0, round(self.shown * rate))
            caption = f"{stored.shape[0] / rate:,.2f} s"
            if len(audio) < stored.shape[0]:
                caption = f"the first {self.shown:g} s of {caption}"
            strip = media.strip(media.spectrogram(audio, rate))
            yield media.track("audio", caption, strip, media.player(audio, rate))

    def words(self) -> Iterator[Html]:
        words = self._fields.get("words")
        if self.shown and words and isinstance(words, list) and all(map(_is_timed_word, words)):
            yield media.track("words", f"{len(words):,}", self._spans(words))

    def phones(self) -> Iterator[Html]:
        rate, shapes = self._rate(DURATIONS), {n: a.shape for n, a in self._left.items()}
        if not (self.shown and rate and len(shapes.get(DURATIONS, ())) == 1):
            return
        durations = self._left.pop(DURATIONS).read()
        names, title = [""] * len(durations), DURATIONS
        if shapes.get(PHONES) == durations.shape:
            names, title = phone_names(self._left.pop(PHONES).read(), self._phones), "phones"
        ends = np.cumsum(durations, dtype=np.float64) / rate
        spans = self._spans(list(zip(names, ends - durations / rate, ends, strict=True)))
        yield media.track(title, self._caption(DURATIONS, f"{len(durations):,}"), spans)

    def frames(self) -> Iterator[Html]:
        for name in sorted(self._left.keys() - {PHONES, DURATIONS}):
            stored, rate = self._left[name], self._rate(name)
            if rate and stored.shape and all(stored.shape):
                values = self._left.pop(name).read(0, math.ceil(self.shown * rate))
                share = min(1.0, values.shape[-1] / rate / self.shown)
                caption = f"{stored.shape}, {rate:g}/s"
                if values.ndim == 1:
                    caption += f", {values.min():.3g} to {values.max():.3g}"
                strip = media.strip(media.levels(values), share)
                yield media.track(name, self._caption(name, caption), strip)

    def others(self) -> Iterator[Html]:
        for name, stored in self._left.items():
            if stored.shape and all(stored.shape):
                values, caption = stored.read(0, _MOST_ENTRIES), str(stored.shape)
                if values.shape != stored.shape:
                    caption = f"the first {_MOST_ENTRIES:,} of {caption}"
                body = media.strip(media.levels(values))
                if name == PHONES and values.ndim == 1:
                    body = text(" ".join(phone_names(values, self._phones)))
                yield media.track(name, self._caption(name, caption), body)

    def _rate(self, name: str) -> float | None:
        if name == "audio":
            return float(self._fields["sample_rate"])
        return frame_rate(name, self._manifest.computed.get(name, {}))

    def _caption(self, name: str, caption: str) -> str:
        is_stale = _cell_or_none(self._view, provenance.stale_column(name), self._position)
        return caption + ", stale" * bool(is_stale)

    def _spans(self, labelled: list[Any]) -> Html:
        """Boxes for a list of `(label, start, end)` in seconds."""
        return media.spans(
            [media.Mark(str(label), a / self.shown, b / self.shown) for label, a, b in labelled]
        )


def _is_timed_word(entry: Any) -> bool:
    return (
        isinstance(entry, list) and len(entry) == 3 and all(isinstance(t, Real) for t in entry[1:])
    )


def _cell_or_none(view: View, name: str, position: int) -> Any:
    folder, there = view.locate(position)
    return folder.index.cell(name, there) if name in folder.index.names else None
