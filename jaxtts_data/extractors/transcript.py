"""Text for the records that have none, by Whisper, which `quality` also checks text with."""

import re
import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.languages import language_code
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import pretrained
from jaxtts_data.extractors.contract import Extraction, Failure, Record

# The largest that is practical on a CPU: about 1 GB in each worker.
DEFAULT_MODEL = "openai/whisper-small"
SAMPLE_RATE = 16000

_WHISPER_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}
# Whisper writes words even for digital silence. This is -60 dBFS.
_SILENT_PEAK = 0.001
# Whisper's own limits. A window is skipped if it is likely to hold no speech and its text is
# unlikely too. Text that compresses better than the last is a loop.
_NO_SPEECH, _LOG_PROBABILITY, _COMPRESSION = 0.6, -1.0, 2.4
_NOTHING_SAID = Failure("no_speech", "Whisper heard no speech in it.")


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """Whisper's `text` for each record without one, marked as model-labelled.

    Whisper is told the record's language, or detects it if the record has none.

    Attributes:
        model: The Whisper model's name on the Hugging Face Hub, or its folder. With a GPU,
            openai/whisper-large-v3-turbo makes fewer mistakes.
    """

    model: str = DEFAULT_MODEL

    def __post_init__(self) -> None:
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        model = find(self.model, extra="transcript")
        return Extraction(
            reads=["audio", "language"],
            fields=["text"],
            only=np.asarray(pc.equal(corpus.column("text").fill_null(""), "")),
            load=lambda device: Whisper(model, device),
            extract=lambda listener, records: [_result(listener, record) for record in records],
            sample_rate=SAMPLE_RATE,
            model=model.identity,
            batch_records=4,
        )


def find(name: str, extra: str) -> pretrained.Pretrained:
    model = pretrained.find(name, types=("whisper",), wanted="a Whisper model", extra=extra)
    model.tokenizer()  # If these are missing, say so before any worker starts.
    model.part("WhisperFeatureExtractor")
    return model


class Whisper:
    """A loaded model. It decodes greedily, one clip at a time, so its text is repeatable."""

    def __init__(self, model: pretrained.Pretrained, device: str) -> None:
        self._tokenizer = model.tokenizer()
        self._features = model.part("WhisperFeatureExtractor")
        self._network = model.network("WhisperForConditionalGeneration", device)

    def transcribe(self, audio: Array, language: str) -> str | Failure:
        """The text of a clip at `SAMPLE_RATE`. If `language` is empty, Whisper detects it."""
        settings, code = self._network.generation_config, _whisper_code(language)
        multilingual = getattr(settings, "is_multilingual", False)
        known = settings.lang_to_id if multilingual else ["<|en|>"]
        if code and f"<|{code}|>" not in known:
            return Failure("unsupported_language", f"This Whisper does not know {language!r}.")
        if np.abs(audio).max(initial=0) < _SILENT_PEAK:
            return _NOTHING_SAID
        # Whisper hears 30 s at a time, and its timestamps say where the next window starts.
        is_long = len(audio) > self._features.n_samples
        inputs = self._features(
            audio,
            sampling_rate=SAMPLE_RATE,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )
        with pretrained.repeatably(), pretrained.quietly():
            ids = self._network.generate(
                **inputs.to(self._network.device),
                **({"task": "transcribe", "language": code or None} if multilingual else {}),
                return_timestamps=is_long,
                temperature=0.0,
                no_speech_threshold=_NO_SPEECH,
                logprob_threshold=_LOG_PROBABILITY,
            )
            text = " ".join(self._tokenizer.decode(ids[0], skip_special_tokens=True).split())
        return text if any(map(str.isalnum, text)) else _NOTHING_SAID

    def spelled_alike(self, text: str, language: str) -> str:
        """English in one spelling, so that "Mr. Grey, forty-two" equals "mister gray 42"."""
        if _whisper_code(language) != "en" or not self._tokenizer.english_spelling_normalizer:
            return text
        # Whisper's normaliser would drop the words in brackets, which a reader says aloud.
        return str(self._tokenizer.normalize(re.sub(r"[][()<>]", " ", text)))


def _result(listener: Whisper, record: Record) -> Record | Failure:
    text = listener.transcribe(record["audio"], record.get("language") or "")
    if isinstance(text, Failure):
        return text
    if repeats_itself(text):
        return Failure("repeating_text", f"Whisper repeated itself: {text[-80:]!r}")
    return {"text": text}


def repeats_itself(text: str) -> bool:
    """Whether some stretch of it is the same words over and over, as when Whisper is stuck."""
    # The limit is meant for the text of one window. Longer text compresses better by itself.
    stretches = (text[start : start + 400].encode() for start in range(0, len(text), 200))
    return any(len(data) > _COMPRESSION * len(zlib.compress(data)) for data in stretches)


def _whisper_code(language: str) -> str:
    code = language_code(language).partition("-")[0]
    return _WHISPER_CODES.get(code, code)
