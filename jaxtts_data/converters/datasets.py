"""`from_dataset`: the items of a map-style dataset, such as PyTorch's, as utterances."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.corpus.record import LABELS

Parts = Callable[[Any], Mapping[str, Any] | Utterance] | Sequence[str | None] | None
_OWN = (*LABELS, "audio", "sample_rate")


def from_dataset(
    dataset: Any, parts: Parts = None, *, sample_rate: int | None = None
) -> Iterator[Item]:
    """Yields an `Utterance` or a `Rejection` for each item of a dataset, to pass to `write`.

    An item's `id`, `text`, `speaker`, `language`, `split`, `audio` and `sample_rate` are the
    utterance's. Its other tensors and arrays become arrays, and the rest fields. The id is by
    default the item's index. An item that raises an error, or is None, is rejected.

    Args:
        dataset: Anything with `len(dataset)` and `dataset[index]`. It is read in this process.
        parts: What an item holds, unless it is a dict, named tuple or dataclass with those names.
            Either a name for each place of a tuple, with None to leave one out, or a function
            from an item to a dict or an `Utterance`, which may raise `RejectedError`.
        sample_rate: The rate of audio in items that do not give theirs.
    """
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise OptionError(
            f"from_dataset needs len(dataset) and dataset[index], which a {type(dataset).__name__} "
            "lacks. For a DataLoader pass its .dataset; for a stream, yield Utterances to write."
        )
    if not (parts is None or callable(parts) or isinstance(parts, list | tuple)):
        raise OptionError(
            f'parts must be names such as ("audio", "text"), or a function, not {parts!r}.'
        )
    return (_item(dataset, index, parts, sample_rate) for index in range(len(dataset)))


def _item(dataset: Any, index: int, parts: Parts, sample_rate: int | None) -> Item:
    where = f"{type(dataset).__name__}[{index}]"
    try:
        item = dataset[index]
        if item is not None and callable(parts):
            item = parts(item)
        if item is None:
            raise RejectedError("no_item", "The item is None.")
        if isinstance(parts, list | tuple):
            item = _named(item, parts)
    except RejectedError as error:
        return error.at(str(index), where)
    except MemoryError:
        raise
    except Exception as error:  # noqa: BLE001 - it is listed, and `strict` raises it
        return Rejection(str(index), "item_error", where, f"{type(error).__name__}: {error}")
    if not isinstance(item, Utterance):
        item = _utterance(_values(item, where), index)
    utterance: Utterance = item.replace(
        **{name: _plain(getattr(item, name)) for name in (*_OWN, "arrays", "fields")}
    )
    rate = utterance.sample_rate or sample_rate
    return utterance.replace(sample_rate=rate, where=utterance.where or where)


def _named(item: Any, names: Sequence[str | None]) -> dict[str, Any]:
    if not isinstance(item, list | tuple) or len(item) != len(names):
        size = f" of {len(item)}" if isinstance(item, list | tuple) else ""
        raise RejectedError(
            "bad_item", f"parts names {len(names)}, but the item is a {type(item).__name__}{size}."
        )
    return {name: value for name, value in zip(names, item, strict=True) if name is not None}


def _values(item: Any, where: str) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    raise InputError(
        f"{where} is a {type(item).__name__}, whose parts have no names. Pass from_dataset names "
        'such as ("audio", "sample_rate", "text"), or a function from an item to a dict.'
    )


def _utterance(values: Mapping[str, Any], index: int) -> Utterance:
    others = {str(key): _plain(value) for key, value in values.items() if key not in _OWN}
    arrays = {key: value for key, value in others.items() if isinstance(value, np.ndarray)}
    fields = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in others.items()
        if key not in arrays
    }
    own: dict[str, Any] = {"id": str(index)} | {key: values[key] for key in _OWN if key in values}
    return Utterance(**own, arrays=arrays, fields=fields)


def _plain(value: Any) -> Any:
    """A value with arrays for its tensors, and numbers for those that have no axes."""
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if hasattr(value, "detach"):
        # NumPy has no bfloat16 or float8.
        exotic = str(value.dtype).startswith(("torch.bfloat", "torch.float8"))
        value = (value.float() if exotic else value).numpy(force=True)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value
