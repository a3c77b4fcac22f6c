"""The `jaxtts-data` command. Each subcommand is one module, which imports its work when it runs."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.base.wording import printable
from jaxtts_data.cli import (
    attach,
    compute,
    convert,
    demo,
    edit,
    export,
    inspect,
    plan,
    preview,
    segment,
    upgrade,
    verify,
)

app = typer.Typer(
    help="Convert speech corpora, and see what a training run will get from them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(**convert.PASS_THROUGH)(convert.convert)
app.command()(convert.formats)
app.command()(inspect.inspect)
app.command()(verify.verify)
app.command()(export.export)
app.command()(attach.attach)
app.command(**convert.PASS_THROUGH)(compute.compute)
app.command()(segment.segment)
app.command()(edit.edit)
app.command()(upgrade.upgrade)
app.command()(plan.plan)
app.command()(preview.preview)
app.command()(demo.demo)
for _command in app.registered_commands:  # Or the list of commands cuts long lines off.
    _command.short_help = (_command.callback.__doc__ or "").partition("\n")[0]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxtts-data {importlib.metadata.version('jaxtts-data')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command."""


def main() -> None:
    """Exits with 0 for success, 1 for a failure, and 2 for wrong usage."""
    try:
        app()
    except (Error, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, OptionError) else 1)
