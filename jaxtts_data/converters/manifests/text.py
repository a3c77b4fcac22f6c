"""Text files as lines. Every reader's bytes become text here."""

import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters import limits
from jaxtts_data.converters.manifests.cells import AS_WRITTEN, about_times, is_timed
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError

_T = TypeVar("_T")
_Bytes = IO[bytes] | gzip.GzipFile
_HEAD_BYTES = 1 << 16
_ENCODINGS_WITH_A_BOM = ("utf-8-sig", "utf-16", "utf-32")
_USUAL_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "gbk", "shift_jis", "cp949")
_NOT_TEXT = {
    b"PK\3\4": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet. Save it as CSV",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch it with `git lfs pull`",
}


class Line(NamedTuple):
    """A line's number, counted from 1, and its text without the line end."""

    number: int
    text: str


class Packed(NamedTuple):
    """A file that is already in memory, such as a member of a tar."""

    name: str
    data: bytes


class EncodingError(InputError):
    """A text file is not in the encoding that it was opened with."""


def lines(path: Path | Packed, source: Source, *, blank: bool = False) -> Generator[Line]:
    """Yields the lines of a file, which may be gzipped. Blank lines are left out unless `blank`.

    Raises:
        InputError: if the file is not text, is in another encoding, or has an overlong line.
    """
    with _opened(path, source) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS + 1), "")):
            if len(line) > limits.LINE_CHARACTERS and line[-1] not in "\r\n":
                raise InputError(
                    f"{where(path, source, number + 1)} has over {limits.LINE_CHARACTERS:,} "
                    "characters, which is the limit. Check that it has one clip a line."
                )
            line = line.rstrip("\n\r\0\x1a").lstrip("\ufeff")
            if blank or line.strip():
                yield Line(number + 1, line)


def chunks(path: Path, source: Source) -> Generator[str]:
    """Yields a file's text in parts of a bounded size, for JSON whose lines may be very long."""
    with _opened(path, source) as file:
        while chunk := file.read(_HEAD_BYTES):
            yield chunk if "\n" in chunk else chunk.replace("\r", "\n")


def keyed_lines(path: Path, source: Source) -> Iterator[tuple[str, str, str]]:
    """Yields each line's first word, the rest of it and its place, as in Kaldi's `text`."""
    name = source.name(path)
    for number, line in lines(path, source):
        key, *rest = line.split(None, 1)
        if key.startswith("#"):
            source.notes["comment_line"] += 1
        else:
            yield key, rest[0].strip() if rest else "", f"{name}, line {number}"


def transcript(path: Path | Packed, source: Source) -> str:
    """The whole of one clip's text file, with its lines joined by spaces.

    Raises:
        RejectedError: if this file is unusable, or holds times.
        EncodingError: if it is in another encoding, as the others will be too.
    """
    words = io.StringIO()
    try:
        for _, line in lines(path, source):
            words.write(line.strip() + "\n")
            if words.tell() > limits.LINE_CHARACTERS:
                raise InputError(f"{path.name} has over {limits.LINE_CHARACTERS:,} characters.")
    except EncodingError:
        raise
    except InputError as error:
        raise RejectedError("not_a_transcript", str(error)) from error
    if is_timed(whole := words.getvalue()) and not source.intake.as_written:
        raise RejectedError("not_a_transcript", f"{about_times(path.name, whole)} {AS_WRITTEN}")
    return whole.strip().replace("\n", " ")


def glance(
    path: Path, source: Source, read: Callable[[Path, Source], Generator[_T]], count: int
) -> list[_T]:
    """Up to `count` things that `read` yields, to recognise a file by. It stops at an error.

    Bytes that cannot be decoded pass here. The file is then still recognised, and reading it gives
    the error that names the encoding.
    """
    found: list[_T] = []
    size = 0
    with suppress(InputError), closing(read(path, source.tolerant())) as things:
        for thing in itertools.islice(things, count):
            found.append(thing)
            if (size := size + len(str(thing))) > 16 * _HEAD_BYTES:
                break
    return found


def head(path: Path, source: Source) -> list[Line]:
    """The first lines of a file, or none if it is not text."""
    return glance(path, source, lines, 200)


def check_readable(paths: Iterable[Path], source: Source) -> None:
    """Raises the error that a glance has passed over, for files that no reader recognised."""
    for path in paths:
        next(chunks(path, source), None)


def where(path: Path | Packed, source: Source, line: int) -> str:
    """A place for a message, such as "metadata.csv, line 212"."""
    return f"{source.name(path) if isinstance(path, Path) else path.name}, line {line}"


@contextmanager
def _opened(path: Path | Packed, source: Source) -> Iterator[io.TextIOWrapper]:
    name = str(path) if isinstance(path, Path) else path.name
    try:
        with path.open("rb") if isinstance(path, Path) else io.BytesIO(path.data) as raw:
            start = raw.read(_HEAD_BYTES)
            file: _Bytes = raw
            if start.startswith(b"\x1f\x8b"):
                raw.seek(0)
                file = gzip.GzipFile(fileobj=raw)
                start = file.read(_HEAD_BYTES)
            file.seek(0)
            shown = json.detect_encoding(start)
            encoding = shown if shown in _ENCODINGS_WITH_A_BOM else source.intake.encoding or shown
            newline = _line_end(start, encoding, name, source)
            errors = "replace" if source.lenient else "strict"
            with io.TextIOWrapper(file, encoding, errors, newline) as text:
                try:
                    yield text
                except UnicodeError as error:
                    raise _wrong_encoding(error, file, encoding, path, source) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Copy it again.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error


def _line_end(start: bytes, encoding: str, name: str, source: Source) -> str:
    """LF or, in a file that has none, CR. It refuses bytes that would decode, but not into text."""
    for magic, advice in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{name} {advice}.")
    sample = start.decode(encoding, "replace").rstrip("\0")
    # Without a BOM, only ASCII shows UTF-16 and its byte order.
    unshown = encoding.endswith(("-le", "-be")) and not source.intake.encoding
    little_ascii = unshown and 8 * sum(map(str.isascii, sample)) < len(sample)
    if 64 * sample.count("\0") > len(sample) or little_ascii:
        raise InputError(
            f"{name} is not a text file: it holds zero bytes. If it is UTF-16 without a BOM, "
            "pass --encoding utf-16-le or --encoding utf-16-be."
        )
    return "\r" if "\r" in sample[:-1] and "\n" not in sample else "\n"


def _wrong_encoding(
    error: UnicodeError, file: _Bytes, encoding: str, path: Path | Packed, source: Source
) -> EncodingError:
    """Shows the bad line as the usual code pages would read it, for the user to choose from."""
    before, after, left = b"", b"", 0
    if isinstance(error, UnicodeDecodeError):
        before, after = error.object[: error.start], error.object[error.start :]
        left = file.tell() - len(after)
    file.seek(0)
    blocks = (file.read(min(size, _HEAD_BYTES)) for size in range(left, 0, -_HEAD_BYTES))
    place = where(path, source, 1 + sum(block.count(b"\n") for block in blocks))
    words = re.split(rb"[\0- ,]", before[-40:])[-1] + re.split(rb"[\r\n]", after[:24])[0]
    readings = (f"--encoding {e} ({words.decode(e, 'replace')!r})" for e in _USUAL_CODE_PAGES)
    return EncodingError(
        f"{place} is not {encoding.upper().removesuffix('-SIG')} text. Save it as UTF-8 or, "
        f"if all the text files are in one encoding, pass the one that reads right: "
        f"{', '.join(readings)}."
    )
