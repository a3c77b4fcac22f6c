"""Lines of text, however they were saved."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from jaxtts_data.errors import InputError

from .. import limits
from ..source import Source
from ..utterance import RejectedError

_T = TypeVar("_T")
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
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
    number, parts, size = 1, list[str](), 0
    for chunk in itertools.chain(chunks(path, source), ["\n"]):
        *ended, rest = chunk.split("\n")
        size += len(ended[0] if ended else rest)
        if size > limits.LINE_CHARACTERS:
            raise InputError(
                f"{where(path, source, number)} has over {limits.LINE_CHARACTERS:,} characters, "
                "which is the limit. Check that this is the right file, with one row a line."
            )
        if ended:
            ended[0] = "".join([*parts, ended[0]])
            parts, size = [], len(rest)
        parts.append(rest)
        for line in ended:
            line = line.rstrip("\r\0\x1a").lstrip("\ufeff")
            if blank or line.strip():
                yield number, line
            number += 1


def chunks(path: Path, source: Source) -> Generator[str]:
    """A file's text, in parts of a bounded size."""
    number = 1
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            data = file.read(_HEAD_BYTES)
            encoding = _encoding(data, path, source)
            decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
            line_end = ""
            while True:
                if source.intake.encoding and not (source.lenient or encoding.startswith("utf")):
                    _check_unmixed(data, encoding, path, source, number)
                text = decoder.decode(data, final=not data)
                line_end = line_end or next((end for end in "\n\r" if end in text[:-1]), "")
                text = text.replace("\r", "\n") if line_end == "\r" else text
                if not text.isascii() and (bad := _UNDECODED.search(text)):
                    yield text[: text.rfind("\n", 0, bad.start()) + 1]
                    number += text.count("\n", 0, bad.start())
                    raise UnicodeError(f"it has the byte 0x{ord(bad[0]) - 0xDC00:02X}")
                yield text
                if not data:
                    return
                number += text.count("\n")
                data = file.read(_HEAD_BYTES)
    except UnicodeError as error:
        raise _not_in(encoding, where(path, source, number), error, source) from None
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
        raise _not_in(encoding, name, error, source) from None


def where(path: Path, source: Source, line: int) -> str:
    return f"{source.name(path)}, line {line}"


def _not_in(encoding: str, where: str, error: UnicodeError, source: Source) -> EncodingError:
    advice = "Save the file as UTF-8, or name its encoding, as in --encoding cp1252."
    if source.intake.encoding:
        advice = "Check --encoding, and that the whole file is in one encoding."
    name = encoding.upper().removesuffix("-SIG")
    return EncodingError(f"{where} is not {name} text: {error}. {advice}")


def _encoding(start: bytes, path: Path | str, source: Source) -> str:
    for bom, encoding in _BOMS.items():
        if start.startswith(bom):
            return encoding
    for magic, advice in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{path} {advice}.")
    named = codecs.lookup(source.intake.encoding or "utf-8").name
    if named.startswith(("utf-16-", "utf-32-")):
        return named
    # --encoding is for those of a corpus's files that need it.
    if not source.lenient and _is_utf8(start, named):
        return "utf-8"
    start = start[:4096].rstrip(b"\0") if start.endswith(b"\0\0") else start[:4096]
    even, odd = start[::2].count(0), start[1::2].count(0)
    # Without a BOM, UTF-16 shows in the zeros of its ASCII characters.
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


def _check_unmixed(data: bytes, encoding: str, path: Path, source: Source, first: int) -> None:
    for number, line in enumerate(data.split(b"\n"), first):
        if _is_utf8(line, encoding):
            raise EncodingError(
                f"{where(path, source, number)} is UTF-8, not {encoding.upper()}. "
                "Leave out --encoding or, if other lines need it, save them all in one encoding."
            )
