"""Writing arrays that are added to the records of a corpus, in shards of their own."""

from jaxtts_data.base.audio import Array
from jaxtts_data.store import blob, columns
from jaxtts_data.store.new_shard import Encoded


def encode_attached(name: str, id: str, array: Array) -> Encoded:
    """What to give `write_shard` for one record's array. `Revision.attach` takes the shard."""
    entry = blob.pack({name: array}, {"id": id})
    return Encoded([entry], {name: array.dtype.name}, columns.describe_array(name, array))
