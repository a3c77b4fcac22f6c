"""Content hashes, for checksums and fingerprints."""

import functools
import hashlib
import json
from collections.abc import Iterable
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np
import xxhash

from jaxtts_data.base.audio import LongAudio

_to_json = json.JSONEncoder(sort_keys=True).encode


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works `dtype.name` out in Python each time."""
    return dtype.name


def digest(*parts: Any) -> str:
    """A SHA-256 hex digest of arrays (dtype, shape and values), bytes and JSON values."""
    return digest_all(parts)


def digest_all(parts: Iterable[Any]) -> str:
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{dtype_name(part.dtype)}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif isinstance(part, LongAudio):  # It hashes as the array that it stands for.
            state.update(f"{part.dtype.name}{(len(part),)}".encode())
            for samples in part.parts():
                state.update(samples.data)
        else:
            data = part if isinstance(part, bytes) else _to_json(part).encode()
            state.update(f"{len(data)}:".encode())
            state.update(data)
    return state.hexdigest()


def digest64(*parts: Any) -> int:
    """The first 64 bits of `digest`."""
    if len(parts) == 1 and type(parts[0]) is str:
        # The same hash by a shorter way, since conversion hashes every id several times.
        data = encode_basestring_ascii(parts[0]).encode()
        return int.from_bytes(hashlib.sha256(b"%d:%b" % (len(data), data)).digest()[:8])
    return int(digest_all(parts)[:16], 16)


def file_hasher(like: str = "") -> Any:
    """A hash object for a file's checksum: XXH128, or the kind that the checksum `like` is of.

    Format 1 used SHA-256, which takes fifty times as long, and has twice the digits.
    """
    return hashlib.sha256() if len(like) == 64 else xxhash.xxh3_128()
