"""Lines of text, however they were saved."""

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
from typing import TypeVar

from jaxtts_data.base.errors import InputError

from .. import limits
from ..source import Source
from ..utterance import RejectedError

_T = TypeVar("_T")
_UNDECODED = re.compile("[\udc80-\udcff]")
_WESTERN = re.compile("[\xa0-\xff\u2010-\u2026]")
_HEAD_BYTES = 1 << 16
_NOT_TEXT = {
    b"PK\3\4": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch it with `git lfs pull`",
}


def lines(path: Path, source: Source, *, blank: bool = False) -> Generator[tuple[int, str]]:
    """Yields each line's number and its text without the line end. Blank ones only on request.

    Reads UTF-8, UTF-16 and UTF-32, gzipped or not. Only LF, CRLF or, in a file with neither, CR
    ends a line.

    Raises:
        InputError: if the file is not text, is in another encoding, or has an overlong line.
    """
    with _opened(path, source) as file:
        read_line = functools.partial(file.readline, limits.LINE_CHARACTERS + 1)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) > limits.LINE_CHARACTERS and line[-1] not in "\r\n":
                raise InputError(
                    f"{where(path, source, number)} has over {limits.LINE_CHARACTERS:,} "
                    "characters, which is the limit. Check that it has one clip a line."
                )
            _check_decoded(line, file.encoding, path, source, number)
            line = line.rstrip("\n\r\0\x1a").lstrip("\ufeff")
            if blank or line.strip():
                yield number, line


def chunks(path: Path, source: Source) -> Generator[str]:
    """A file's text, in parts of a bounded size, for JSON whose lines may be of any length."""
    number = 1
    with _opened(path, source) as file:
        while chunk := file.read(_HEAD_BYTES):
            chunk = chunk if "\n" in chunk else chunk.replace("\r", "\n")
            for offset, line in enumerate(() if chunk.isascii() else chunk.split("\n")):
                _check_decoded(line, file.encoding, path, source, number + offset)
            yield chunk
            number += chunk.count("\n")


@contextmanager
def _opened(path: Path, source: Source) -> Iterator[io.TextIOWrapper]:
    """Opens a file as text. Bytes that cannot be decoded are left for `_check_decoded` to place."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            start = file.read(_HEAD_BYTES)
            file.seek(0)
            encoding = _encoding(start, path, source)
            # A lone CR inside a text must not cut it, so only one kind of line end counts.
            sample = start.decode(encoding, "ignore")
            newline = "\r" if "\r" in sample[:-1] and "\n" not in sample else "\n"
            with io.TextIOWrapper(file, encoding, "surrogateescape", newline) as text:
                yield text
    except UnicodeError as error:
        raise _not_in(encoding, source.name(path), str(error), source) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


class EncodingError(InputError):
    """A text file is not in the encoding that was assumed."""


def glance(
    path: Path, source: Source, read: Callable[[Path, Source], Generator[_T]], count: int
) -> list[_T]:
    """The first things that `read` yields, to recognise a file by. Few or none if it fails.

    A legacy encoding passes here, so that reading the file can then name the true cause.
    """
    found: list[_T] = []
    for attempt in (Source(source.path, source.intake), source.tolerant()):
        found, size = [], 0
        try:
            with closing(read(path, attempt)) as things:
                for thing in itertools.islice(things, count):
                    found.append(thing)
                    if (size := size + len(str(thing))) > 16 * _HEAD_BYTES:
                        break
        except EncodingError:
            continue
        except InputError:
            if path == source.path and source.named and not found:
                raise
        break
    return found


def head(path: Path, source: Source) -> list[tuple[int, str]]:
    return glance(path, source, lines, 200)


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
    encoding = _encoding(data, name, source)
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        raise _not_in(encoding, name, str(error), source) from None


def where(path: Path, source: Source, line: int) -> str:
    return f"{source.name(path)}, line {line}"


def _not_in(encoding: str, where: str, error: str, source: Source) -> EncodingError:
    advice = "Save the file as UTF-8, or name its encoding, as in --encoding cp1252."
    if source.intake.encoding:
        advice = "Check --encoding, and that the whole file is in one encoding."
    name = encoding.upper().removesuffix("-SIG")
    return EncodingError(f"{where} is not {name} text: {error}. {advice}")


def _encoding(start: bytes, path: Path | str, source: Source) -> str:
    """A Unicode encoding that the bytes show, or else the one that `--encoding` names."""
    for magic, advice in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{path} {advice}.")
    named = codecs.lookup(source.intake.encoding or "utf-8").name
    if start.startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE)):
        return json.detect_encoding(start)
    if named.startswith(("utf-16-", "utf-32-")):
        return named
    # --encoding is for those of a corpus's files that need it.
    if not source.lenient and _is_utf8(start, named):
        return "utf-8"
    # Without a BOM, UTF-16 shows in the zeros of its ASCII characters. `detect_encoding` looks only
    # at the first character, so it would misread a file that starts in Chinese or Russian.
    start = start[:4096].rstrip(b"\0") if start.endswith(b"\0\0") else start[:4096]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 16 and min(even, odd) <= max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if even + odd > len(start) / 64:
        raise InputError(f"{path} is not a text file: it holds zero bytes.")
    return {"utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(named, named)


def _is_utf8(data: bytes, encoding: str) -> bool:
    """Whether bytes that are said to be in a legacy encoding are plainly UTF-8 instead."""
    if data.isascii() or encoding.startswith("utf"):
        return False
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeError:
        return False
    # A few characters can be UTF-8 by chance, but in a one-byte encoding not as these.
    if len(data.decode(encoding, "replace")) == len(data) and _WESTERN.search(text):
        return True
    return sum(not letter.isascii() for letter in text) >= 8


def _check_decoded(line: str, encoding: str, path: Path, source: Source, number: int) -> None:
    """Raises `EncodingError` if a line is not in the encoding that its file was opened with."""
    if line.isascii():
        return
    is_legacy = not source.lenient and not encoding.startswith("utf")
    if is_legacy and _is_utf8(line.encode(encoding, "surrogateescape"), encoding):
        raise EncodingError(
            f"{where(path, source, number)} is UTF-8, not {encoding.upper()}. "
            "Leave out --encoding or, if other lines need it, save them all in one encoding."
        )
    if bad := _UNDECODED.search(line):
        problem = f"it has the byte 0x{ord(bad[0]) - 0xDC00:02X}"
        raise _not_in(encoding, where(path, source, number), problem, source)
