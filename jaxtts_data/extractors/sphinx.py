"""Aligns English speech with its text, by PocketSphinx's acoustic model."""

from types import ModuleType
from typing import Any

from jaxtts_data.base.audio import resample, to_pcm16
from jaxtts_data.base.errors import import_extra
from jaxtts_data.extractors.contract import Failure, Record
from jaxtts_data.extractors.phone_ids import NO_LANGUAGE, NO_WORDS, is_english
from jaxtts_data.extractors.pronunciation.arpabet import pronunciations
from jaxtts_data.extractors.pronunciation.clauses import MARKS
from jaxtts_data.extractors.pronunciation.english import spoken
from jaxtts_data.extractors.pronunciation.lexicon import Entries
from jaxtts_data.extractors.times import Interval, Timing, seconds
from jaxtts_data.text.tokenizer import UnsupportedTextError

_MODEL_RATE = 16000
_FRAME_RATE = 100
# The model dates a frame by the start of its 25.6 ms window. Two frames 10 ms apart meet halfway
# between their centres, which is this much later.
_LAG_SECONDS = 0.008
# Wider than the default, so that one word that is said unusually does not lose the whole clip.
_BEAM = 1e-80
# A clip's mean log score a frame was -10 to -16 with its own text, down to -30 in loud noise, and
# below -36 with half of its text or with another clip's.
_LEAST_SCORE = -35
# The search's memory grows with the square of a clip's length.
_MOST_SECONDS = 120


def pocketsphinx() -> ModuleType:
    return import_extra("pocketsphinx", extra="alignment", purpose="Computing alignment")


def align(record: Record, lexicon: Entries) -> Timing | Failure:
    """Where the dictionary has several ways to say a word, the audio decides between them."""
    if not record["language"]:
        return NO_LANGUAGE
    if not is_english(record["language"]):
        return Failure(
            "not_english",
            f"The built-in aligner knows only English, and this is {record['language']!r}. Align "
            "it with the Montreal Forced Aligner, and pass that output folder as textgrids.",
        )
    if seconds(record) > _MOST_SECONDS:
        return Failure(
            "too_long",
            f"It lasts over {_MOST_SECONDS} s. Cut it with `jaxtts-data segment --keep-text`.",
        )
    try:
        words = [token for token in spoken(record["text"], lexicon) if token not in MARKS]
        ways = {word: pronunciations(word, lexicon) for word in words}
    except UnsupportedTextError as error:
        return Failure("unsupported_text", str(error))
    if not words:
        return NO_WORDS
    # A decoder adapts to what it has heard, so each clip gets a new one.
    decoder = pocketsphinx().Decoder(
        lm=None, dict=None, bestpath=False, beam=_BEAM, wbeam=_BEAM, pbeam=_BEAM, loglevel="FATAL"
    )
    stressed = _add_words(decoder, ways)
    audio = to_pcm16(resample(record["audio"], record["sample_rate"], _MODEL_RATE)).tobytes()
    if not audio:
        return _mismatch()
    try:
        decoder.set_align_text(" ".join(f"w{list(ways).index(word)}" for word in words))
        _listen(decoder, audio)  # This pass finds the words, and the next one their phones.
        decoder.set_alignment()
        _listen(decoder, audio)
    except RuntimeError:
        return _mismatch()

    def time(frame: int) -> float:
        return round(min(frame / _FRAME_RATE + _LAG_SECONDS, seconds(record)), 3) if frame else 0.0

    def interval(label: str, entry: Any) -> Interval:
        return Interval(label, time(entry.start), time(entry.start + entry.duration))

    timing, margin_of_all, margin_of_words = Timing([], []), 0, 0
    for word in decoder.get_alignment():
        margin = word.score - _LEAST_SCORE * word.duration
        margin_of_all += margin
        if word.name in stressed:  # The others are silence and noise.
            margin_of_words += margin
            written, phones = stressed[word.name]
            timing.words.append(interval(written.lower().replace(".'", "'").rstrip("."), word))
            timing.phones.extend(map(interval, phones, word))
    # Speech that the text lacks scores badly as silence. Real silence must not hide bad words.
    fits = min(margin_of_all, margin_of_words) >= 0
    return timing if fits and len(timing.words) == len(words) else _mismatch()


def _add_words(decoder: Any, words: Entries) -> dict[str, tuple[str, list[str]]]:
    """Teaches the decoder words, without stress. Returns them by its names, such as "w0(2)"."""
    stressed = {}
    for place, word in enumerate(words):
        ways: dict[str, list[str]] = {}
        for phones in words[word]:
            ways.setdefault(" ".join(phone.rstrip("012") for phone in phones), phones)
        for number, (plain, phones) in enumerate(ways.items(), 1):
            name = f"w{place}" if number == 1 else f"w{place}({number})"
            decoder.add_word(name, plain, update=False)
            stressed[name] = word, phones
    return stressed


def _listen(decoder: Any, audio: bytes) -> None:
    decoder.start_utt()
    decoder.process_raw(audio, full_utt=True)
    decoder.end_utt()


def _mismatch() -> Failure:
    return Failure(
        "text_does_not_fit",
        "The audio does not seem to say the text, or is too noisy. Listen, and correct the text.",
    )
