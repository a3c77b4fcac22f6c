"""Token ids for a whole corpus: computed once, and kept outside it.

The cache has one file for all the records of a corpus's folder. Its head is their ids, which are
checked as they are used, since they can be many gigabytes. Its values are what planning needs.
"""

import contextlib
import functools
import io
import itertools
import re
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, MissingExtraError, OptionError
from jaxtts_data.base.wording import log, some_of
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.view import Part
from jaxtts_data.storage.cache import (
    HEAD,
    PATH,
    Values,
    cached,
    quick_hash,
)
from jaxtts_data.text import romanisers
from jaxtts_data.text.characters import CharacterTokenizer
from jaxtts_data.text.dlas import DLASTokenizer
from jaxtts_data.text.tokenizer import (
    NO_IDS,
    Adapter,
    AnyTokenizer,
    fingerprint_of,
    has_own_fingerprint,
)
from jaxtts_data.text.xtts import XTTSTokenizer

# Raise this whenever the values change, or a built-in tokenizer refuses other texts.
_VERSION = 4
_PIECE_RECORDS = 65_536
_SUMMARY = ("length", "lowest", "blank", "failed", "reserved")


@dataclass(frozen=True)
class Template:
    """A text that is made from a record's labels and fields, such as "{speaker}: {text}"."""

    pattern: str

    def __post_init__(self) -> None:
        try:
            parts = [part for part in string.Formatter().parse(self.pattern) if part[1] is not None]
        except (TypeError, ValueError):
            parts = []
        if not parts or any(not name or style or how for _, name, style, how in parts):
            raise OptionError(
                'template must have names of columns in braces, as "{speaker}: {text}" has, not '
                f"{self.pattern!r}. Double a brace that is part of the text."
            )

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple({name: 0 for _, name, _, _ in string.Formatter().parse(self.pattern) if name})

    def fill(self, value_of: Callable[[str], Any]) -> str:
        """The text, or "" if a value is missing or blank. A number is written as Arrow casts it."""
        parts = []
        for before, name, _, _ in string.Formatter().parse(self.pattern):
            value = value_of(name) if name else ""
            if not isinstance(value, str):
                value = pa.scalar(value).cast(pa.string()).as_py() or ""
            if name and not value.strip():
                return ""
            parts += [before, value]
        return "".join(parts)


class Tokens:
    """The token ids of every record of a corpus. `tokens[i]` is a read-only int32 array.

    They are cached on disk if the tokenizer has a `fingerprint` or is Hugging Face's: in
    `JAXTTS_CACHE_DIR`, or else in `jaxtts_data` under the user's cache folder.

    Args:
        column: The text to use, if it is a field such as a description, or a `Template`. Where
            it is missing, it counts as blank.

    Attributes:
        lengths: Each record's number of tokens.
        blank: True where the text is empty or white space.
        failed: True where the tokenizer raised an error. `error` gives its message.
        reserved: True where an id is among the tokenizer's `reserved_ids`, such as "unknown".
        lowest: Each record's lowest id.
        fingerprint: A hash of all the ids.
    """

    def __init__(
        self, corpus: Corpus, tokenizer: AnyTokenizer, column: str | Template = "text"
    ) -> None:
        if isinstance(column, Template):
            _check_names(corpus, column)
        elif column != "text" and corpus.column(column).type != pa.string():
            raise OptionError(f"The column {column!r} does not hold text. Name one that does.")
        self.adapter = Adapter(tokenizer)
        self.corpus = corpus
        fingerprint = fingerprint_of(tokenizer) if has_own_fingerprint(tokenizer) else None
        parts = view_of(corpus).parts
        self._tables = {
            folder: _Table(folder, column, self.adapter, fingerprint, parts)
            for folder in dict.fromkeys(part.folder for part in parts)
        }
        if all(table.checksum for table in self._tables.values()):
            checksums = [table.checksum for table in self._tables.values()]
            summary = view_of(corpus).cached("tokens", checksums, self._summary, writable=True)
        else:
            summary = self._summary()
        self.lengths: Array = summary["length"]
        self.lowest: Array = summary["lowest"]
        self.blank: Array = summary["blank"]
        self.failed: Array = summary["failed"]
        self.reserved: Array = summary["reserved"]
        self.fingerprint: str = summary["fingerprint"]

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, position: int) -> Array:
        folder, row = view_of(self.corpus).locate(position)
        return self._tables[folder].ids(row)

    def take(self, positions: Array) -> list[Array]:
        """The ids of several records."""
        return [self[position] for position in positions.tolist()]

    def error(self, position: int) -> str | None:
        folder, row = view_of(self.corpus).locate(position)
        return self._tables[folder].error(row)

    def _summary(self) -> Values:
        def column(name: str) -> Array:
            parts = view_of(self.corpus).parts
            return np.concatenate([p.take(self._tables[p.folder].values[name]) for p in parts])

        summary = {name: column(name) for name in _SUMMARY}
        return summary | {"fingerprint": digest(summary["length"], column("crc"))}


def _check_names(corpus: Corpus, template: Template) -> None:
    view = view_of(corpus)
    stored = [name for name in corpus.columns if view.stores(name)]
    for name in template.names:
        if name not in stored or (name != "text" and pa.types.is_nested(view.column(name).type)):
            raise OptionError(
                f"The template {template.pattern!r} names {name!r}, which is no label or field "
                f"with one value a record. The corpus has {some_of(stored)}."
            )


class _Table:
    """One folder's tokens: all of them if they can be kept, and else those that `parts` hold.

    Attributes:
        checksum: A hash of the `values`, if they are kept.
    """

    def __init__(
        self,
        folder: Folder,
        column: str | Template,
        adapter: Adapter,
        fingerprint: str | None,
        parts: Iterable[Part],
    ) -> None:
        self._folder, self._column, self._adapter = folder, column, adapter

        def all_records(head: IO[bytes]) -> Values:
            values = _tokenize(folder, column, adapter, head)
            return values | {"checksum": quick_hash(*(values[n] for n in (*_SUMMARY, "crc")))}

        def wanted_records() -> Values:
            wanted, ids = np.zeros(len(folder), bool), io.BytesIO()
            for part in (part for part in parts if part.folder is folder):
                wanted[slice(None) if part.positions is None else part.positions] = True
            return _tokenize(folder, column, adapter, ids, wanted) | {HEAD: ids.getvalue()}

        values: Values = {}
        if fingerprint:
            # The romanisers are no part of a tokenizer's fingerprint, which stored runs may hold:
            # installing one must not keep a run in English from resuming.
            # Nor is its module, which tells a user's subclass from our class of the same name.
            outside = (romanisers.versions(), type(adapter.tokenizer).__module__)
            source = [column.pattern] if isinstance(column, Template) else column
            inputs = [_VERSION, folder.manifest.fingerprint, source, fingerprint, *outside]
            # If a wanted record needs the missing extra too, it is raised again below.
            with contextlib.suppress(MissingExtraError):
                values = cached("tokens", inputs, all_records, wanted_records, check_head=False)
        values = values or wanted_records()
        self.values = values
        self.checksum: str | None = values.get("checksum")
        self._ids = np.frombuffer(values[HEAD], np.int32)
        self._starts, self._crcs = values["start"].data, values["crc"].data
        self._has_warned = False

    def ids(self, row: int) -> Array:
        ids: Array = self._ids[self._starts[row] : self._starts[row + 1]]
        return ids if zlib.crc32(ids.data) == self._crcs[row] else self._tokenize_again(row)

    def error(self, row: int) -> str | None:
        failed = self.values["failed"]
        if not failed[row]:
            return None
        return str(self.values["errors"][np.count_nonzero(failed[:row])].as_py())

    def _tokenize_again(self, row: int) -> Array:
        cell, damage = (
            self._folder.index.cell,
            f"The token cache {self.values.get(PATH)} is damaged.",
        )
        if isinstance(self._column, Template):
            text = self._column.fill(lambda name: cell(name, row))
        else:
            text = cell(self._column, row)
        ids = self._adapter.attempt(text, cell("language", row))[0]
        if zlib.crc32(ids.data) != self._crcs[row]:
            raise CorpusError(f"{damage} Delete it and start again.")
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s Some texts are tokenized at every use until you delete it.", damage)
        return np.frombuffer(ids.tobytes(), np.int32)


def _texts_in_pieces(folder: Folder, column: str | Template) -> Iterator[tuple[pa.Array, pa.Array]]:
    """A folder's texts and languages, without holding a whole column. A missing text is ""."""
    wanted = column.names if isinstance(column, Template) else [column]
    names = sorted({*wanted, "language"} & folder.index.names)
    for cells in folder.index.in_batches(names, _PIECE_RECORDS):
        if isinstance(column, Template):
            texts = pa.array([column.fill(record.get) for record in cells.to_pylist()])
        else:
            texts = cells[column] if column in names else pa.nulls(len(cells))
        yield texts.cast(pa.string()).fill_null(""), cells["language"]


def _tokenize(
    folder: Folder,
    column: str | Template,
    adapter: Adapter,
    file: IO[bytes],
    wanted: Array | None = None,
) -> Values:
    """Writes all the ids to a file. Returns columns about the records, and the errors' messages."""
    pieces: dict[str, list[Array]] = defaultdict(list)
    messages: list[str] = []
    reserved = np.array(sorted(adapter.reserved_ids), np.int32)
    positions = itertools.count()
    for texts, languages in _texts_in_pieces(folder, column):
        rows, errors, blank = [], [], []
        for text, language, position in zip(
            texts.to_pylist(), languages.to_pylist(), positions, strict=False
        ):
            blank.append(not text.strip() or (wanted is not None and not wanted[position]))
            try:
                ids, error = (NO_IDS, None) if blank[-1] else adapter.attempt(text, language)
            except MissingExtraError:
                raise
            except Exception as fault:
                fault.add_note(
                    f"While tokenizing record {folder.index.cell('id', position)!r} of "
                    f"{folder.location}. A tokenizer that raises ValueError for a text has its "
                    "record excluded."
                )
                raise
            rows.append(ids)
            errors.append(error)
        lengths = np.array([len(ids) for ids in rows], np.int32)
        offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
        values = np.concatenate(rows, dtype=np.int32)
        lowest = np.zeros(len(rows), np.int32)
        lowest[lengths > 0] = np.minimum.reduceat(values, offsets[:-1][lengths > 0])
        seen = np.cumulative_sum(np.isin(values, reserved), include_initial=True)
        file.write(values.data)
        pieces["length"].append(lengths)
        pieces["lowest"].append(lowest)
        pieces["crc"].append(np.array([zlib.crc32(ids.data) for ids in rows], np.uint32))
        pieces["blank"].append(np.array(blank))
        pieces["failed"].append(np.array([error is not None for error in errors]))
        pieces["reserved"].append(np.diff(seen[offsets]) > 0)
        messages += [error for error in errors if error is not None]
    columns = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    return columns | {
        "start": np.cumulative_sum(columns["length"], dtype=np.int64, include_initial=True),
        "errors": pa.chunked_array([messages], pa.large_string()),
    }


_SAMPLE_RECORDS = 200
_MOST_NAMED = 40


def unknown_characters(
    corpus: Corpus,
    adapter: Adapter,
    reserved: frozenset[int],
    positions: Array,
    column: str | Template = "text",
) -> str:
    """A sentence on the characters of the first few records that get a reserved id."""
    tokenizer, words = adapter.tokenizer, Counter[tuple[str, str]]()
    for text, language in _texts(corpus, column, positions):
        if isinstance(tokenizer, CharacterTokenizer | DLASTokenizer | XTTSTokenizer):
            text = tokenizer.clean(text, language)
        words.update((word, language) for word in re.findall(r"\S+|\s", text))

    @functools.cache
    def is_unknown(text: str, language: str) -> bool:
        if isinstance(tokenizer, DLASTokenizer | XTTSTokenizer):  # It is cleaned already.
            return not reserved.isdisjoint(tokenizer.vocabulary.encode(text))
        return not reserved.isdisjoint(adapter.attempt(text, language)[0].tolist())

    found = Counter[str]()
    for (word, language), count in words.items():
        # If even an empty text gets a reserved id, no character is to blame.
        if is_unknown(word, language) and not is_unknown("", language):
            found.update(c for c in word * count if is_unknown(c, language))
    if not found:
        ids = some_of(sorted(reserved))
        return f"No single character is unknown, but a word or a mark has one of the ids {ids}."
    sentence = f"Unknown characters: {some_of(dict(found.most_common()), _MOST_NAMED)}."
    if isinstance(tokenizer, CharacterTokenizer) and isinstance(column, str):
        case = "" if tokenizer.lowercase else ", lowercase=False"
        make = f'CharacterTokenizer.from_texts(corpus.column("{column}"){case})'
        return f"{sentence} Make a tokenizer that knows them with {make}."
    return sentence


def refused_characters(
    corpus: Corpus, adapter: Adapter, positions: Array, column: str | Template = "text"
) -> str:
    """A sentence on the characters that are refused alone, or "" if the cause is another."""
    texts = _texts(corpus, column, positions)
    seen = Counter((c, language) for text, language in texts for c in text)
    usable = {code for code in {code for _, code in seen} if not adapter.attempt("a", code)[1]}
    found = [
        character
        for (character, language), _ in seen.most_common()
        if language in usable and adapter.attempt(f"a{character}", language)[1]
    ]
    return f"Refused characters: {some_of(dict.fromkeys(found), _MOST_NAMED)}." if found else ""


def _texts(corpus: Corpus, column: str | Template, positions: Array) -> Iterator[tuple[str, str]]:
    """The first few records' texts and languages, without holding a whole column."""
    wanted = defaultdict(list)
    for position in positions[:_SAMPLE_RECORDS]:
        folder, place = view_of(corpus).locate(int(position))
        wanted[folder].append(place)
    for folder, places in wanted.items():
        start = 0
        for texts, languages in _texts_in_pieces(folder, column):
            for place in places:
                if start <= place < start + len(texts):
                    yield texts[place - start].as_py(), languages[place - start].as_py()
            start += len(texts)
            if start > max(places):
                break
