"""`plan`: what a recipe makes of a corpus, without reading any audio."""

import dataclasses
import functools
import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.imports import OWN_CLASS, own_object
from jaxtts_data.base.options import one_of
from jaxtts_data.base.wording import as_lines
from jaxtts_data.batches.report import COMPARED_SHAPES

if TYPE_CHECKING:
    from jaxtts_data.features import Mel
    from jaxtts_data.recipes import Recipe

# Makes the recipe that `--recipe`, `--vocab` and `--set` name. `--help` imports this module, so it
# reaches the rest of the package through `jd`, which is lazy.


class _Named(NamedTuple):
    name: str
    read_vocab: Callable[[Path], Any] = lambda path: jd.text.XTTSTokenizer(path)


RECIPES = {
    "xtts": _Named("XTTS"),
    "naturalspeech2": _Named("NaturalSpeech2"),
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


@functools.cache
def stand_in_tokenizer() -> "jd.text.CharacterTokenizer":
    """What a recipe that takes a tokenizer gets without `--vocab`."""
    return jd.text.CharacterTokenizer()


def named_recipe(name: str, vocab: Path | None, settings: Sequence[str]) -> "Recipe":
    """A built-in recipe, or the user's `module:name`: a recipe, its class, or a function."""
    if OWN_CLASS.fullmatch(name):
        found, how = own_object(name), _Named(name.partition(":")[2], _by_suffix)
    elif known := RECIPES.get(name.lower().replace("-", "").replace("_", "")):
        found, how = getattr(jd.recipes, known.name), known
    else:
        raise OptionError(
            f"--recipe must be one of {', '.join(RECIPES)}, or your own as module:name, such as "
            f"my_recipes:recipe for `recipe` in my_recipes.py. It is {name!r}."
        )
    if _is_recipe(found) and (vocab or settings):
        raise OptionError(
            f"{name} has its options already. Leave --set and --vocab out, or name a class or a "
            "function that takes them."
        )
    if callable(found) and not _is_recipe(found):
        found = found(**_arguments(found, how, vocab, settings))
    if not _is_recipe(found):
        raise OptionError(
            f"{name} gives a {type(found).__name__}, which is not a recipe: it has no "
            "spec(corpus). Name a recipe, a recipe's class, or a function that returns a recipe."
        )
    return cast("Recipe", found)


def _is_recipe(value: object) -> bool:
    return hasattr(value, "spec") and not isinstance(value, type)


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
        options["tokenizer"] = stand_in_tokenizer()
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


def _mel(preset: str) -> "Mel":
    one_of("mel", preset, ("coqui", "xtts", "capspeech", "vocos"))
    made: Mel = getattr(jd.features.Mel, preset)()
    return made


def _parse(value: str) -> Any:
    """A number, a list, true, false or none; anything else is a string."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[value.lower()] if value.lower() in words else json.loads(value)
    except ValueError:
        return value


# Makes the corpus and the batches that the flags of `plan` and `preview` name. `--help` imports
# this module, so it reaches the rest of the package through `jd`, which is lazy.


@dataclasses.dataclass(frozen=True)
class StreamChoice:
    """A recipe, and the sizes of its batches. cli/stream_options.py explains each field."""

    recipe: str | None = None
    vocab: Path | None = None
    settings: list[str] | None = None
    split: str | None = None
    batch_size: int | None = None
    batch_seconds: float | None = None
    batch_tokens: int | None = None
    batch_frames: int | None = None
    pack: int | None = None
    max_segments: int | None = None
    batch_multiple: int = 1
    max_shapes: int | None = None
    buckets: Path | None = None
    weights: str = "auto"
    temperature: float | None = None
    weight_unit: str | None = None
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
        corpus, weights = self.corpus(paths), self._weights()
        sizes = (self.batch_size, self.batch_seconds, self.batch_tokens, self.batch_frames)
        unsized = all(size is None for size in (*sizes, self.buckets))
        return jd.Batches(
            corpus,
            named_recipe(self.recipe or "xtts", self.vocab, self.settings or ()),
            batch_size=32 if unsized else self.batch_size,
            batch_seconds=self.batch_seconds,
            batch_tokens=self.batch_tokens,
            batch_frames=self.batch_frames,
            pack=self.pack,
            max_segments=self.max_segments,
            batch_multiple=self.batch_multiple,
            max_shapes=8 if self.max_shapes is None else self.max_shapes,
            buckets=self.buckets,
            weights=weights,
            epochs=self.epochs,
            seed=self.seed,
        )

    def advice(self, batches: "jd.Batches") -> str:
        """A line for the user if characters stand in for tokens, and otherwise nothing."""
        if getattr(batches.stream.plan.recipe, "tokenizer", None) is stand_in_tokenizer():
            return "\nTokens are characters here. Pass --vocab to count real ones.\n"
        return ""

    def _weights(self) -> "jd.Weights | str | None":
        if self.weights not in ("auto", "none"):
            temperature = math.inf if self.temperature is None else self.temperature
            unit = one_of("--weight-unit", self.weight_unit or "rows", ("rows", "seconds"))
            return jd.Weights(self.weights, temperature, unit=unit)
        if self.temperature is not None or self.weight_unit is not None:
            flag = "--weight-unit" if self.temperature is None else "--temperature"
            raise OptionError(f"{flag} needs --weights with a column, such as --weights language.")
        return None if self.weights == "none" else "auto"


class Planned(NamedTuple):
    text: str
    advice: str = ""  # For standard error, so that the text can be piped.


def plan(
    corpora: list[Path],
    stream: StreamChoice,
    *,
    save_buckets: Path | None,
    reason: str | None,
    as_json: bool,
) -> Planned:
    """The stream's report or, if a `reason` is given, the ids of the records that have it."""
    batches = stream.batches(corpora)
    if save_buckets:
        batches.save_buckets(save_buckets)
    if reason is not None:
        ids = batches.report().ids(reason)
        return Planned(json.dumps(ids, indent=2) if as_json else as_lines(ids))
    report = batches.report(COMPARED_SHAPES)
    text = json.dumps(report.to_dict(), indent=2) if as_json else str(report)
    return Planned(text, stream.advice(batches))
