"""The options with which commands name a corpus, a recipe and a stream."""

import dataclasses
import functools
import inspect
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of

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
CorporaArgument = Annotated[
    list[Path], typer.Argument(help="The folder that `convert` wrote. Several are joined.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of text.")]


@dataclasses.dataclass(frozen=True)
class Stream:
    """The options that choose a recipe and size its batches. See `with_stream_options`."""

    recipe: Annotated[
        str | None,
        Option(metavar="NAME", help=f"One of: {', '.join(_RECIPES)}. The first is the default."),
    ] = None
    vocab: Annotated[
        Path | None,
        Option(metavar="FILE", help="The tokenizer's vocabulary. Without it, characters count."),
    ] = None
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="An option of the recipe, such as max_wav_length=330750. Can be repeated.",
        ),
    ] = None
    split: Annotated[str | None, Option(metavar="NAME", help="Use this split alone.")] = None
    batch_size: Annotated[
        int | None, Option(help="Rows a batch; 32 if no other option sets them.")
    ] = None
    batch_seconds: Annotated[float | None, Option(help="Padded seconds a batch.")] = None
    batch_multiple: Annotated[int, Option(help="Make every bucket's rows a multiple of this.")] = 1
    max_shapes: Annotated[int | None, Option(help="The most buckets; 8 by default.")] = None
    buckets: Annotated[Path | None, Option(metavar="FILE", help="Use saved buckets.")] = None
    weights: Annotated[
        str, Option(metavar="BY", help="Balance by language, speaker or corpus; or none, or auto.")
    ] = "auto"
    temperature: Annotated[
        float | None, Option(help="With --weights: 1 keeps natural shares, and more evens them.")
    ] = None
    epochs: Annotated[int | None, Option(help="A finite run of this many passes.")] = None
    seed: Annotated[int, Option(help="Decides the order and the draws, but no shape.")] = 0

    @property
    def is_asked_for(self) -> bool:
        """Whether any option goes beyond choosing records."""
        return self != Stream(split=self.split)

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
            make_recipe(self.recipe or "xtts", self.vocab, self.settings),
            batch_size=32 if unsized else self.batch_size,
            batch_seconds=self.batch_seconds,
            batch_multiple=self.batch_multiple,
            max_shapes=8 if self.max_shapes is None else self.max_shapes,
            buckets=self.buckets,
            weights=weights,
            epochs=self.epochs,
            seed=self.seed,
        )

    def warn_of_characters(self, batches: "jd.Batches") -> None:
        if self.vocab is None and "tokens" in batches.buckets[0]:
            typer.echo("\nTokens are characters here. Pass --vocab to count real ones.", err=True)


def with_stream_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `Stream`'s options in the place of its keyword `stream`, which gets them."""
    shared = inspect.signature(Stream).parameters
    parameters = []
    for own in inspect.signature(command).parameters.values():
        spread = [option.replace(kind=own.kind) for option in shared.values()]
        parameters += spread if own.name == "stream" else [own]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        stream = Stream(**{name: options.pop(name) for name in shared})
        # Typer may give a repeatable option that was left out as an empty list.
        command(stream=dataclasses.replace(stream, settings=stream.settings or None), **options)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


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
