"""Makes the corpus, the recipe and the batches that the flags of `plan` and `preview` name.

`--help` imports this module, so it reaches the rest of the package through `jd`, which is lazy.
"""

import dataclasses
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.importing import OWN_CLASS, own_dataclass
from jaxtts_data.base.options import one_of

if TYPE_CHECKING:
    from jaxtts_data.features import Mel
    from jaxtts_data.recipes import Recipe


class _Classes(NamedTuple):
    recipe: str
    tokenizer: str | None = None  # The one that reads the file of `--vocab`.


RECIPES = {
    "xtts": _Classes("XTTS", tokenizer="XTTSTokenizer"),
    "naturalspeech2": _Classes("NaturalSpeech2"),
    "wavegrad": _Classes("WaveGrad"),
    "vocoder": _Classes("Vocoder"),
    "capspeech": _Classes("CapSpeech"),
    "conjoined": _Classes("Conjoined", tokenizer="DLASTokenizer"),
    "tts": _Classes("TextToSpeech", tokenizer="XTTSTokenizer"),
}


@dataclasses.dataclass(frozen=True)
class StreamChoice:
    """A recipe, and the sizes of its batches. cli/stream_options.py explains each field."""

    recipe: str | None = None
    vocab: Path | None = None
    settings: list[str] | None = None
    split: str | None = None
    batch_size: int | None = None
    batch_seconds: float | None = None
    batch_multiple: int = 1
    max_shapes: int | None = None
    buckets: Path | None = None
    weights: str = "auto"
    temperature: float | None = None
    epochs: int | None = None
    seed: int = 0

    @property
    def asks_for_batches(self) -> bool:
        """Whether any option goes beyond choosing records."""
        # Typer may give a repeatable option that was left out as an empty list.
        return self != StreamChoice(split=self.split, settings=[] if self.settings == [] else None)

    def corpus(self, paths: list[Path]) -> "jd.Corpus":
        parts = [jd.Corpus(path) for path in paths]
        corpus = parts[0] if len(parts) == 1 else jd.Corpus.concat(parts)
        return corpus if self.split is None else corpus.select(split=self.split)

    def batches(self, paths: list[Path]) -> "jd.Batches":
        corpus = self.corpus(paths)
        weights: jd.Weights | str | None = None if self.weights == "none" else self.weights
        if self.weights not in ("auto", "none"):
            temperature = math.inf if self.temperature is None else self.temperature
            weights = jd.Weights(self.weights, temperature)
        elif self.temperature is not None:
            raise OptionError("--temperature needs --weights language, speaker or corpus.")
        unsized = self.batch_size is None and self.batch_seconds is None and self.buckets is None
        return jd.Batches(
            corpus,
            _recipe(self.recipe or "xtts", self.vocab, self.settings),
            batch_size=32 if unsized else self.batch_size,
            batch_seconds=self.batch_seconds,
            batch_multiple=self.batch_multiple,
            max_shapes=8 if self.max_shapes is None else self.max_shapes,
            buckets=self.buckets,
            weights=weights,
            epochs=self.epochs,
            seed=self.seed,
        )

    def advice(self, batches: "jd.Batches") -> str:
        """A line for the user if characters stand in for tokens, and otherwise nothing."""
        if self.vocab is None and "tokens" in batches.buckets[0]:
            return "\nTokens are characters here. Pass --vocab to count real ones.\n"
        return ""


# How to read the options whose value names something, as in `--set speech=data/libritts`.
_OPENERS: dict[str, Callable[[str], Any]] = {
    "speech": lambda path: jd.Corpus(path),
    "text": lambda path: jd.Corpus(path),
    "ap": lambda path: jd.features.CoquiAudio.load(path),
    "mel": lambda preset: _mel(preset),
    "arrays": lambda names: _parse(names) if names[:1] in "[{" else names.split(","),
}


def _recipe(name: str, vocab: Path | None, settings: list[str] | None) -> "Recipe":
    if OWN_CLASS.fullmatch(name):
        recipe = own_dataclass(name, "a recipe")
        has_tokenizer = "tokenizer" in {field.name for field in dataclasses.fields(recipe)}
        recipe_name, tokenizer_name = recipe.__name__, "XTTSTokenizer" if has_tokenizer else None
    else:
        one_of("--recipe", name.lower(), list(RECIPES))
        recipe_name, tokenizer_name = RECIPES[name.lower()]
        recipe = getattr(jd.recipes, recipe_name)
    fields = {field.name: field for field in dataclasses.fields(recipe)}
    settable = [key for key in fields if key != "tokenizer"]
    options: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals or key not in settable:
            raise OptionError(
                f"--set {setting}: write NAME=VALUE, with one of {recipe_name}'s options: "
                f"{', '.join(settable)}."
            )
        options[key] = _OPENERS.get(key, _parse)(value)
    if tokenizer_name is None:
        if vocab is not None:
            raise OptionError(f"{recipe_name} has no tokenizer. Leave --vocab out.")
    elif vocab is None:
        options["tokenizer"] = jd.text.CharacterTokenizer()
    else:
        options["tokenizer"] = getattr(jd.text, tokenizer_name)(vocab)
    required = [
        k for k, f in fields.items() if f.default is f.default_factory is dataclasses.MISSING
    ]
    if missing := [f"--set {key}=N" for key in required if key not in options]:
        raise OptionError(f"{recipe_name} needs {' '.join(missing)}.")
    made: Recipe = recipe(**options)
    return made


def _mel(preset: str) -> "Mel":
    one_of("mel", preset, ("coqui", "xtts", "capspeech"))
    made: Mel = getattr(jd.features.Mel, preset)()
    return made


def _parse(value: str) -> Any:
    """A number, a list, true, false or none; anything else is a string."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[value.lower()] if value.lower() in words else json.loads(value)
    except ValueError:
        return value
