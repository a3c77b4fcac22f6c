"""`jaxtts-data compute`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError


def compute(context: typer.Context) -> None:
    """Compute pitch, codes, phones and more, and add them to a corpus."""
    # The command is built on use, since its flags depend on the extractor that it names.
    from jaxtts_data.cli import extractor_options

    named = extractor_options.name_among(context.args)
    kind = extractor_options.find(named) if named else None
    fixed = list(inspect.signature(_compute).parameters.values())[1:]
    parameters = [*fixed, *(extractor_options.parameters(kind, fixed) if kind else ())]

    def command(**values: Any) -> None:
        if values["name"] and values["name"] != named:
            extractor_options.find(values["name"])
            raise OptionError(f"Put {values['name']} straight after the corpus's folder.")
        options = extractor_options.taken_from(values)
        _compute(kind(**options) if kind and values["name"] else None, **values)

    command.__doc__ = extractor_options.help_text(kind, inspect.getdoc(_compute) or "")
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    settings = {"help_option_names": ["-h", "--help"]}
    # Without an extractor, its flags must not hide that its name is missing or misspelt.
    lenient = {"ignore_unknown_options": True, "allow_extra_args": True}
    is_for = any(argument.partition("=")[0] == "--for" for argument in context.args)
    app.command(context_settings=settings if kind or is_for else settings | lenient)(command)
    app(context.args, prog_name=context.command_path)


def _option(*names: str, help: str, metavar: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _model(what: str) -> Any:
    return _option(help=f"With --for: another {what}, by name or folder.", metavar="MODEL")


def _compute(
    extractor: Any,
    corpus: Annotated[Path, typer.Argument(help="The corpus's folder or URL.")],
    name: Annotated[str | None, typer.Argument(help="An extractor, or module:Class.")] = None,
    recipe: Annotated[
        str | None,
        _option("--for", help="All that naturalspeech2 or capspeech needs.", metavar="RECIPE"),
    ] = None,
    codec_model: Annotated[str | None, _model("codec")] = None,
    caption_model: Annotated[str | None, _model("T5")] = None,
    tag_model: Annotated[str | None, _model("CLAP")] = None,
    workers: Annotated[
        int | None, _option(help="By default one a core, or 1 on a GPU.", metavar="N")
    ] = None,
    scheduler: Annotated[
        str | None, _option(help="Compute on this Dask cluster.", metavar="ADDRESS")
    ] = None,
    device: Annotated[
        str, _option(help="Where models run, such as cuda. By default cpu.", metavar="NAME")
    ] = "cpu",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Compute again, and replace what is there.")
    ] = False,
) -> None:
    """Compute features for the records that lack them, or whose own are stale.

    After an interruption, the same command carries on.
    """
    from jaxtts_data.extractors.presets import check_all, for_recipe

    models = {"codec_model": codec_model, "caption_model": caption_model, "tag_model": tag_model}
    if bool(name) == bool(recipe):
        raise OptionError("Name one extractor, such as pitch, or else a recipe with --for.")
    if name and any(models.values()):
        raise OptionError(f"Those models are for --for. See: jaxtts-data compute {name} --help")
    chosen = for_recipe(recipe, **models) if recipe else [extractor]
    if recipe:
        check_all(chosen, jd.Corpus(corpus))
    for one in chosen:
        try:
            done = jd.compute(
                corpus,
                one,
                workers=workers,
                scheduler=scheduler,
                device=device,
                overwrite=overwrite,
                progress=True,
            )
        except KeyboardInterrupt:
            typer.echo("\nStopped. The same command carries on from the finished work.", err=True)
            raise typer.Exit(130) from None
        print(done, flush=True)
        if done.failures and not done.complete:
            raise jd.InputError("No record could be computed. The reasons are above.")
