"""What a reader leaves behind in a folder, and what the user can do about it."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.converters.folders import (
    AUDIO_SUFFIXES,
    Contents,
    every_folder,
    folded,
    is_audio_name,
    without_suffix,
)
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.manifests import lists, text
from jaxtts_data.converters.manifests.delimited import TABLE_SUFFIXES
from jaxtts_data.converters.manifests.json_and_arrow import JSON_SUFFIXES
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Span, Tracks
from jaxtts_data.storage.remote_path import is_folder

_NO_TRANSCRIPTS = re.compile(
    r"(readme|licen[cs]e|copying|changelog|(md5|sha\d*)sums?|checksums?)(\..*)?|.*\.(np[yz]|pth?"
    r"|pkl|ckpt|safetensors|h5|bin|png|jpe?g|py|sh|ipynb|md5|sha\d*|m3u8?|ini|db|asd|pkf)",
    re.IGNORECASE,
)
_DOCUMENTS = (".xlsx", ".xls", ".ods", ".docx", ".doc", ".odt", ".pdf", ".parquet", ".zip")
_TEXT_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".lab")
_SEPARATORS = ("|", "\t", ",", ";")
_SUFFIX = "|".join(map(re.escape, AUDIO_SUFFIXES))
_CLIP = re.compile(rf"[^|\t,;:=\"'<>/\\]{{1,255}}?(?:{_SUFFIX})\b", re.IGNORECASE)
_FIRST_WORD = re.compile(r"[\s(\[{\"']*([^\s|,;:=\"']+)")
_WORD = re.compile(r"(?<![\w/\\.])[^\W\d_]+(?![\w/\\])")


@dataclass(frozen=True)
class TextFiles:
    """The files below SRC that could hold transcripts, apart from a clip's own `.txt` or `.lab`.

    Attributes:
        all: Every one of them.
        manifests: Those whose lines name the folder's clips, with words beside the names.
    """

    all: tuple[Path, ...] = ()
    manifests: tuple[Path, ...] = ()

    @staticmethod
    def of(source: Source) -> "TextFiles":
        found, manifests, namesakes = [], [], 0
        for folder in every_folder(source.path) if source.survey.clips else ():
            own = {folded(without_suffix(clip)) for clip in folder.transcripts()}
            for name in folder.files:
                stems = {folded(name.partition(".")[0]), folded(name.rpartition(".")[0])}
                if _NO_TRANSCRIPTS.fullmatch(name) or stems & own:
                    continue
                path = folder.path / name
                # A file such as a.json beside a.wav is about that clip alone. Once there are many
                # of them, they are no longer opened.
                is_namesake = any(map(source.survey.has_clip, stems))
                namesakes += is_namesake
                if name.lower().endswith(_DOCUMENTS) or (is_namesake and namesakes > 20):
                    found.append(path)
                elif path.is_file():
                    head = text.head(path, source)
                    if name.lower().endswith(".log"):  # A program's log mentions clips too.
                        head = [line for line in head if _is_entry(line.text, source)]
                    # An empty or damaged manifest must be named too.
                    has_text_suffix = name.lower().removesuffix(".gz").endswith(_TEXT_SUFFIXES)
                    if head or has_text_suffix:
                        found.append(path)
                    if not head and has_text_suffix and not is_namesake and path.stat().st_size > 4:
                        manifests.append(path)  # No glance can tell what it holds.
                    if len(head) > is_namesake and _names_clips([line for _, line in head], source):
                        manifests.append(path)
        return TextFiles(tuple(found), tuple(manifests))


def _names_clips(lines: list[str], source: Source) -> bool:
    """Whether lines name the folder's clips, by file or by a leading id, with words beside them."""
    has_clip = source.survey.has_clip
    by_file = by_id = 0
    for line in (line[:2000] for line in lines):
        if files := _CLIP.findall(line):
            # A name may hold spaces, or follow other words.
            known = sum(has_clip(file.strip()) or has_clip(file.split()[-1]) for file in files)
            words = _WORD.search(_CLIP.sub(" ", line)) or any(
                " " in f and not has_clip(f.strip()) for f in files
            )
            by_file += known if words else 0
        elif (first := _FIRST_WORD.match(line)) and has_clip(first[1]):
            by_id += bool(_WORD.search(line, first.end()))
    enough = 1 if source.survey.clips == 1 or len(lines) <= 2 else 2
    return by_file >= enough or 2 * by_id >= min(len(lines), source.survey.clips + 1)


def _is_entry(line: str, source: Source) -> bool:
    return line.startswith('{"') or _mark_after_clip(line, source) in _SEPARATORS


def _mark_after_clip(line: str, source: Source) -> str:
    """The character that follows a clip's name at the start of a line, or "" if there is none."""
    found = re.match(r"""\s*"?([^|\t,;:=~#"]+?)"? *([|\t,;:=~#])""", line[:2000])
    return found[2] if found and source.survey.has_clip(found[1]) else ""


def how_to_read(path: Path, source: Source, options: lists.ListOptions) -> str:
    """Why a file is not understood as a manifest, and what mends that. "" if that is not known."""
    if path.name.lower().endswith(_DOCUMENTS):
        return "Save it as CSV, with a column named audio and one named text."
    if rows := lists.first_entries(path, source, options):
        flags = lists.column_flags(
            rows, options, lambda cell: is_audio_name(cell) or source.survey.has_clip(cell)
        )
        if flags:
            return f"Its columns are {some_of(rows[0], 30)}. Name their roles, as in {flags}."
    if not (head := text.head(path, source)):
        return ""
    line = next((line for _, line in head if not line.startswith("sep=")), "").strip()
    after_file = re.search(rf"(?:{_SUFFIX}) *([^\w\s|,;\"'.<])", line, re.IGNORECASE)
    mark = after_file[1] if after_file else _mark_after_clip(line, source)
    if mark not in ("", *_SEPARATORS, source.intake.separator) and line.count(mark) < 4:
        return f"It starts {line[:100]!r}. Pass --separator {shlex.quote(mark)}."
    return ""


class Coverage:
    """Watches which audio and text a reader takes, to tell afterwards what it did not."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._files, self._rejected, self._folders = IdSet(), IdSet(), set[Path]()
        self._texts = IdSet()

    def watch(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Rejection):
                self._rejected.add(item.id.rpartition("/")[2])
            else:
                tracks = item.audio.parts if isinstance(item.audio, Tracks) else [(item.audio, ())]
                for audio, _ in tracks:
                    if isinstance(path := audio.path if isinstance(audio, Span) else audio, Path):
                        self._files.add(without_suffix(str(path)))
                        self._folders.add(path.parent)
                        self._texts.add(_text_key(path, item.text))
            yield item

    def warnings(self) -> list[str]:
        """Sentences on clips with a transcript that were not taken, and on whole folders."""
        pairs, others = _Tally(), _Tally()
        # A manifest may reach the same folder through a link.
        spellings: dict[Path, list[Path]] = {}
        for used in self._folders:
            spellings.setdefault(used.resolve(), []).append(used)
        for folder in every_folder(self._source.path) if self._source.survey.clips else ():
            transcripts, places = folder.transcripts(), spellings.get(folder.path.resolve(), [])
            for clip in transcripts if places else folder.clips:
                name = without_suffix(clip)
                taken = any(str(place / name) in self._files for place in places)
                if not taken and name not in self._rejected:
                    (pairs if clip in transcripts else others).add(folder.path, clip)
        said = []
        if (sidecars := self._unread_sidecars()).first:
            said.append(
                f"Not read: {counted(sidecars.count, 'transcript')} beside clips that were given "
                f"other text or none, such as {self._source.name(sidecars.first)!r}. "
                "--format audio, with their folder as SRC, reads such pairs."
            )
        if pairs.first:
            said.append(
                f"Not read: {counted(pairs.count, 'audio file')} with a transcript beside each, "
                f"such as {self._source.name(pairs.first)!r}. --format audio reads such pairs."
            )
        if others.first:
            said.append(
                f"Not read: {counted(others.count, 'audio file')} in folders where no clip was "
                f"taken, such as {self._source.name(others.first)!r}. If they are another corpus, "
                "pass its folder as SRC, with --append."
            )
        return said

    def _unread_sidecars(self) -> "_Tally":
        """The text files beside clips that were taken, unless they say what the clip was given."""
        unread, source = _Tally(), self._source.tolerant()
        for folder in sorted(filter(is_folder, self._folders)):
            for clip, name in Contents.of(folder).transcripts().items():
                if without_suffix(str(folder / clip)) in self._files:
                    try:
                        key = _text_key(folder / clip, text.transcript(folder / name, source))
                    except (RejectedError, text.EncodingError):
                        key = ""
                    if key not in self._texts:
                        unread.add(folder, name)
        return unread


def _text_key(clip: Path, words: str) -> str:
    return " ".join([without_suffix(str(clip)), *words.split()])


@dataclass
class _Tally:
    """A number of files, and the first of them as an example."""

    count: int = 0
    first: Path | None = None

    def add(self, folder: Path, name: str) -> None:
        self.count += 1
        self.first = self.first or folder / name
