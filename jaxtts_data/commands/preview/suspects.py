"""Finding records that look wrong: all of them by the index, and a sample by their audio."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array, clipped_share, to_float
from jaxtts_data.base.errors import DamageError
from jaxtts_data.base.wording import counted
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.fields import as_numbers
from jaxtts_data.plan.randomness import mix

_CLIPPED_SHARE = 0.001
_SILENT_DECIBELS = -60
_LOUDNESS_RANGE, _LONGEST_SILENCE, _MOST_ERRORS = 12, 2, 0.25
_NOISY_MARK, _CLEAN_MARK = 3, 3.7
# No more of a record is read, so that long recordings cannot make the page slow.
_SECONDS_A_RECORD = 30


@dataclass(frozen=True, eq=False)
class Finding:
    """Records that look wrong for one reason, the worst first.

    Attributes:
        values: A measure for each record, such as its level.
        caption: How to show a value, such as "{:.0f} dBFS".
    """

    reason: str
    why: str
    positions: Array
    values: Array
    caption: str


def find(corpus: Corpus, sample: int) -> tuple[list[Finding], str]:
    """Returns the findings that have records, and a sentence on what was checked."""
    seconds = corpus.column("duration").to_numpy()
    with_audio = np.flatnonzero(seconds)
    if not len(with_audio):
        return [], "There is no audio, so there is nothing to check."
    chosen = with_audio[
        np.argsort(mix(view_of(corpus).id_hashes()[with_audio]), kind="stable")[:sample]
    ]
    chosen = np.sort(chosen)
    findings = [*_levels(corpus, chosen), *_pace(corpus, seconds), _leaks(corpus, with_audio)]
    findings += _by_quality(corpus)
    everything = counted(len(with_audio), "record") + " with audio"
    scope = f"Checked all {everything}."
    if len(chosen) < len(with_audio):
        scope = (
            f"Checked the text lengths and splits of all {everything}. Clipping, silence and "
            f"damage were checked in a sample of {len(chosen):,}."
        )
    if measured := np.isfinite(_field(corpus, "loudness_lufs")).sum():
        scope += f" The quality fields of {counted(int(measured), 'record')} were checked too."
    return [finding for finding in findings if len(finding.positions)], scope


def _levels(corpus: Corpus, chosen: Array) -> list[Finding]:
    """From the sample's audio, and for all other records from their quality fields."""
    clipped, loudness = _field(corpus, "clipped_share"), _field(corpus, "loudness_lufs")
    decibels, damaged = loudness.copy(), np.zeros(len(corpus))
    for position in chosen.tolist():
        try:
            audio = _some_audio(corpus, position)
        except DamageError:
            damaged[position] = 1
            continue
        if np.isnan(clipped[position]):
            clipped[position] = clipped_share(audio)
        if np.isnan(loudness[position]):
            decibels[position] = 20 * np.log10(max(float(audio.std()), 1e-6))

    return [
        _finding("damaged", "They cannot be read. Run jaxtts-data verify.", damaged, damaged, ""),
        _finding(
            "clipped",
            f"Over {_CLIPPED_SHARE:.1%} of the samples are at full scale.",
            clipped - _CLIPPED_SHARE,
            clipped,
            "{:.1%} at full scale",
        ),
        _finding(
            "silent",
            f"The level is under {_SILENT_DECIBELS} dB.",
            _SILENT_DECIBELS - decibels,
            decibels,
            "{:.0f} dBFS",
        ),
    ]


def _some_audio(corpus: Corpus, position: int) -> Array:
    """All of a clip, or a second from each of many places in a long recording."""
    audio, rate = (
        view_of(corpus).find(position, "audio"),
        view_of(corpus).cell("sample_rate", position),
    )
    if audio.shape[0] <= _SECONDS_A_RECORD * rate:
        return to_float(audio.read())
    starts = np.linspace(0, audio.shape[0] - rate, _SECONDS_A_RECORD).astype(int).tolist()
    return to_float(np.concatenate([audio.read(start, start + rate) for start in starts]))


def _field(corpus: Corpus, name: str) -> Array:
    """A field of the `quality` extractor, with NaN for the records that lack it."""
    numbers = as_numbers(corpus.column(name)) if name in corpus.columns else None
    return numbers.floats().copy() if numbers else np.full(len(corpus), np.nan)


def _by_quality(corpus: Corpus) -> list[Finding]:
    """Nothing compares as true with NaN, so a record without the fields is never found."""
    silence = np.fmax(_field(corpus, "leading_silence"), _field(corpus, "trailing_silence"))
    loudness, bandwidth = _field(corpus, "loudness_lufs"), _field(corpus, "bandwidth_hz")
    errors, background = _field(corpus, "character_error_rate"), _field(corpus, "dnsmos_background")
    # Even faint noise fills the spectrum, and beside that clean speech would pass for narrow.
    is_clean = ~(background < _CLEAN_MARK)
    # Silent records have a reason of their own.
    sounding = np.where(loudness < _SILENT_DECIBELS, np.nan, 1)

    def median(values: Array) -> float:
        return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan

    return [
        _finding(
            "unusual_loudness",
            f"The loudness is over {_LOUDNESS_RANGE} LU from the corpus's median.",
            sounding * (np.abs(loudness - median(loudness)) - _LOUDNESS_RANGE),
            loudness,
            "{:.0f} LUFS",
        ),
        _finding(
            "long_silence",
            f"There is over {_LONGEST_SILENCE} s of silence at an end.",
            sounding * (silence - _LONGEST_SILENCE),
            silence,
            "{:.1f} s of silence",
        ),
        _finding(
            "narrow_band",
            "The bandwidth is under half the clean clips' median, as after upsampling.",
            sounding * (median(bandwidth[is_clean]) / 2 - bandwidth),
            bandwidth,
            "up to {:,.0f} Hz",
        ),
        _finding(
            "noisy",
            f"DNSMOS gives the background under {_NOISY_MARK} out of 5.",
            sounding * (_NOISY_MARK - background),
            background,
            "{:.1f} out of 5",
        ),
        _finding(
            "text_differs",
            f"Whisper's character error rate against the text is over {_MOST_ERRORS:.0%}.",
            sounding * (errors - _MOST_ERRORS),
            errors,
            "{:.0%} of characters differ",
        ),
    ]


def _pace(corpus: Corpus, seconds: Array) -> list[Finding]:
    """Compares each clip with the time that its text takes at its language's median pace."""
    characters = pc.utf8_length(corpus.column("text")).to_numpy()
    languages = corpus.column("language_id").fill_null(-1).to_numpy()
    spoken = (characters > 0) & (seconds > 0)
    expected = seconds.copy()
    for language in np.unique(languages[spoken]):
        same = spoken & (languages == language)
        expected[same] = characters[same] * np.median(seconds[same] / characters[same])
    # The added seconds spare short phrases, whose clips are mostly the silence around them.
    long = _worst(expected > 2 * seconds + 0.5, expected - seconds)
    short = _worst(seconds > 2 * expected + 2, seconds - expected)
    why = "At its language's usual pace, the text would take {} as long as the audio."
    caption = "text for {:.1f} s"
    return [
        Finding("text_too_long", why.format("over twice"), long, expected[long], caption),
        Finding("text_too_short", why.format("under half"), short, expected[short], caption),
    ]


def _leaks(corpus: Corpus, with_audio: Array) -> Finding:
    """Records whose audio is also in another split, with the copies next to one another."""
    splits = corpus.column("split")
    split_of = pc.index_in(splits, splits.unique()).to_numpy()[with_audio]
    hashes = corpus.column(columns.hash_column("audio")).fill_null(0).to_numpy()[with_audio]
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    found = np.flatnonzero(np.isin(group, group[split_of != split_of[first][group]]))
    found = found[np.argsort(first[group[found]], kind="stable")]
    numbers = np.unique(first[group[found]], return_inverse=True)[1] + 1
    why = "The same samples are in more than one split, so evaluation has heard them."
    return Finding("in_two_splits", why, with_audio[found], numbers, "recording {}")


def _finding(reason: str, why: str, excess: Array, values: Array, caption: str) -> Finding:
    """Of the records whose `excess` over a limit is above 0."""
    worst = _worst(excess > 0, excess)
    return Finding(reason, why, worst, values[worst], caption)


def _worst(mask: Array, badness: Array) -> Array:
    found = np.flatnonzero(mask)
    return found[np.argsort(-badness[found], kind="stable")]
