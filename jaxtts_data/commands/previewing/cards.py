"""One record on the page: its labels, its transcript, and its sound."""

from collections.abc import Sequence

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.commands.previewing.timeline import cell_or_none, record_tracks
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.display import media
from jaxtts_data.display.markup import Html, tag, text
from jaxtts_data.store.provenance import labelled_by

_NARROWEST = 0.2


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
        labels = {name: str(corpus.view.cell(name, position)) for name in labels}
    facts = [place, labels["speaker"], labels["language"], labels["split"]]
    if position >= 0 and (model := cell_or_none(corpus.view, labelled_by("text"), position)):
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
        tracks = record_tracks(corpus.view, position)
    except DamageError:
        return card(corpus, position, [], flags=["unreadable"])
    return card(corpus, position, tracks, flags=flags)


def sound(
    name: str,
    audio: Array,
    rate: int,
    padded: int,
    marks: Sequence[media.Mark] = (),
    width: float = 1,
) -> Html:
    """A player and a spectrogram, of audio that a batch holds in `padded` samples."""
    caption = f"{len(audio) / rate:.2f}" + f" of {padded / rate:.2f}" * (padded > len(audio)) + " s"
    picture = media.spectrogram(audio, rate)
    strip = media.strip(picture, len(audio) / max(padded, 1), marks, max(width, _NARROWEST))
    return media.track(name, caption, strip, media.player(audio, rate))
