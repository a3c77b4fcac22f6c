"""DL-Art-School's `similarities.pth`: for each clip of a folder, the clips that sound like it."""

import functools
import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import CorpusError, InputError
from jaxtts_data.base.pickles import unpickle

from .. import limits
from ..idset import IdSet
from ..intake.keyed import Lookup
from ..intake.paths import clean_id
from ..source import Source
from ..utterance import Item, Utterance

NAME = "similarities.pth"
# What the first of a file's pickles holds, if torch.save wrote it in its older form.
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def with_similar(source: Source, read: Callable[[Source], Iterable[Item]]) -> Iterator[Item]:
    """The items of `read`, with the field `similar` on clips that their folder's file lists.

    At the first such clip, `read` is run once more, to learn every clip's id.
    """
    tables = functools.lru_cache(32)(_table)
    ids: Lookup | None = None
    with ExitStack() as stack:
        for item in read(source):
            if not isinstance(item, Utterance) or not isinstance(item.audio, Path):
                yield item
                continue
            if (table := tables(item.audio.parent)) is None:
                yield item
            elif (names := table.get(_name(item.audio.name))) is None:
                yield item.replace(notes=(*item.notes, "not_in_similarities"))
            else:
                if ids is None:
                    again = read(Source(source.path, source.intake, source.named))
                    ids = stack.enter_context(closing(Lookup("The list of clips", _ids(again))))
                found = [ids.get(_key(item.audio.parent / _name(name))) for name in names]
                similar = [id for id in found if id is not None]
                notes = ["similar_clip_not_in_source"] * (len(names) - len(similar))
                yield item.replace(
                    fields={**item.fields, "similar": similar} if similar else item.fields,
                    notes=(*item.notes, *notes),
                )


def _ids(items: Iterable[Item]) -> Iterator[tuple[str, str]]:
    """The id of the first utterance for each audio file."""
    seen = IdSet()
    for item in items:
        clip = item.audio if isinstance(item, Utterance) else None
        if isinstance(clip, Path) and seen.add(_key(clip)):
            yield _key(clip), item.id


def _key(path: Path) -> str:
    return clean_id(os.path.normpath(path))


def _name(written: str) -> str:
    return clean_id(written.replace("\\", "/")).removeprefix("./")


def _table(folder: Path) -> dict[str, list[str]] | None:
    path = folder / NAME
    if not path.is_file():
        return None
    try:
        table = _torch_load(path)
        if not isinstance(table, dict) or not all(
            isinstance(names, list | tuple) and all(isinstance(n, str) for n in (name, *names))
            for name, names in table.items()
        ):
            raise InputError(f"{path} is not a dict from file names to lists of file names.")
    except InputError as error:
        raise InputError(f"{error} To convert without it, pass --no-similarities.") from error
    return {_name(name): list(names) for name, names in table.items()}


def _torch_load(path: Path) -> Any:
    """What `torch.save` wrote in either of its forms, if that is plain containers."""
    try:
        with path.open("rb") as opened:
            if zipfile.is_zipfile(opened):
                with zipfile.ZipFile(opened) as archive:
                    names = (name for name in archive.namelist() if name.endswith("/data.pkl"))
                    with archive.open(next(names, "data.pkl")) as member:
                        data = member.read(limits.ARRAY_BYTES + 1)
            else:
                opened.seek(0)
                data = opened.read(limits.ARRAY_BYTES + 1)
    except CorpusError:  # An object store's outage.
        raise
    except Exception as error:  # zipfile and its decompressors raise many kinds.
        raise InputError(f"{path} cannot be read ({error}). Copy it again.") from error
    if len(data) > limits.ARRAY_BYTES:
        raise InputError(f"{path} holds over {limits.ARRAY_BYTES:,} bytes, which is the limit.")
    file = io.BytesIO(data)
    content = unpickle(file, path)
    if isinstance(content, int) and content == _LEGACY_MAGIC:
        _version, _platform, content = (unpickle(file, path) for _ in range(3))
    return content
