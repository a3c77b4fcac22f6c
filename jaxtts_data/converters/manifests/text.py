"""Reading text files line by line. Every reader's bytes become text here."""

import codecs
import functools
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters import limits
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError

_T = TypeVar("_T")
_UNDECODED = re.compile("[\udc80-\udcff]")
_WESTERN = re.compile("[\xa0-\xff\u2010-\u2026]")
_HEAD_BYTES = 1 << 16
_ENCODINGS_WITH_A_BOM = ("utf-8-sig", "utf-16", "utf-32")
_NOT_TEXT = {
    b"PK\3\4": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch it with `git lfs pull`",
}


class Line(NamedTuple):
    """A line's number, counted from 1, and its text without the line end."""

    number: int
    text: str


class EncodingError(InputError):
    """A text file is not in the encoding that it was opened with."""


class _ZeroBytesError(InputError):
    """A file is binary, or is UTF-16 that has no BOM and was not recognised."""


def lines(path: Path, source: Source, *, blank: bool = False) -> Generator[Line]:
    """Yields the lines of a file, which may be gzipped. Blank lines are left out unless `blank`.

    Only LF, CRLF or, in a file with neither, CR ends a line.

    Raises:
        InputError: if the file is not text, is in another encoding, or has an overlong line.
    """
    name = source.name(path)
    with _opened(path, source) as file:
        read_line = functools.partial(file.readline, limits.LINE_CHARACTERS + 1)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) > limits.LINE_CHARACTERS and line[-1] not in "\r\n":
                raise InputError(
                    f"{where(path, source, number)} has over {limits.LINE_CHARACTERS:,} "
                    "characters, which is the limit. Check that it has one clip a line."
                )
            _check_decoded(line, file.encoding, source, name, number)
            line = line.rstrip("\n\r\0\x1a").lstrip("\ufeff")
            if blank or line.strip():
                yield Line(number, line)


def chunks(path: Path, source: Source) -> Generator[str]:
    """Yields a file's text in parts of a bounded size, for JSON whose lines may be very long."""
    name, number = source.name(path), 1
    with _opened(path, source) as file:
        while chunk := file.read(_HEAD_BYTES):
            chunk = chunk if "\n" in chunk else chunk.replace("\r", "\n")
            for offset, line in enumerate(() if chunk.isascii() else chunk.split("\n")):
                _check_decoded(line, file.encoding, source, name, number + offset)
            yield chunk
            number += chunk.count("\n")


def glance(
    path: Path, source: Source, read: Callable[[Path, Source], Generator[_T]], count: int
) -> list[_T]:
    """Up to `count` things that `read` yields, to recognise a file by. It stops at an error.

    Bytes that cannot be decoded pass here. The file is then still recognised, and reading it gives
    the error that names the encoding.
    """
    found: list[_T] = []
    size = 0
    try:
        with closing(read(path, source.tolerant())) as things:
            for thing in itertools.islice(things, count):
                found.append(thing)
                if (size := size + len(str(thing))) > 16 * _HEAD_BYTES:
                    break
    except InputError:
        if path == source.path and source.named and not found:
            raise
    return found


def head(path: Path, source: Source) -> list[Line]:
    """The first lines of a file, or none if it is not text."""
    return glance(path, source, lines, 200)


def unknown_encoding(path: Path, source: Source) -> str:
    """A message, if not even a glance at the file is possible until `--encoding` is given."""
    try:
        with _opened(path, source):
            return ""
    except InputError as error:
        return str(error) if isinstance(error, _ZeroBytesError) else ""


def transcript(path: Path, source: Source) -> str:
    """The whole of one clip's text file, with its lines joined by spaces.

    Raises:
        RejectedError: if this file is unusable.
        InputError: if it is in another encoding, as the others will be too.
    """
    text = io.StringIO()
    try:
        for _, line in lines(path, source):
            text.write(line.strip() + " ")
            if text.tell() > limits.LINE_CHARACTERS:
                raise InputError(f"{path} has over {limits.LINE_CHARACTERS:,} characters.")
    except EncodingError:
        raise
    except InputError as error:
        raise RejectedError("not_a_transcript", str(error)) from error
    return text.getvalue().strip()


def decoded(data: bytes, name: str, source: Source) -> str:
    """The text of a small file that is already in memory."""
    encoding = _encoding(data, source)
    _check_is_text(data, encoding, source, name)
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise _wrong_encoding(encoding, name, str(error), source) from None
    for number, line in enumerate(text.split("\n"), 1):
        _check_decoded(line, encoding, source, name, number)
    return text


def where(path: Path, source: Source, line: int) -> str:
    """A place for a message, such as "metadata.csv, line 212"."""
    return f"{source.name(path)}, line {line}"


@contextmanager
def _opened(path: Path, source: Source) -> Iterator[io.TextIOWrapper]:
    """Opens a file as text. Bad bytes are kept, so that `_check_decoded` can name their line."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            start = file.read(_HEAD_BYTES)
            file.seek(0)
            encoding = _encoding(start, source)
            _check_is_text(start, encoding, source, str(path))
            # A lone CR inside a text must not cut it, so only one kind of line end counts.
            sample = start.decode(encoding, "ignore")
            newline = "\r" if "\r" in sample[:-1] and "\n" not in sample else "\n"
            errors = "replace" if source.lenient else "surrogateescape"
            with io.TextIOWrapper(file, encoding, errors, newline) as text:
                yield text
    except UnicodeError as error:
        raise _wrong_encoding(encoding, source.name(path), str(error), source) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _encoding(start: bytes, source: Source) -> str:
    """The Unicode encoding that the first bytes show. `--encoding` is for the other files."""
    shown = json.detect_encoding(start)
    named = codecs.lookup(source.intake.encoding or shown).name
    if shown == "utf-8" and not named.startswith("utf") and _is_utf8(start, named):
        return shown
    # "--encoding utf-16" leaves the byte order to the file.
    return shown if shown in _ENCODINGS_WITH_A_BOM or shown.startswith(named) else named


def _check_is_text(start: bytes, encoding: str, source: Source, name: str) -> None:
    """Refuses a file that would decode without an error, but not into its text."""
    for magic, advice in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{name} {advice}.")
    sample = start[:4096].decode(encoding, "replace")
    sample = sample.rstrip("\0") if sample.endswith("\0\0") else sample
    unreadable = 64 * sample.count("\0") > len(sample)
    if encoding.endswith(("-le", "-be")):
        # The byte order was told from the first character alone. If it is wrong, or the file is
        # binary, hardly anything is ASCII, and a line end (U+000A) turns into U+0A00.
        little_ascii = 8 * sum(map(str.isascii, sample)) < len(sample)
        unreadable |= "\u0a00" in sample or (little_ascii and not source.intake.encoding)
    if unreadable:
        raise _ZeroBytesError(
            f"{name} is not a text file: it holds zero bytes. If it is UTF-16 without a BOM, "
            "pass --encoding utf-16-le or --encoding utf-16-be."
        )


def _check_decoded(line: str, encoding: str, source: Source, name: str, number: int) -> None:
    """Raises `EncodingError` if a line was not in the encoding that it was decoded with."""
    if line.isascii() or source.lenient:
        return
    is_legacy = not encoding.startswith("utf")
    if is_legacy and _is_utf8(line.encode(encoding, "surrogateescape"), encoding):
        raise EncodingError(
            f"{name}, line {number} is UTF-8, not {encoding.upper()}. Leave out --encoding or, "
            "if other text needs it, save it all in one encoding."
        )
    if bad := _UNDECODED.search(line):
        problem = f"it has the byte 0x{ord(bad[0]) - 0xDC00:02X}"
        raise _wrong_encoding(encoding, f"{name}, line {number}", problem, source)


def _is_utf8(data: bytes, encoding: str) -> bool:
    """Whether bytes that are said to be in a legacy encoding are plainly UTF-8 instead."""
    try:
        meant = codecs.getincrementaldecoder("utf-8")().decode(data)  # It may end in mid-letter.
    except UnicodeError:
        return False
    # Legacy text can be valid UTF-8 by chance, as "weiß…" is. It then has few characters beyond
    # ASCII and, in a one-byte encoding, no Western letters or punctuation among them.
    if len(data.decode(encoding, "replace")) == len(data) and _WESTERN.search(meant):
        return True
    return sum(not letter.isascii() for letter in meant) >= 8


def _wrong_encoding(encoding: str, where: str, problem: str, source: Source) -> EncodingError:
    advice = "Save the file as UTF-8, or name its encoding, as in --encoding cp1252."
    if source.intake.encoding:
        advice = "Check --encoding, and that the whole file is in one encoding."
    name = encoding.upper().removesuffix("-SIG")
    return EncodingError(f"{where} is not {name} text: {problem}. {advice}")


class KeyedLine(NamedTuple):
    """A line's first word, the rest of it (which may be empty), and its place for messages."""

    key: str
    value: str
    where: str


def keyed_lines(path: Path, source: Source) -> Iterator[KeyedLine]:
    """Yields the lines of a file such as Kaldi's `text`, without comments."""
    name = source.name(path)
    for number, line in lines(path, source):
        key, *rest = line.split(None, 1)
        if key.startswith("#"):
            source.notes["comment_line"] += 1
        else:
            yield KeyedLine(key, rest[0].strip() if rest else "", f"{name}, line {number}")
