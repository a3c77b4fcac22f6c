"""The exceptions that users' mistakes and damaged data raise.

Each takes one message, so that it survives pickling on its way out of a worker process.
"""

import importlib
from types import ModuleType

from jaxtts_data.base.wording import printable


class Error(Exception):
    """The base of this package's errors. The message says what is wrong, where, and what to do."""

    def __str__(self) -> str:
        return printable(super().__str__())  # It may quote users' ids, text and paths.


class OptionError(Error, ValueError):
    """An option is out of range, contradicts another, or leaves nothing to load."""


class InputError(Error, ValueError):
    """A file, text or array that was passed in cannot be used."""


class CorpusError(Error):
    """A corpus is missing, unfinished, too new, or cannot be read or written at the moment."""


class DamageError(CorpusError):
    """Stored bytes are not what was written. Trying again will not help."""


class MissingExtraError(Error, ImportError):
    """A feature needs an optional dependency."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(str(error.name), extra=extra, purpose=purpose) from error


def missing_extra(package: str, *, extra: str, purpose: str) -> MissingExtraError:
    return MissingExtraError(
        f"{purpose} needs {package}, which is not installed. "
        f'In a clone of jaxtts_data, run: pip install ".[{extra}]"'
    )
