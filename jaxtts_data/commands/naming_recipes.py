"""Makes the recipe that `--recipe`, `--vocab` and `--set` name.

`--help` imports this module, so it reaches the rest of the package through `jd`, which is lazy.
"""

import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.importing import OWN_CLASS, own_object
from jaxtts_data.base.options import one_of

if TYPE_CHECKING:
    from jaxtts_data.features import Mel
    from jaxtts_data.recipes import Recipe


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
