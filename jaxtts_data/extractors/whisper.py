"""The Whisper model: what it makes of up to 30 s of audio, and how sure it is."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtts_data.base.audio import Array
from jaxtts_data.base.languages import base_language
from jaxtts_data.extractors import pretrained

# The largest that is practical on a CPU: about 1 GB in each worker.
DEFAULT_MODEL = "openai/whisper-small"
SAMPLE_RATE = 16000
# Each takes the memory of 30 s, however short it is.
MOST_WINDOWS = 32

_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}


class Window(NamedTuple):
    """Audio that the model has encoded.

    Attributes:
        no_speech: How likely it is to hold no speech.
        languages: How likely each language is, by Whisper's code for it.
    """

    encoded: Any
    no_speech: float
    languages: dict[str, float]


class Reading(NamedTuple):
    """A window's text.

    Attributes:
        is_whole: Whether the model ended it, and not the limit on its tokens.
        log_probability: The mean of its tokens'.
    """

    text: str
    is_whole: bool
    log_probability: float


def find(name: str) -> pretrained.Pretrained:
    model = pretrained.find(name, types=("whisper",), wanted="a Whisper model", extra="transcript")
    model.tokenizer()  # If these are missing, say so before any worker starts.
    model.part("WhisperFeatureExtractor")
    return model


def code_of(language: str) -> str:
    code = base_language(language)
    return _CODES.get(code, code)


class Whisper:
    """A loaded model. It decodes greedily, so its text is repeatable.

    Attributes:
        languages: The codes of those that it knows.
        most_samples: The length of a window.
    """

    def __init__(self, model: pretrained.Pretrained, device: str) -> None:
        self._tokenizer = model.tokenizer()
        self._features = model.part("WhisperFeatureExtractor")
        self._network = model.network("WhisperForConditionalGeneration", device)
        settings = self._network.generation_config
        tokens = settings.lang_to_id if getattr(settings, "is_multilingual", False) else {}
        self._language_ids = {token.strip("<|>"): number for token, number in tokens.items()}
        self.languages = list(self._language_ids) or ["en"]
        self.most_samples: int = self._features.n_samples

    def encode(self, clips: Sequence[Array]) -> list[Window]:
        """Each is padded to a whole window, in a batch as alone."""
        import torch

        network, settings = self._network, self._network.generation_config
        with pretrained.repeatably():
            inputs = self._features(list(clips), sampling_rate=SAMPLE_RATE, return_tensors="pt")
            encoded = network.model.encoder(inputs.input_features.to(network.device))
            start = torch.full((len(clips), 1), settings.decoder_start_token_id).to(network.device)
            # The first token is a language's, or the one for no speech.
            firsts = network(encoder_outputs=encoded, decoder_input_ids=start).logits[:, 0].cpu()
            return list(map(self._window, encoded.last_hidden_state, firsts))

    def _window(self, encoded: Any, first: Any) -> Window:
        no_speech = first.softmax(0)[self._network.generation_config.no_timestamps_token_id - 1]
        shares = first[list(self._language_ids.values())].softmax(0).tolist() or [1.0]
        return Window(encoded, float(no_speech), dict(zip(self.languages, shares, strict=True)))

    def read(self, windows: Sequence[Window], languages: Sequence[str]) -> list[Reading]:
        """Each one's text in a language. If another is spoken, the model translates it."""
        import torch
        from transformers.modeling_outputs import BaseModelOutput

        if not windows:
            return []
        told = {"task": "transcribe", "language": list(languages)} if self._language_ids else {}
        with pretrained.repeatably(), pretrained.quietly():
            output = self._network.generate(
                encoder_outputs=BaseModelOutput(torch.stack([each.encoded for each in windows])),
                **told,
                return_timestamps=False,
                num_beams=1,
                force_unique_generate_call=True,
                return_dict_in_generate=True,
                output_scores=True,
            )
            ids = output.sequences[:, -len(output.scores) :]
            steps = zip(output.scores, ids.split(1, dim=1), strict=True)
            chosen = torch.cat([scores.log_softmax(1).gather(1, at) for scores, at in steps], dim=1)
            return list(map(self._reading, ids.tolist(), chosen.tolist()))

    def _reading(self, ids: list[int], log_probabilities: list[float]) -> Reading:
        """A row that ends before the others of its batch is padded."""
        end = self._tokenizer.eos_token_id
        count = ids.index(end) + 1 if end in ids else len(ids)
        text = " ".join(self._tokenizer.decode(ids[:count], skip_special_tokens=True).split())
        return Reading(text, end in ids, sum(log_probabilities[:count]) / count)

    def spelled_alike(self, text: str, language: str) -> str:
        """English in one spelling, so that "Mr. Grey, forty-two" equals "mister gray 42"."""
        if code_of(language) != "en" or not self._tokenizer.english_spelling_normalizer:
            return text
        # Whisper's normaliser would drop the words in brackets, which a reader says aloud.
        return str(self._tokenizer.normalize(re.sub(r"[][()<>]", " ", text)))
