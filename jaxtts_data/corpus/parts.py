"""Reading a part of what `View.find` gives."""

from jaxtts_data.base.audio import Array
from jaxtts_data.store.stored_array import StoredArray


def read_part(array: StoredArray | Array, start: int, stop: int) -> Array:
    """`array[..., start:stop]`, where `stop` may lie beyond the end."""
    stop = min(stop, array.shape[-1])
    return array.read(start, stop) if isinstance(array, StoredArray) else array[..., start:stop]
