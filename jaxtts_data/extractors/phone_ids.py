"""Phones' ids, and the languages that they are needed for."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from jaxtts_data.amphion import PHONES
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.readers.capspeech import read_vocabulary
from jaxtts_data.converters.source import Source
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors.contract import Failure
from jaxtts_data.storage.disk import StrPath

METADATA_KEY = "phone_vocabulary"
NO_LANGUAGE = Failure("no_language", "It has no language. Set one with `jaxtts-data edit`.")
NO_WORDS = Failure("no_words", "The text has no word to say.")
_ID_DTYPE = np.int16


def numbered(symbols: Iterable[str]) -> dict[str, int]:
    """Ids in order from 0. A symbol that comes twice keeps its first."""
    return {symbol: number for number, symbol in enumerate(dict.fromkeys(symbols))}


def read(file: StrPath) -> dict[str, int]:
    """Reads lines such as "7 AH0", or a .json file such as {"AH0": 7}."""
    path = Path(file).expanduser().absolute()
    if path.suffix.lower() != ".json":
        ids = read_vocabulary(path, Source(path))
    else:
        try:
            ids = json.loads("".join(text.chunks(path, Source(path))))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not JSON: {error}.") from error
    most = np.iinfo(_ID_DTYPE).max
    numbers = ids.values() if isinstance(ids, dict) else ()
    if not numbers or not all(type(number) is int and 0 <= number <= most for number in numbers):
        raise InputError(f"{path} must give each phone an id from 0 to {most}, such as 7 for AH0.")
    return ids


def encode(phones: Iterable[str], ids: Mapping[str, int]) -> Array | Failure:
    """The ids of phones. Where a vocabulary has ARPAbet without stress, "AH0" is its "AH"."""
    names = [p.rstrip("012") if p in PHONES and p not in ids else p for p in phones]
    if unknown := dict.fromkeys(name for name in names if name not in ids):
        return Failure(
            "unknown_phone", f"The vocabulary lacks {some_of(unknown)}. Add that to vocab_file."
        )
    return np.array([ids[name] for name in names], _ID_DTYPE)


def languages(corpus: Corpus) -> list[str]:
    """The corpus's languages. Guessing one would give wrong phones, so it must have some."""
    if found := list(filter(None, corpus.column("language").unique().to_pylist())):
        return found
    raise OptionError(
        "Phones depend on the language, and no record has one. "
        "Set it first, as in: jaxtts-data edit CORPUS --language en"
    )


def is_english(language: str) -> bool:
    return language.partition("-")[0] == "en"
