"""The options with which commands name a corpus, a recipe and a stream."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from jaxtts_data.commands.choosing import RECIPES, StreamChoice

CorpusArgument = Annotated[Path, typer.Argument(help="The folder that `convert` wrote.")]
CorporaArgument = Annotated[
    list[Path], typer.Argument(help="The folder that `convert` wrote. Several are joined.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of text.")]


@dataclasses.dataclass(frozen=True)
class _StreamFlags:
    """The flag for each field of `StreamChoice`."""

    recipe: Annotated[
        str | None,
        Option(metavar="NAME", help=f"One of: {', '.join(RECIPES)}. The first is the default."),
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


def with_stream_options(command: Callable[..., None]) -> Callable[..., None]:
    """Lets `plan` and `preview` share their flags, which Typer has no way to do.

    Typer sees all of `_StreamFlags` in place of the command's keyword `stream`. The command gets
    their values there, as one `StreamChoice`.
    """
    shared = inspect.signature(_StreamFlags).parameters
    parameters = []
    for own in inspect.signature(command).parameters.values():
        spread = [option.replace(kind=own.kind) for option in shared.values()]
        parameters += spread if own.name == "stream" else [own]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(stream=StreamChoice(**{name: options.pop(name) for name in shared}), **options)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
