"""The options with which commands name a corpus and a recipe."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxtts_data as jd
from jaxtts_data.errors import OptionError
from jaxtts_data.options import one_of

if TYPE_CHECKING:
    from jaxtts_data.features import Mel
    from jaxtts_data.recipes import Recipe

# Each recipe's class, and that of the tokenizer that reads its vocabulary file.
_RECIPES = {
    "xtts": ("XTTS", "XTTSTokenizer"),
    "naturalspeech2": ("NaturalSpeech2", None),
    "wavegrad": ("WaveGrad", None),
    "capspeech": ("CapSpeech", None),
    "conjoined": ("Conjoined", "DLASTokenizer"),
    "tts": ("TextToSpeech", "XTTSTokenizer"),
}

CorpusArgument = Annotated[Path, typer.Argument(help="The folder that `convert` wrote.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
RecipeOption = Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(_RECIPES)}.")]
VocabOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The tokenizer's vocabulary. Without it, characters count."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="An option of the recipe, such as max_wav_length=330750. Can be repeated.",
    ),
]


# Options whose value on the command line names something.
_OPENERS: dict[str, Callable[[str], Any]] = {
    "speech": lambda path: jd.Corpus(path),
    "text": lambda path: jd.Corpus(path),
    "ap": lambda path: jd.features.CoquiAudio.load(path),
    "mel": lambda preset: _mel(preset),
    "arrays": lambda names: _parse(names) if names[:1] in "[{" else names.split(","),
}


def make_recipe(name: str, vocab: Path | None, settings: list[str] | None) -> "Recipe":
    one_of("--recipe", name.lower(), list(_RECIPES))
    recipe_name, tokenizer_name = _RECIPES[name.lower()]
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
