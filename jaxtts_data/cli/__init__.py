"""The `jaxtts-data` command: a Typer app of the functions in `commands`."""

import importlib.metadata
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxtts_data.base.errors import Error, OptionError
from jaxtts_data.base.wording import printable
from jaxtts_data.cli.commands import COMMANDS, MORE_FLAGS, MoreFlags

if TYPE_CHECKING:
    from jaxtts_data.converters.options import Described

# Keeps the names of further flags apart from those of a command's own parameters.
_PREFIX = "option_"


def main() -> None:
    """Exits with 0 for success, 1 for a failure, 2 for wrong usage, and 130 after Ctrl-C."""
    try:
        app_for(sys.argv[1:])()
    except (Error, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, OptionError) else 1)


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that `arguments` name gets its `MORE_FLAGS`, since those take imports."""
    app = typer.Typer(
        help="Convert speech corpora, and see what a training run will get from them.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_before_the_command)
    for command in COMMANDS:
        name, help = command.__name__, inspect.getdoc(command) or ""
        is_named = name in arguments[:1] and command in MORE_FLAGS
        more = MORE_FLAGS[command](arguments[1:]) if is_named else MoreFlags({})
        # Without `short_help`, the list of commands cuts long lines off.
        add = app.command(name, help=more.help or help, short_help=help.partition("\n")[0])
        add(_with_flags(command, more))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxtts-data {importlib.metadata.version('jaxtts-data')}")
        raise typer.Exit


def _before_the_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Typer makes this function's parameters the options of the app itself."""


def _with_flags(command: Callable[..., None], more: MoreFlags) -> Callable[..., None]:
    """Typer finds flags only in a signature, so this makes a function that has them in its own."""
    own = dict(inspect.signature(command).parameters)
    takes_options = own.pop("options", None) is not None
    added = [_parameter(spec, name in more.hidden) for name, spec in more.options.items()]

    def run(**values: Any) -> None:
        options = {}
        for name, spec in more.options.items():
            if (value := values.pop(_PREFIX + name)) not in (None, []):
                options[name] = tuple(value) if spec.repeated else value
        command(**values, **({"options": options} if takes_options else {}))

    parameters = [*own.values(), *added]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(spec: "Described", hidden: bool) -> inspect.Parameter:
    """Its value is None unless the flag is given, so that the default is the dataclass's own."""
    from jaxtts_data.converters.options import flag

    names = f"{flag(spec.name)}/{flag('no_' + spec.name)}" if spec.kind is bool else flag(spec.name)
    metavars = {Path: "PATH", str: "TEXT", int: "N", float: "NUMBER"}
    option = typer.Option(
        names,
        help=f"{spec.help} By default {spec.default}.".strip() if spec.default else spec.help,
        metavar="|".join(spec.choices) or metavars.get(spec.kind),
        hidden=hidden,
        show_default=False,
    )
    kind: Any = str if spec.choices else spec.kind
    return inspect.Parameter(
        _PREFIX + spec.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if spec.needed else None,
        annotation=Annotated[(list[kind] if spec.repeated else kind) | None, option],
    )
