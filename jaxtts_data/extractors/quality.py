"""Measures by which to find the records that are not worth training on."""

import math
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array, clipped_share, resample
from jaxtts_data.base.errors import OptionError, import_extra
from jaxtts_data.base.options import check_types
from jaxtts_data.converters.audio.loudness import loudness
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import dnsmos, listener, pretrained, whisper
from jaxtts_data.extractors.contract import Extraction, Record

_FIELDS = (
    "loudness_lufs",
    "clipped_share",
    "leading_silence",
    "trailing_silence",
    "bandwidth_hz",
    "characters_per_second",
)
_SILENT_DECIBELS = -70.0
_FRAME_SECONDS, _SILENCE_BELOW_LOUDEST = 0.01, 40.0
_SPECTRUM_SECONDS, _BANDWIDTH_BELOW_PEAK = 0.04, 50.0


@dataclass(frozen=True, kw_only=True)
class Quality:
    """Fields that measure each clip, to `select` by.

        loudness_lufs          Integrated loudness by ITU-R BS.1770-4. Silence gets -70.
        clipped_share          The share of samples at full scale.
        leading_silence        Seconds at the start that are 40 dB below the loudest 10 ms.
        trailing_silence       The same at the end.
        bandwidth_hz           The highest frequency within 50 dB of the mean spectrum's peak.
        characters_per_second  The text's length over the duration. None without text.
        dnsmos_overall         The mark from 1 to 5 that listeners would give, by DNSMOS P.835.
        dnsmos_signal          The same for the voice alone.
        dnsmos_background      The same for what is behind it. Noise lowers it.
        character_error_rate   With `asr`: the edits that turn the text into what Whisper heard,
                               over the text's length. Only letters and digits count.

    Attributes:
        asr: Whether to check each text against Whisper's, which is far slower than the rest.
        model: With `asr`, the Whisper model's name on the Hugging Face Hub, or its folder.
        dnsmos: Whether to give the three marks, which take most of the time without `asr`.
    """

    asr: bool = False
    model: str = whisper.DEFAULT_MODEL
    dnsmos: bool = field(default=True, compare=False)  # It changes no other field.

    def __post_init__(self) -> None:
        check_types(self)
        if self.model != whisper.DEFAULT_MODEL and not self.asr:
            raise OptionError("model is used only to check the text. Pass --asr too, or asr=True.")
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        for library in ("pyloudnorm", "rapidfuzz", *(dnsmos.LIBRARIES if self.dnsmos else ())):
            import_extra(library, extra="quality", purpose="Measuring quality")
        fields = [*_FIELDS, *(dnsmos.FIELDS if self.dnsmos else ())]
        load_marker = dnsmos.load if self.dnsmos else lambda: None
        if not self.asr:
            return Extraction(
                reads=["audio", "text"],
                fields=fields,
                load=lambda device: (load_marker(), None),
                extract=_extract,
                cpu_only=True,
            )
        model = listener.find(self.model)
        return Extraction(
            reads=["audio", "text", "language"],
            fields=[*fields, "character_error_rate"],
            load=lambda device: (load_marker(), listener.Listener(model, device)),
            extract=_extract,
            model=model.identity,
            batch_records=whisper.MOST_WINDOWS,
            pads=True,
        )


def _extract(models: tuple[Any, listener.Listener | None], records: list[Record]) -> list[Record]:
    marker, loaded = models
    results = []
    for record in records:
        audio, rate, text = record["audio"], record["sample_rate"], record.get("text")
        leading, trailing = _silence_at_the_ends(audio, rate)
        fields = {
            "loudness_lufs": loudness(audio, rate),
            "clipped_share": clipped_share(audio),
            "leading_silence": leading,
            "trailing_silence": trailing,
            "bandwidth_hz": _bandwidth(audio, rate),
            "characters_per_second": len(text) * rate / len(audio) if text else None,
        }
        if marker:
            fields |= dnsmos.marks(marker, audio, rate)
        results.append(fields)
    if loaded:
        for fields, errors in zip(results, _character_error_rates(loaded, records), strict=True):
            fields["character_error_rate"] = errors
    return results


def _silence_at_the_ends(audio: Array, rate: int) -> tuple[float, float]:
    """Seconds at the start and at the end. In a silent clip, each is the whole duration."""
    frame = round(_FRAME_SECONDS * rate)
    # The variance is the power without any constant offset, which nobody hears.
    power = np.pad(audio, (0, -len(audio) % frame), "edge").reshape(-1, frame).var(axis=1)
    least = max(power.max() * _power(-_SILENCE_BELOW_LOUDEST), _power(_SILENT_DECIBELS))
    sounding = np.flatnonzero(power >= least)
    if not len(sounding):
        return len(audio) / rate, len(audio) / rate
    start, end = int(sounding[0]) * frame, (int(sounding[-1]) + 1) * frame
    return start / rate, max(len(audio) - end, 0) / rate


def _bandwidth(audio: Array, rate: int) -> float:
    """It is far below half the rate in audio that was upsampled, or sent by telephone."""
    import scipy.signal

    window = min(round(_SPECTRUM_SECONDS * rate), len(audio))
    hertz, power = scipy.signal.welch(audio, rate, nperseg=window)
    present = power > power.max() * _power(-_BANDWIDTH_BELOW_PEAK)
    return float(hertz[present].max(initial=0))


def _power(decibels: float) -> float:
    return math.pow(10, decibels / 10)


def _character_error_rates(loaded: listener.Listener, records: list[Record]) -> list[float | None]:
    """None if there is no text to check, or Whisper cannot write down all of the speech."""
    from rapidfuzz.distance import Levenshtein

    languages = [record.get("language") or "" for record in records]

    def letters(text: str, number: int) -> str:
        return _letters_and_digits(loaded.whisper.spelled_alike(text, languages[number]))

    def clip(number: int) -> tuple[Array, str]:
        audio, rate = records[number]["audio"], records[number]["sample_rate"]
        return resample(audio, rate, whisper.SAMPLE_RATE), languages[number]

    written = [letters(record.get("text") or "", n) for n, record in enumerate(records)]
    checked = [n for n, text in enumerate(written) if text]
    rates: list[float | None] = [None] * len(records)
    for n, heard in zip(checked, loaded.hear_all(map(clip, checked)), strict=True):
        reason = heard.doubt and heard.doubt.reason
        if not (heard.is_partial or reason in ("unsupported_language", "other_script")):
            rates[n] = Levenshtein.distance(written[n], letters(heard.text, n)) / len(written[n])
    return rates


def _letters_and_digits(text: str) -> str:
    """In one case, and with the marks that are vowels in scripts such as Devanagari."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(character for character in folded if unicodedata.category(character)[0] in "LMN")
