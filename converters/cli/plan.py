"""`jaxtts-data plan`."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import jaxtts_data as jd
from jaxtts_data.errors import OptionError

from .stream_options import (
    CorpusArgument,
    JsonOption,
    RecipeOption,
    SetOption,
    VocabOption,
    make_recipe,
)

_COMPARED_SHAPES = (1, 2, 4, 8, 16, 32)


def plan(
    corpus: CorpusArgument,
    recipe: RecipeOption = "xtts",
    vocab: VocabOption = None,
    settings: SetOption = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Plan this split alone.")] = None,
    batch_size: Annotated[
        int | None, Option(help="Rows a batch; 32 if no other option sets them.")
    ] = None,
    batch_seconds: Annotated[float | None, Option(help="Padded seconds a batch.")] = None,
    batch_multiple: Annotated[int, Option(help="Make every bucket's rows a multiple of this.")] = 1,
    max_shapes: Annotated[int, Option(help="The most buckets.")] = 8,
    buckets: Annotated[Path | None, Option(metavar="FILE", help="Use saved buckets.")] = None,
    save_buckets: Annotated[Path | None, Option(metavar="FILE", help="Save the buckets.")] = None,
    weights: Annotated[
        str, Option(metavar="BY", help="Balance by language or speaker; or none, or auto.")
    ] = "auto",
    temperature: Annotated[
        float | None, Option(help="With --weights: 1 keeps natural shares, and more evens them.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Plan a finite run of this many passes.")] = None,
    reason: Annotated[
        str | None, Option("--list", metavar="REASON", help="Print the ids with this reason.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a recipe's buckets, padding and exclusions, without reading any audio."""
    opened = jd.Corpus(corpus)
    if temperature is not None and weights in ("auto", "none"):
        raise OptionError("--temperature needs --weights language or --weights speaker.")
    if batch_size is None and batch_seconds is None and buckets is None:
        batch_size = 32
    by: jd.Weights | str | None = None if weights == "none" else weights
    if weights not in ("auto", "none"):
        by = jd.Weights(weights, math.inf if temperature is None else temperature)
    batches = jd.Batches(
        opened if split is None else opened.select(split=split),
        make_recipe(recipe, vocab, settings),
        batch_size=batch_size,
        batch_seconds=batch_seconds,
        batch_multiple=batch_multiple,
        max_shapes=max_shapes,
        buckets=buckets,
        weights=by,
        epochs=epochs,
    )
    if save_buckets:
        batches.save_buckets(save_buckets)
    if reason is not None:
        ids = batches.report().ids(reason)
        print(json.dumps(ids, indent=2) if as_json else "\n".join(ids))
        return
    report = batches.report(_COMPARED_SHAPES)
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    if vocab is None and "tokens" in report.padding:
        typer.echo("\nTokens are characters here. Pass --vocab to count real ones.", err=True)
