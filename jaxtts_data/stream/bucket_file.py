"""Buckets as a JSON file, to keep, edit and pass back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.files.local import StrPath, replacing

_FORMAT = "jaxtts_data buckets"
_VERSION = 1


def save(path: StrPath, buckets: Sequence[Mapping[str, int]]) -> None:
    lines = ",\n".join(f"    {json.dumps(bucket)}" for bucket in buckets)
    head = f'{{\n  "format": "{_FORMAT}",\n  "version": {_VERSION},\n'
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as temporary:
        temporary.write_text(f'{head}  "buckets": [\n{lines}\n  ]\n}}\n')


def entries(buckets: StrPath | Iterable[Any]) -> list[Any]:
    """The `buckets` argument as a list, read from its file if it names one."""
    if isinstance(buckets, Iterable) and not isinstance(buckets, str | Mapping):
        if listed := list(buckets):
            return listed
    elif isinstance(buckets, str) or hasattr(buckets, "__fspath__"):
        return _load(Path(buckets).expanduser())
    raise OptionError(
        f"buckets must be a file's path, or a list of widths or of dicts, not {buckets!r}. "
        "To set their number, use max_shapes."
    )


def _load(path: Path) -> list[Any]:
    advice = "Write one with batches.save_buckets() or `jaxtts-data plan --save-buckets`."
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {advice}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise InputError(f'{path} is not a bucket file: its "format" is not "{_FORMAT}". {advice}')
    if not isinstance(content.get("version"), int):
        raise InputError(f'{path} has no whole number as its "version". {advice}')
    if content["version"] != _VERSION:
        raise InputError(
            f"{path} has bucket format {content.get('version')!r}, but this release of jaxtts_data "
            f"reads format {_VERSION}. Upgrade jaxtts_data."
        )
    if not isinstance(listed := content.get("buckets"), list) or not listed:
        raise InputError(f'{path} has no list of "buckets". {advice}')
    for number, entry in enumerate(listed, 1):
        sizes = entry.values() if isinstance(entry, dict) else [entry]
        if not all(isinstance(size, int) and size > 0 for size in sizes):
            raise InputError(f"{path}, bucket {number}: sizes must be whole numbers: {entry!r}.")
    return listed
