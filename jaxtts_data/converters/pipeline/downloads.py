"""Small files of an object store, fetched several at a time before their turn comes."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from jaxtts_data.converters.utterance import (
    Item,
    Span,
    Utterance,
)
from jaxtts_data.storage.location import overlapped
from jaxtts_data.storage.remote_path import RemotePath

AT_ONCE = 16
# Anything larger is read in blocks, when its turn comes.
_MOST_BYTES = 8 << 20
# What may lie between two clips of a tar that are fetched in one request.
_LARGEST_GAP = 256 << 10


def fetched_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, whose paths hold the bytes that will be read from them."""
    for group in overlapped(_fetch, _groups(items), AT_ONCE):
        yield from group


def fetched_whole(file: Any) -> Any:
    """A file in a store, with its content if that is small. Anything else is left as it is."""
    return _holding(span) if (span := _span_of(file)) else file


@dataclasses.dataclass
class _Group:
    """Items in a row whose audio lies close together in one file: in `span`, if it is fetched."""

    items: list[Item]
    span: Span | None


def _groups(items: Iterable[Item]) -> Iterator[_Group]:
    group = _Group([], None)
    for item in items:
        span = _span_of(item.audio) if isinstance(item, Utterance) else None
        if span and group.span and (joined := _joined(group.span, span)):
            group.items.append(item)
            group.span = joined
        else:
            yield group
            group = _Group([item], span)
    yield group


def _span_of(file: Any) -> Span | None:
    """The bytes to fetch for some audio or an array, if there are any."""
    span = Span(file, 0, file.stat().st_size) if isinstance(file, RemotePath) else file
    is_remote = isinstance(span, Span) and isinstance(span.path, RemotePath)
    return span if is_remote and span.size <= _MOST_BYTES else None


def _joined(first: Span, second: Span) -> Span | None:
    distance = second.offset - first.offset
    size = max(first.size, distance + second.size)
    close = 0 <= distance <= first.size + _LARGEST_GAP and size <= _MOST_BYTES
    return Span(first.path, first.offset, size) if close and first.path == second.path else None


def _fetch(group: _Group) -> list[Item]:
    path = _holding(group.span) if group.span else None

    def fetched(item: Utterance) -> Utterance:
        audio = item.audio
        if path:
            audio = dataclasses.replace(audio, path=path) if isinstance(audio, Span) else path
        arrays = {name: fetched_whole(value) for name, value in item.arrays.items()}
        return item.replace(audio=audio, arrays=arrays, files=tuple(map(fetched_whole, item.files)))

    return [fetched(item) if isinstance(item, Utterance) else item for item in group.items]


def _holding(span: Span) -> RemotePath:
    assert isinstance(span.path, RemotePath)
    return span.path.with_fetched(span.offset, span.offset + span.size)
