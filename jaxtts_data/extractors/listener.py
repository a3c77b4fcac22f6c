"""What is said in a clip, by Whisper, and every reason not to believe that.

Whisper writes fluent text for anything: "you" for a hum, a translation for a wrong language, and
half of the words if they take too many tokens. So Silero VAD says where there is speech, Whisper
reads that in windows which end at pauses, and each window's text is checked.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.converters.audio import pauses
from jaxtts_data.extractors import pretrained, whisper
from jaxtts_data.extractors.contract import Failure
from jaxtts_data.extractors.whisper import SAMPLE_RATE, Reading, Window

_FRAME = pauses.sample_at(1, SAMPLE_RATE)
# Both models hear quiet audio badly, so they get every stretch at this level.
_PEAK, _MOST_GAIN = 0.7, 10
# In frames of 32 ms. The VAD takes the start of a tone for speech, but for less time than a word.
# The closure of a "t" is shorter than a pause. Whisper tends to stop at a gap, and omit the rest.
_WORD, _PAUSE, _GAP, _MARGIN = 6, 4, 80, 24
_PAUSE_DECIBELS = 20
# How likely the VAD finds speech.
_UNLIKELY, _LIKELY, _SURE = 0.35, 0.5, 0.9
# Whisper's own limits: for a window that holds no speech, and for text that is a guess.
_NO_SPEECH, _LOG_PROBABILITY = 0.6, -1.0
_NO_SPEECH_IF_UNSURE = 0.35  # Where the VAD, too, is sure of less than a second.
# Speech fills about 15 bytes of UTF-8 a second, and more in most scripts other than Latin.
_LEAST_BYTES_A_SECOND, _FEW_BYTES_A_SECOND, _MORE = 4, 12, 1.3
# How many times likelier than the given language another must be to be tried, and to be certain.
_SUSPECT, _CERTAIN = 2, 100
# A loop says the same three times or more, and the repeats have at least this many letters.
_LOOP, _LOOP_LETTERS = re.compile(r"(.{1,120}?)\1{2,}"), 30

# Whisper hardly tells these apart.
_ALIKE = ({"hi", "ur"}, {"bs", "hr", "sr"}, {"id", "ms"}, {"nn", "no"}, {"yue", "zh"})
# A script goes by the first word of its letters' names in Unicode. Other languages are in Latin.
_SCRIPTS = {
    code: tuple(script.split())
    for script, codes in {
        "CYRILLIC": "ba be bg kk mk mn ru tg tt uk",
        "CYRILLIC LATIN": "sr uz",
        "ARABIC": "ar fa ps sd ur",
        "DEVANAGARI": "hi mr ne sa",
        "BENGALI": "as bn",
        "HEBREW": "he yi",
        "CJK": "yue zh",
        "CJK HIRAGANA KATAKANA IDEOGRAPHIC": "ja",
        **{"ARMENIAN": "hy", "ETHIOPIC": "am", "GEORGIAN": "ka", "GREEK": "el", "GUJARATI": "gu"},
        **{"GURMUKHI": "pa", "HANGUL": "ko", "KANNADA": "kn", "KHMER": "km", "LAO": "lo"},
        **{"MALAYALAM": "ml", "MYANMAR": "my", "SINHALA": "si", "TAMIL": "ta", "TELUGU": "te"},
        **{"THAI": "th", "TIBETAN": "bo"},
    }.items()
    for code in codes.split()
}


class Heard(NamedTuple):
    """Whisper's text, and why it is not to be stored, if so."""

    text: str
    doubt: Failure | None = None

    @property
    def is_partial(self) -> bool:
        """Whether Whisper did not get to the end. It may with shorter windows."""
        return bool(self.doubt and self.doubt.reason in ("incomplete_text", "repeating_text"))


class _Question(NamedTuple):
    """Audio that fits in a window, its language if known, and its seconds of sure speech."""

    audio: Array
    code: str
    seconds: float


# The work on one clip. It yields each window that it needs and is sent what was heard there, so
# that the windows of many clips can go through Whisper together.
_Hearing = Generator[_Question, Heard, Heard]


def find(name: str) -> pretrained.Pretrained:
    """Checks that both models are there."""
    model = whisper.find(name)
    pauses.model_file(extra="transcript")
    return model


class Listener:
    def __init__(self, model: pretrained.Pretrained, device: str) -> None:
        self.whisper = whisper.Whisper(model, device)

    def hear(self, audio: Array, language: str) -> Heard:
        """The text of a clip at `SAMPLE_RATE`. If `language` is empty, Whisper detects it."""
        return self.hear_all([(audio, language)])[0]

    def hear_all(self, clips: Iterable[tuple[Array, str]]) -> list[Heard]:
        """The same for several. Each batch has the next window of every clip that needs one."""
        hearings = list(itertools.starmap(self._clip, clips))
        heard: dict[_Hearing, Any] = dict.fromkeys(hearings)
        while hearings:
            asked = {}
            for hearing in hearings:
                try:
                    asked[hearing] = hearing.send(heard[hearing])
                except StopIteration as end:
                    heard[hearing] = end.value
            if hearings := list(asked):
                heard.update(zip(hearings, self._answers(list(asked.values())), strict=True))
        return list(heard.values())

    def _clip(self, audio: Array, language: str) -> _Hearing:
        code = whisper.code_of(language)
        if code and code not in self.whisper.languages:
            unknown = f"This Whisper does not know {language!r}."
            return Heard("", Failure("unsupported_language", unknown))
        heard = yield from self._stretch(audio, code)
        if not heard.text and not heard.is_partial:
            return Heard("", Failure("no_speech", "No speech was heard in it."))
        return heard

    def _stretch(self, audio: Array, code: str) -> _Hearing:
        if len(audio) < _FRAME or not np.ptp(audio):
            return Heard("")
        audio = audio - audio.mean()
        audio *= _PEAK / np.abs(audio).max()
        speech, frames = _speech(audio), math.ceil(len(audio) / _FRAME)
        if (spans := _between_gaps(speech, frames)) != [(0, frames)]:
            return (yield from self._parts(audio, spans, code))
        if len(audio) > self.whisper.most_samples:
            heard = Heard("", _incomplete("It goes on for over 30 s without a pause to cut it at."))
        else:
            heard = yield _Question(audio, code, _seconds(speech))
        is_sparse = not heard.doubt and _size(heard.text) < _FEW_BYTES_A_SECOND * _seconds(speech)
        if (heard.is_partial or is_sparse) and (cut := _pause(audio, speech)):
            halves = yield from self._parts(audio, [(0, cut), (cut, frames)], code)
            # Whisper may have skipped a phrase. If the speaker is just slow, the halves add little.
            has_more = not halves.doubt and _size(halves.text) > _MORE * _size(heard.text)
            return halves if heard.is_partial or has_more else heard
        return heard

    def _parts(self, audio: Array, spans: list[tuple[int, int]], code: str) -> _Hearing:
        text, doubt = "", None
        for start, end in spans:
            heard = yield from self._stretch(audio[start * _FRAME : end * _FRAME], code)
            is_unspaced = text and _is_wide(text[-1]) and _script(text[-1]) != "HANGUL"
            text = f"{text}{'' if is_unspaced else ' '}{heard.text}".strip()
            if heard.is_partial:
                return Heard(text, heard.doubt)
            doubt = doubt or heard.doubt
        return Heard(text, doubt)

    def _answers(self, questions: list[_Question]) -> list[Heard]:
        windows = self.whisper.encode([question.audio for question in questions])
        spoken = [n for n, question in enumerate(questions) if _is_speech(windows[n], question)]
        codes = [questions[n].code or _likeliest(windows[n]) for n in spoken]
        read = dict(
            zip(spoken, self.whisper.read([windows[n] for n in spoken], codes), strict=True)
        )
        return [self._answer(each, windows[n], read.get(n)) for n, each in enumerate(questions)]

    def _answer(self, question: _Question, window: Window, reading: Reading | None) -> Heard:
        code, seconds, likeliest = question.code, question.seconds, _likeliest(window)
        if not reading or (reading.is_whole and not any(map(str.isalnum, reading.text))):
            missed = _unclear("Whisper heard no words in a part that sounds like speech.")
            return Heard("", missed if seconds >= 1 else None)
        doubt = self._doubt_of_language(window, code, likeliest, reading)
        return Heard(reading.text, doubt or _doubt_of_text(reading, code or likeliest, seconds))

    def _doubt_of_language(
        self, window: Window, code: str, likeliest: str, reading: Reading
    ) -> Failure | None:
        if not code:
            unsure = "Whisper cannot tell its language. Give it one with `jaxtts-data edit`."
            return _unclear(unsure) if _share(window, likeliest) < 0.5 else None
        own, other = _share(window, code), window.languages[likeliest]
        if other < _SUSPECT * own:
            return None
        if other < max(0.5, _CERTAIN * own):
            # An accent misleads the model too. But then its text in that language is the worse one.
            (rival,) = self.whisper.read([window], [likeliest])
            is_better = rival.log_probability > reading.log_probability
            if not is_better or _doubt_of_text(rival, likeliest, 0):
                return None
        return Failure(
            "other_language",
            f"Its language is {code!r}, but Whisper hears {likeliest!r}. Correct the language with "
            "`jaxtts-data edit`, or if it is right, use a larger --model.",
        )


def _likeliest(window: Window) -> str:
    return max(window.languages, key=window.languages.__getitem__)


def _is_speech(window: Window, question: _Question) -> bool:
    """If the VAD is sure of few seconds of speech, Whisper decides."""
    seconds, duration = question.seconds, len(question.audio) / SAMPLE_RATE
    if seconds >= max(1, duration / 2):
        return True
    # Whisper takes a short word for no speech too, but is then sure of its language.
    language = max(window.languages.values()) if len(window.languages) > 1 else _NO_SPEECH
    return window.no_speech <= max(language, _NO_SPEECH if seconds >= 1 else _NO_SPEECH_IF_UNSURE)


def _doubt_of_text(reading: Reading, code: str, seconds: float) -> Failure | None:
    text = reading.text
    if repeats_itself(text):
        return Failure("repeating_text", f"Whisper repeated itself: {text[-80:]!r}")
    if not reading.is_whole:
        return _incomplete(f"Whisper ran out of tokens, with no pause to cut at: {text[-80:]!r}")
    if reading.log_probability < _LOG_PROBABILITY or "\ufffd" in text:
        return _unclear(f"Whisper only guessed {text[:80]!r}. A larger --model may do better.")
    # Counted in bytes, a Latin name does not outweigh the Chinese around it.
    letters, scripts = list(filter(str.isalpha, text)), _SCRIPTS.get(code, ("LATIN",))
    own = [letter for letter in letters if _script(letter) in scripts]
    if 2 * sum(map(_size, own)) < sum(map(_size, letters)):
        return Failure(
            "other_script",
            f"Whisper wrote {text[:80]!r}, which is not in the script of {code!r}. "
            "A larger --model may do better.",
        )
    if _size(text) < _LEAST_BYTES_A_SECOND * (seconds - 1):
        return _incomplete(f"Whisper wrote only {text[:80]!r} for {seconds:.0f} s of speech.")
    return None


def repeats_itself(text: str) -> bool:
    """Whether some stretch of it is the same words over and over, as when Whisper is stuck."""
    # A Chinese or Korean character is a syllable, and counts as two letters.
    letters = "".join(
        character * (1 + _is_wide(character))
        for character in text.casefold()
        if unicodedata.category(character)[0] in "LMN"
    )
    loops = (_LOOP.match(letters, start) for start in range(len(letters)))
    return any(loop and len(loop[0]) - len(loop[1]) >= _LOOP_LETTERS for loop in loops)


def _speech(audio: Array) -> Array:
    """How likely each frame is to hold speech. A quiet voice beside a loud one is amplified."""
    from scipy.ndimage import maximum_filter1d

    padded = np.pad(audio, (0, _MARGIN * _FRAME))  # The VAD lags behind a short word.
    nearby = maximum_filter1d(np.abs(padded), _GAP * _FRAME)
    level = padded * (_PEAK / np.maximum(nearby, _PEAK / _MOST_GAIN))
    return pauses.speech_probabilities(lambda a, b: level[a:b], len(level), SAMPLE_RATE)


def _between_gaps(speech: Array, frames: int) -> list[tuple[int, int]]:
    """The frames that are left without the long times in which no word is said."""
    words = [run for run in pauses.runs(speech > _LIKELY) if run[1] - run[0] >= _WORD]
    kept = np.full(frames, bool(words))
    edges = [0, *itertools.chain(*words), frames]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if end - start >= _GAP:
            kept[start + _MARGIN * (start > 0) : end - _MARGIN * (end < frames)] = False
    return [(start, end) for start, end in pauses.runs(kept)]


def _pause(audio: Array, speech: Array) -> int | None:
    """The frame in the middle of a long pause that is not far from the middle of the speech."""
    frames = len(audio) // _FRAME
    power, speech = audio[: frames * _FRAME].reshape(frames, -1).var(axis=1), speech[:frames]
    spoken = np.flatnonzero(speech > _LIKELY)
    if not len(spoken):
        return None
    is_quiet = power < np.median(power[spoken]) * 10 ** (-_PAUSE_DECIBELS / 10)
    scores = {
        (start + end) // 2: (end - start) * room
        for start, end in pauses.runs(is_quiet | (speech < _UNLIKELY))
        if end - start >= _PAUSE and (room := min(start - spoken[0], spoken[-1] - end)) >= _MARGIN
    }
    return max(scores, key=scores.__getitem__, default=None)


def _share(window: Window, code: str) -> float:
    """How likely a language is, together with those that are like it."""
    alike = next((codes for codes in _ALIKE if code in codes), {code})
    return sum(window.languages.get(each, 0) for each in alike)


def _seconds(speech: Array) -> float:
    """The time for which the VAD is sure of speech."""
    return float(np.sum(speech > _SURE)) * pauses.FRAME_SECONDS


def _size(text: str) -> int:
    return len(text.encode())


def _script(letter: str) -> str:
    return re.split("[ -]", unicodedata.name(letter, ""))[0]


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"


def _unclear(message: str) -> Failure:
    return Failure("unclear_speech", message)


def _incomplete(message: str) -> Failure:
    return Failure("incomplete_text", message)
