"""The public corpora that come as a tree of speakers' folders."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxtts_data.converters.folders import is_audio_name, stem
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.cells import transcribed
from jaxtts_data.converters.manifests.delimited import Table
from jaxtts_data.converters.manifests.paths import Locator, walk
from jaxtts_data.converters.manifests.text import keyed_lines
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import (
    LAYOUT,
    Match,
    Reader,
    Source,
    folders_with,
    has_file,
    split_of,
)
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance

_LIBRISPEECH_TEXT = re.compile(r".+\.trans\.txt", re.IGNORECASE)


def _find_librispeech(source: Source, options: None) -> Match | None:
    found = _LIBRISPEECH_TEXT.fullmatch(source.path.name) or has_file(source, _LIBRISPEECH_TEXT, 4)
    return Match((source.path,), LAYOUT) if found else None


def _read_librispeech(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    return _read_chapters(source, _librispeech_chapter, "SPEAKERS.TXT")


def _librispeech_chapter(files: list[Path], source: Source) -> Iterator[Item]:
    for file in filter(lambda file: _LIBRISPEECH_TEXT.fullmatch(file.name), files):
        for id, words, where in keyed_lines(file, source):
            yield Utterance(id, text=words, speaker=id.partition("-")[0], where=where)


LIBRISPEECH = Reader(
    "LibriSpeech: `<subset>/<speaker>/<chapter>/`, with FLAC files and a `.trans.txt`.",
    _find_librispeech,
    _read_librispeech,
)

_LIBRITTS_TABLE = re.compile(r".+\.trans\.tsv", re.IGNORECASE)
_LIBRITTS_TEXT = re.compile(r"\d+_\d+_\d+_\d+\.normalized\.txt", re.IGNORECASE)
_LIBRITTS_FILE = re.compile(f"{_LIBRITTS_TABLE.pattern}|{_LIBRITTS_TEXT.pattern}", re.IGNORECASE)


def _find_libritts(source: Source, options: None) -> Match | None:
    found = _LIBRITTS_TABLE.fullmatch(source.path.name) or has_file(source, _LIBRITTS_FILE, 4)
    return Match((source.path,), LAYOUT) if found else None


def _read_libritts(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    return _read_chapters(source, _libritts_chapter, "SPEAKERS.txt")


def _libritts_utterance(id: str, raw: str, text: str, where: str) -> Utterance:
    fields = {"raw_text": raw} if raw else {}
    return Utterance(id, text=text, speaker=id.partition("_")[0], fields=fields, where=where)


def _libritts_chapter(files: list[Path], source: Source) -> Iterator[Item]:
    """The chapter's table, and then the text files of clips that it lacks."""
    listed = set()
    for file in filter(lambda file: _LIBRITTS_TABLE.fullmatch(file.name), files):
        table = Table.sniff(file, source, separator="\t")
        for row in table.rows(["id", "raw", "text"], quoting="none") if table else ():
            if isinstance(row, Rejection):
                yield row
            else:
                listed.add(row.cells["id"])
                yield _libritts_utterance(
                    row.cells["id"], row.cells["raw"], row.cells["text"], row.where
                )
    by_name = {file.name.lower(): file for file in files}
    for file in files:
        if _LIBRITTS_TEXT.fullmatch(file.name) and (id := stem(file)) not in listed:
            original = by_name.get(f"{id}.original.txt")
            try:
                raw = text.transcript(original, source) if original else ""
                yield _libritts_utterance(id, raw, text.transcript(file, source), source.name(file))
            except RejectedError as error:
                yield error.at(id, source.name(file))


LIBRITTS = Reader(
    "LibriTTS and LibriTTS-R: `<subset>/<speaker>/<chapter>/`, with a `.trans.tsv` or text files.",
    _find_libritts,
    _read_libritts,
)

_MLS_TEXT = "transcripts.txt"


def _find_mls(source: Source, options: None) -> Match | None:
    def holds(folder: Path) -> bool:
        path = source.child(folder, _MLS_TEXT)
        if path is None or not source.child(folder, "audio") or source.is_another_file(path):
            return False
        return any(
            re.match(r'[\s"]*\d+_\d+_\d+"? *[\t,;|]', line) for _, line in text.head(path, source)
        )

    folders = folders_with(source, holds, 2)
    paths = tuple(path for folder in folders if (path := source.child(folder, _MLS_TEXT)))
    return Match(paths, LAYOUT) if paths else None


def _read_mls(source: Source, options: None, inputs: Sequence[Path]) -> Iterator[Item]:
    for path in inputs:
        folder, locator = path.parent, Locator(source)
        named = re.fullmatch(r"mls_([a-z]+)(_opus)?", folder.parent.name)
        language = named[1] if named else ""
        genders = _genders(source, folder, "metainfo.txt")
        table = Table.sniff(path, source, separator="\t")
        for row in table.rows(["id", "text"], quoting="none") if table else ():
            if isinstance(row, Rejection):
                yield row
                continue
            id: str = row.cells["id"]
            speaker, book, *_ = [*id.split("_"), ""]
            utterance = Utterance(
                id,
                text=row.cells["text"],
                speaker=speaker,
                language=language,
                split=split_of(folder),
                fields=genders.get(speaker, {}),
                where=row.where,
            )
            yield _located(source, locator, f"audio/{speaker}/{book}/{id}", folder, utterance)
        locator.count_unused()


MLS = Reader(
    "Multilingual LibriSpeech: `mls_<language>/<split>/`, with `transcripts.txt` and `audio/`.",
    _find_mls,
    _read_mls,
)

_MIC = re.compile(r"_mic\d$")


@dataclass(frozen=True)
class VctkOptions:
    mic: Literal["mic1", "mic2"] = option("mic1", "Which microphone of release 0.92 to take.")


def _find_vctk(source: Source, options: VctkOptions) -> Match | None:
    def holds(folder: Path) -> bool:
        return bool(source.child(folder, "txt") and _vctk_audio(source, folder))

    roots = folders_with(source, holds, 2) if source.path.is_dir() else []
    return Match(tuple(roots), LAYOUT, undecided=len(roots) > 1) if roots else None


def _read_vctk(source: Source, options: VctkOptions, inputs: Sequence[Path]) -> Iterator[Item]:
    (root,) = inputs
    texts, audio = source.child(root, "txt"), _vctk_audio(source, root)
    assert texts is not None
    assert audio is not None
    info, locator = _vctk_speakers(source, root), Locator(source)
    two_mics, ids, clips = False, set(), set()
    for _, files in walk(audio):
        for file in filter(lambda file: is_audio_name(file.name), files):
            two_mics = two_mics or bool(_MIC.search(file.stem))
            clips.add(_MIC.sub("", file.stem))
    for folder, files in walk(texts):
        for file in filter(lambda file: file.suffix.lower() == ".txt", files):
            ids.add(file.stem)
            try:
                words = text.transcript(file, source)
            except RejectedError as error:
                yield error.at(file.stem, source.name(file))
                continue
            utterance = Utterance(
                file.stem,
                text=words,
                speaker=folder.name,
                fields=info.get(folder.name.removeprefix("p"), {}),
                where=source.name(file),
            )
            name = f"{file.stem}_{options.mic}" if two_mics else file.stem
            yield _located(source, locator, f"{folder.name}/{name}", audio, utterance)
    source.notes["audio_without_transcript"] += len(clips - ids)


def _vctk_audio(source: Source, root: Path) -> Path | None:
    return source.child(root, "wav48_silence_trimmed") or source.child(root, "wav48")


def _vctk_speakers(source: Source, root: Path) -> dict[str, dict[str, Any]]:
    """By id without its "p", which the old release leaves out."""
    path = source.child(root, "speaker-info.txt")
    info = {}
    for _, line in text.lines(path, source.tolerant()) if path else ():
        cells = line.partition("(")[0].split()
        if len(cells) >= 4 and cells[1].isdecimal():
            fields = {"age": int(cells[1]), "gender": cells[2], "accent": cells[3]}
            region = {"region": " ".join(cells[4:])} if cells[4:] else {}
            info[cells[0].removeprefix("p")] = fields | region
    return info


VCTK = Reader(
    "VCTK: `txt/<speaker>/` beside `wav48/` or, in release 0.92, `wav48_silence_trimmed/`.",
    _find_vctk,
    _read_vctk,
    VctkOptions,
)


def _located(
    source: Source, locator: Locator, written: str, folder: Path, utterance: Utterance
) -> Item:
    """The utterance with its audio file, or its rejection for lack of that or of text."""
    try:
        return transcribed(utterance.replace(audio=locator.audio(written, folder)), source)
    except RejectedError as error:
        return error.at(utterance.id, utterance.where)


def _genders(source: Source, folder: Path, name: str) -> dict[str, dict[str, Any]]:
    """Each speaker's fields, from a table in `folder` or just above.

    Its columns start with the speaker and the gender, unless its header puts them elsewhere.
    """
    path = source.child(folder, name) or source.child(folder.parent, name)
    found, speaker, gender = {}, 0, 1
    # Only those two cells are used, so a name in a legacy encoding does no harm.
    for _, line in text.lines(path, source.tolerant()) if path else ():
        cells = [cell.strip(' "') for cell in re.split("[|\t,;]", line.strip().lstrip(";"))]
        places = {cell.lower(): place for place, cell in enumerate(cells)}
        if places.keys() & {"gender", "sex"} and places.keys() & {"speaker", "id"}:
            speaker = places.get("speaker", places.get("id", 0))
            gender = places.get("gender", places.get("sex", 1))
        elif len(cells) > max(speaker, gender) and cells[gender] in ("F", "M"):
            found[cells[speaker]] = {"gender": cells[gender]}
    if path and not found:
        source.notes[f"no_genders_in_{name}"] += 1
    return found


def _librivox_subset(chapter: Path) -> str:
    """The split of `<subset>/<speaker>/<chapter>`, such as "train-clean-100"."""
    name = chapter.parent.parent.name
    return name if re.match(r"(train|dev|test)\b", name) else ""


def _read_chapters(
    source: Source, transcripts: Callable[[list[Path], Source], Iterable[Item]], speakers: str
) -> Iterator[Item]:
    """Adds the audio, the split and the gender to what `transcripts` finds in a chapter's files.

    `speakers` is the name of the file that gives the genders.
    """
    locator = Locator(source)
    genders = functools.cache(lambda subset: _genders(source, subset, speakers))
    for chapter, files in walk(source.path):
        for item in transcripts(files, source):
            if isinstance(item, Utterance):
                fields = {**genders(chapter.parent.parent).get(item.speaker, {}), **item.fields}
                placed = item.replace(split=_librivox_subset(chapter), fields=fields)
                yield _located(source, locator, item.id, chapter, placed)
            else:
                yield item
        locator.count_unused(chapter)
