"""The options with which commands name a corpus, a recipe and a stream."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from jaxtts_data.commands.plan import RECIPES, StreamChoice

CorpusArgument = Annotated[Path, typer.Argument(help="The folder that `convert` wrote.")]
CorporaArgument = Annotated[
    list[Path], typer.Argument(help="The folder that `convert` wrote. Several are joined.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of text.")]

# The flag for each field of `StreamChoice`, which gives its type and its default.
_FLAGS = {
    "recipe": Option(
        metavar="NAME",
        help=f"One of {', '.join(RECIPES)}, or your own as module:name. By default the first.",
    ),
    "vocab": Option(
        metavar="FILE", help="The tokenizer's vocabulary. Without it, characters count."
    ),
    "settings": Option(
        "--set",
        metavar="NAME=VALUE",
        help="An option of the recipe, such as max_wav_length=330750. Can be repeated.",
    ),
    "split": Option(metavar="NAME", help="Use this split alone."),
    "batch_size": Option(help="Rows a batch; 32 if no other option sets them."),
    "batch_seconds": Option(help="Padded seconds a batch."),
    "batch_tokens": Option(help="Padded tokens a batch, for a recipe whose rows are tokens."),
    "batch_frames": Option(help="Padded frames a batch, for a recipe whose rows are frames."),
    "pack": Option(metavar="WIDTH", help="Put several examples in each row of this width."),
    "max_segments": Option(help="With --pack: the most examples in a row."),
    "batch_multiple": Option(help="Make every bucket's rows a multiple of this."),
    "max_shapes": Option(help="The most buckets; 8 by default."),
    "buckets": Option(metavar="FILE", help="Use saved buckets."),
    "weights": Option(
        metavar="BY", help="Balance by a column, such as language, or by corpus; or none, or auto."
    ),
    "temperature": Option(help="With --weights: 1 keeps natural shares, and more evens them."),
    "weight_unit": Option(
        metavar="UNIT", help="With --weights: shares count rows (the default) or seconds."
    ),
    "epochs": Option(help="A finite run of this many passes."),
    "seed": Option(help="Decides the order and the draws, but no shape."),
}


def with_stream_options(command: Callable[..., None]) -> Callable[..., None]:
    """Lets `plan` and `preview` share their flags, which Typer has no way to do.

    Typer sees all of `_FLAGS` in place of the command's keyword `stream`. The command gets
    their values there, as one `StreamChoice`.
    """
    flags = [
        field.replace(kind=field.KEYWORD_ONLY, annotation=Annotated[field.annotation, _FLAGS[name]])
        for name, field in inspect.signature(StreamChoice).parameters.items()
    ]
    parameters = []
    for own in inspect.signature(command).parameters.values():
        parameters += flags if own.name == "stream" else [own]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(stream=StreamChoice(**{name: options.pop(name) for name in _FLAGS}), **options)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
