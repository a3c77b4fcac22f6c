"""`jaxtts-data convert` and `jaxtts-data formats`."""

import inspect
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

# `convert` hands its arguments to a command that is built on use, since the readers' options are
# among its flags, and importing the readers would slow every other command down.
PASS_THROUGH: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "add_help_option": False,
}
# The formats' own options that `--help` shows too.
_OFTEN_NEEDED = ("columns", "audio_column", "text_column", "speaker_column")


def convert(context: typer.Context) -> None:
    """Convert a corpus, given its folder or its manifest."""

    def command(**values: Any) -> None:
        _convert(**values)

    fixed = list(inspect.signature(_convert).parameters.values())[:-1]
    parameters = [*fixed, *_reader_parameters()]
    command.__doc__ = _convert.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(command)
    app(context.args, prog_name=context.command_path)


def formats() -> None:
    """List the formats that convert reads, and their options."""
    from jaxtts_data.converters.detection import reader_options, summary_line
    from jaxtts_data.converters.options import flag
    from jaxtts_data.converters.readers import FORMATS

    shown: dict[object, str] = {}
    for name in sorted(FORMATS):
        print(textwrap.fill(f"{name:<13}{summary_line(name)}", 100, subsequent_indent=" " * 13))
        options = reader_options(name).values()
        if known := [flag(option.name) for option in options if option in shown]:
            print(
                textwrap.indent(
                    textwrap.fill(" ".join(known), 87, break_on_hyphens=False), " " * 13
                )
            )
        for option in options:
            if shown.setdefault(option, name) == name:
                choices = f" {'|'.join(option.choices)}" if option.choices else ""
                line = f"{flag(option.name)}{choices}: {option.help}"
                print(textwrap.indent(textwrap.fill(line, 87, subsequent_indent="  "), " " * 13))


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def _switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def _convert(
    src: Annotated[Path, typer.Argument(help="The corpus's folder or manifest, or its URL.")],
    dst: Annotated[Path | None, typer.Argument(help="The folder or URL to write.")] = None,
    format: Annotated[str | None, _option("By default, found from the content.", "NAME")] = None,
    sample_rate: Annotated[int | None, _option("Resample to this rate.", "HZ")] = None,
    codec: Annotated[str | None, _option("pcm16 (the default), flac or float32.", "NAME")] = None,
    language: Annotated[str | None, _option("Such as en, for rows with none.", "CODE")] = None,
    speaker: Annotated[str | None, _option("For rows that name none.", "NAME")] = None,
    split: Annotated[str | None, _option("For rows that name none.", "NAME")] = None,
    piece_seconds: Annotated[
        float | None, _option("Cut audio without text into equal pieces of at most this.", "S")
    ] = None,
    workers: Annotated[int | None, _option("By default, the cores plus one.", "N")] = None,
    scheduler: Annotated[str | None, _option("Convert on this Dask cluster.", "ADDRESS")] = None,
    strict: Annotated[bool, _switch("--strict", "Fail at the first rejected row.")] = False,
    overwrite: Annotated[bool, _switch("--overwrite", "Replace the corpus at DST.")] = False,
    append: Annotated[bool, _switch("--append", "Add to the corpus at DST.")] = False,
    dry_run: Annotated[
        bool, _switch("--dry-run", "Show the first rows and the expected size; write nothing.")
    ] = False,
    **options: Any,
) -> None:
    """Convert a corpus. After an interruption, the same command carries on.

    `jaxtts-data formats` lists the formats, and further options for each.
    """
    from jaxtts_data import converters

    options = {name: value for name, value in options.items() if value not in (None, [], ())}
    options |= {"format": format, "sample_rate": sample_rate, "codec": codec}
    options |= {"language": language, "speaker": speaker, "split": split}
    options |= {"piece_seconds": piece_seconds}
    if dry_run:
        print(converters.dry_run(src, **options))
        return
    if dst is None:
        raise typer.BadParameter("Name the folder to write, or pass --dry-run.", param_hint="DST")
    options |= {"workers": workers, "strict": strict, "overwrite": overwrite, "append": append}
    try:
        print(converters.convert(src, dst, scheduler=scheduler, progress=True, **options))
    except KeyboardInterrupt:
        typer.echo("\nStopped. The same command carries on from the finished shards.", err=True)
        raise typer.Exit(130) from None


def _reader_parameters() -> list[inspect.Parameter]:
    from jaxtts_data.converters.detection import reader_options
    from jaxtts_data.converters.options import describe, flag
    from jaxtts_data.converters.readers import FORMATS
    from jaxtts_data.converters.source import Intake

    common = describe(Intake)
    options = {n: spec for format in FORMATS[::-1] for n, spec in reader_options(format).items()}
    parameters = []
    for name, spec in (common | options).items():
        names = flag(name)
        kind: Any = list[str] | None if spec.repeated else str | None
        metavar = "|".join(spec.choices) or {Path: "PATH", str: "TEXT"}.get(spec.kind)
        if spec.kind is bool:
            names, kind = f"{names}/{flag('no_' + name)}", bool | None
        hidden = name not in (*common, *_OFTEN_NEEDED)
        info = typer.Option(names, help=spec.help, metavar=metavar, hidden=hidden)
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, info]
            )
        )
    return parameters
