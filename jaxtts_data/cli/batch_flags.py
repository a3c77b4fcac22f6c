"""The corpus, the recipe and the batches that the flags of `plan` and `preview` name.

`--help` imports this module, so it reaches the rest of the package through `jd`, which is lazy.
"""

import functools
import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.imports import OWN_NAME, own_object
from jaxtts_data.base.options import one_of
from jaxtts_data.converters.options import option
from jaxtts_data.spec.contract import is_recipe, tokenizer_of


class _Named(NamedTuple):
    name: str
    read_vocab: Callable[[Path], Any] = lambda path: jd.text.XTTSTokenizer(path)


_RECIPES = {
    "xtts": _Named("XTTS"),
    "naturalspeech2": _Named("NaturalSpeech2"),
    "fastspeech": _Named("FastSpeech"),
    "wavegrad": _Named("WaveGrad"),
    "vocoder": _Named("Vocoder"),
    "capspeech": _Named("CapSpeech"),
    "conjoined": _Named("Conjoined", lambda path: jd.text.DLASTokenizer(path)),
    "f5": _Named("F5", lambda path: jd.text.F5Tokenizer(path)),
    "codeclm": _Named("CodecLM", lambda path: _hugging_face(path)),
    "tts": _Named("TextToSpeech"),
}
# How to read the options whose value names something, as in `--set speech=data/libritts`.
_OPENERS: dict[str, Callable[[str], Any]] = {
    "speech": lambda path: jd.Corpus(path),
    "text": lambda path: jd.Corpus(path),
    "ap": lambda path: jd.features.CoquiAudio.load(path),
    "mel": lambda preset: _mel(preset),
    "arrays": lambda names: _parse(names) if names[:1] in "[{" else names.split(","),
}

_SIZES = ("batch_size", "batch_seconds", "batch_tokens", "batch_frames", "buckets")
_SHAPES = ("pack", "max_segments", "batch_multiple", "align", "max_shapes")
_AS_IN_BATCHES = (*_SIZES, *_SHAPES, "epochs", "seed")


@dataclass(frozen=True)
class StreamOptions:
    """A recipe, and the sizes of its batches."""

    recipe: str = option("xtts", f"One of {', '.join(_RECIPES)}, or your own as module:name.")
    vocab: Path | None = option(None, "The tokenizer's vocabulary. Without it, characters count.")
    set: tuple[str, ...] = option(
        (), "An option of the recipe, such as max_wav_length=330750. Can be repeated."
    )
    split: str | None = option(None, "Use this split alone.")
    batch_size: int | None = option(None, "Rows a batch; 32 if no other option sets them.")
    batch_seconds: float | None = option(None, "Padded seconds a batch.")
    batch_tokens: int | None = option(None, "Padded tokens a batch, if the rows are tokens.")
    batch_frames: int | None = option(None, "Padded frames a batch, if the rows are frames.")
    pack: int | None = option(None, "Put several examples in each row of this width.")
    max_segments: int | None = option(None, "With --pack: the most examples in a row.")
    batch_multiple: int = option(1, "Make every bucket's rows a multiple of this.")
    align: int | None = option(None, "Make widths multiples of this: 128 for splash attention.")
    max_shapes: int = option(8, "The most buckets.")
    buckets: Path | None = option(None, "Use the buckets that were saved in this file.")
    weights: str = option("auto", "Balance by a column, such as language, or by corpus; or none.")
    temperature: float | None = option(
        None, "With --weights: 1 keeps natural shares, and more evens them."
    )
    weight_unit: str | None = option(None, "With --weights: count rows (the default) or seconds.")
    epochs: int | None = option(None, "A finite run of this many passes.")
    seed: int = option(0, "Decides the order and the draws, but no shape.")

    def corpus(self, paths: list[Path]) -> "jd.Corpus":
        parts = [jd.Corpus(path) for path in paths]
        corpus = parts[0] if len(parts) == 1 else jd.Corpus.concat(parts)
        return corpus if self.split is None else corpus.select(split=self.split)

    def batches(self, paths: list[Path]) -> tuple["jd.Batches", str]:
        """Also returns a line for the user if characters stand in for tokens, or else ""."""
        options = {name: getattr(self, name) for name in _AS_IN_BATCHES}
        if all(options[size] is None for size in _SIZES):
            options["batch_size"] = 32
        corpus, weights = self.corpus(paths), self._weights()
        recipe = _recipe(self.recipe, self.vocab, self.set)
        advice = ""
        if tokenizer_of(recipe) is _stand_in_tokenizer():
            advice = "\nTokens are characters here. Pass --vocab to count real ones.\n"
        return jd.Batches(corpus, recipe, weights=weights, **options), advice

    def _weights(self) -> "jd.Weights | str | None":
        if self.weights not in ("auto", "none"):
            temperature = math.inf if self.temperature is None else self.temperature
            unit = one_of("--weight-unit", self.weight_unit or "rows", ("rows", "seconds"))
            return jd.Weights(self.weights, temperature, unit=unit)
        if self.temperature is not None or self.weight_unit is not None:
            flag = "--weight-unit" if self.temperature is None else "--temperature"
            raise OptionError(f"{flag} needs --weights with a column, such as --weights language.")
        return None if self.weights == "none" else "auto"


@functools.cache
def _stand_in_tokenizer() -> "jd.text.CharacterTokenizer":
    """What a recipe that takes a tokenizer gets without `--vocab`."""
    return jd.text.CharacterTokenizer()


def _recipe(name: str, vocab: Path | None, settings: Sequence[str]) -> "jd.recipes.Recipe":
    """A built-in recipe, or the user's `module:name`: a recipe, its class, or a function."""
    if OWN_NAME.fullmatch(name):
        found, how = own_object(name), _Named(name.partition(":")[2], _by_suffix)
    elif known := _RECIPES.get(name.lower().replace("-", "").replace("_", "")):
        found, how = getattr(jd.recipes, known.name), known
    else:
        raise OptionError(
            f"--recipe must be one of {', '.join(_RECIPES)}, or your own as module:name, such as "
            f"my_recipes:recipe for `recipe` in my_recipes.py. It is {name!r}."
        )
    if is_recipe(found) and (vocab or settings):
        raise OptionError(
            f"{name} has its options already. Leave --set and --vocab out, or name a class or a "
            "function that takes them."
        )
    if callable(found) and not is_recipe(found):
        found = found(**_arguments(found, how, vocab, settings))
    if not is_recipe(found):
        raise OptionError(
            f"{name} gives a {type(found).__name__}, which is not a recipe: it has no "
            "spec(corpus). Name a recipe, a recipe's class, or a function that returns a recipe."
        )
    return found


def _arguments(
    make: Callable[..., Any], how: _Named, vocab: Path | None, settings: Sequence[str]
) -> Mapping[str, Any]:
    every = inspect.signature(make).parameters.values()
    named = {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
    required = [name for name, parameter in named.items() if parameter.default is parameter.empty]
    options: dict[str, Any] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or key == "tokenizer" or not (key in named or takes_any):
            settable = ", ".join(name for name in named if name != "tokenizer") or "it has none"
            raise OptionError(
                f"--set {setting}: write NAME=VALUE, with one of {how.name}'s options: {settable}."
            )
        options[key] = _OPENERS.get(key, _parse)(value)
    if vocab is not None:
        if "tokenizer" not in named:
            raise OptionError(f"{how.name} has no tokenizer. Leave --vocab out.")
        options["tokenizer"] = how.read_vocab(vocab)
    elif "tokenizer" in (named if isinstance(make, type) else required):
        options["tokenizer"] = _stand_in_tokenizer()
    if missing := [f"--set {key}=N" for key in required if key not in options]:
        raise OptionError(f"{how.name} needs {' '.join(missing)}.")
    return options


def _by_suffix(path: Path) -> Any:
    """A user's recipe does not say which kind of vocabulary it takes."""
    return jd.text.F5Tokenizer(path) if path.suffix == ".txt" else jd.text.XTTSTokenizer(path)


def _hugging_face(path: Path) -> Any:
    import tokenizers

    from jaxtts_data.text.vocabulary import Vocabulary

    Vocabulary.load(path)  # It says what is wrong with a file, which `tokenizers` does not.
    return tokenizers.Tokenizer.from_file(str(path))


def _mel(preset: str) -> Any:
    one_of("mel", preset, ("coqui", "xtts", "capspeech", "vocos", "vits", "hifigan"))
    return getattr(jd.features.Mel, preset)()


def _parse(value: str) -> Any:
    """A number, a list, true, false or none; anything else is a string."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[value.lower()] if value.lower() in words else json.loads(value)
    except ValueError:
        return value
