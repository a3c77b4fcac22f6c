"""Recordings with timed text beside them. Each cue is a record."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError
from jaxtts_data.base.languages import is_language, language_code
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.folders import AUDIO_SUFFIXES, Contents, every_folder, folded
from jaxtts_data.converters.manifests import text
from jaxtts_data.converters.manifests.captions import letters, spoken, without_repeats
from jaxtts_data.converters.manifests.cells import transcribed
from jaxtts_data.converters.manifests.cue_files import Cue, cues_in
from jaxtts_data.converters.manifests.paths import clean_id
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import BESIDE, Match, Reader, Source
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.corpus.selection import RECORDING

# In order of preference.
_SUFFIXES = (".json", ".vtt", ".srt", ".txt")
_VIDEOS = (".mkv", ".mov", ".m4v")
_MEDIA = (*AUDIO_SUFFIXES, *_VIDEOS)
_SUBTITLES = (".vtt", ".srt")
_TAGGED = re.compile(r"(.+)\.([a-z]{2,3}(?:[-_][\w-]+)?)")
# Labels that tell the speakers of one recording apart, and name nobody.
_ANONYMOUS = re.compile(
    r"(?i).*\d.*|(speaker[ _-]?)?[a-z]|speaker|unknown.*|(wo)?man|(fe)?male|boy|girl|narrator|host"
    r"|guest|interviewe[re]|announcer|reporter|voice|both|all"
)
_SAMPLE = 20


@dataclass(frozen=True)
class Options:
    cue_suffix: str = option("", "Read only timed text whose name ends so, such as en.vtt or srt.")


@dataclass(frozen=True)
class _Recording:
    """A recording, or None if it is missing, and the files of its name with their language tags."""

    id: str
    audio: Path | None
    files: dict[Path, str]
    transcript: Path | None = None


def find(source: Source, options: Options) -> Match | None:
    """Matches if more recordings have timed text than have a plain transcript of other words."""
    if not _may_have_cues(source):
        return None
    glance, votes = source.tolerant(), 0
    asked = source.named or bool(options.cue_suffix)
    recordings = (r for r in _recordings(source, options) if r.audio or not source.path.is_dir())
    described = (r for r in recordings if r.files or r.transcript)
    for recording in described if asked else itertools.islice(described, _SAMPLE):
        with suppress(InputError):
            timed = _timed(recording, glance)
            if timed and asked:
                return Match((source.path,), BESIDE)
            if timed and not _has_other_words(recording, timed, glance):
                votes += 1
            elif recording.transcript:
                votes -= 1
    return Match((source.path,), BESIDE) if votes > 0 else None


def _may_have_cues(source: Source) -> bool:
    """Goes by the names that are known already, so that other corpora are not listed again."""
    if not source.path.is_dir():
        return source.path.suffix.lower() in _SUFFIXES
    survey = source.survey
    for name in map(str.lower, itertools.chain.from_iterable(survey.files.values())):
        if name.endswith(_VIDEOS):
            return True
        if name.endswith(_SUFFIXES):
            stem = name.rpartition(".")[0]
            tagged = _TAGGED.fullmatch(stem)
            if source.intake.audio_root or survey.has_clip(stem):
                return True
            if tagged and survey.has_clip(tagged[1]):
                return True
    return False


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    for recording in _recordings(source, options):
        try:
            yield from _items(recording, source)
        except RejectedError as error:
            path = recording.audio or next(iter(recording.files))
            yield error.at(recording.id, clean_id(source.name(path)))


def _items(recording: _Recording, source: Source) -> Iterator[Item]:
    id, audio = recording.id, recording.audio
    if not audio:
        message = "No recording of its name is beside it. If it is elsewhere, pass --audio-root."
        raise RejectedError("missing_audio", message)
    if not (timed := _timed(recording, source)):
        if not recording.transcript:
            raise RejectedError("missing_transcript", f"No timed text is beside {audio.name}.")
        words, where = text.transcript(recording.transcript, source), source.name(audio)
        yield transcribed(Utterance(id, audio=audio, text=words, where=clean_id(where)), source)
        return
    path, *others = timed
    if len({letters(_shown(entries)) for entries in timed.values()}) > 1:
        ending = f"{recording.files[others[0]]}{others[0].suffix}".lstrip(".")
        raise RejectedError(
            "several_transcripts",
            f"{some_of([file.name for file in timed])} give different words. Choose what is "
            f"spoken, as in --cue-suffix {ending}.",
        )
    source.notes["plain_transcript_not_read"] += _has_other_words(recording, timed, source)
    malformed = [entry for entry in timed[path] if isinstance(entry, Rejection)]
    cues = _shown(timed[path])
    if not cues and not malformed:
        raise RejectedError("blank_text", f"No cue of {path.name} has any text.")
    source.notes["blank_or_repeated_cue"] += len(timed[path]) - len(malformed) - len(cues)
    for cue in (*malformed, *spoken(cues)):
        if isinstance(cue, Rejection):
            yield Rejection(id, cue.reason, cue.where, cue.message)
            continue
        speaker = cue.voices[0] if cue.voices else ""
        utterance = Utterance(
            f"{id}_{round(cue.start * 1000):08d}",
            text=cue.text,
            speaker=f"{id}/{speaker}" if _ANONYMOUS.fullmatch(speaker) else speaker,
            language=cue.language or _language(recording.files[path]),
            audio=audio,
            start=cue.start,
            end=cue.end,
            fields={RECORDING: id, "start": cue.start, "end": cue.end},
            where=cue.where,
        )
        yield transcribed(utterance, source)


def _timed(recording: _Recording, source: Source) -> dict[Path, list[Cue | Rejection]]:
    """The entries of each of a recording's files that holds timed text."""
    return {path: entries for path in recording.files if (entries := cues_in(path, source))}


def _shown(entries: Sequence[Cue | Rejection]) -> list[Cue]:
    return without_repeats([entry for entry in entries if isinstance(entry, Cue)])


def _has_other_words(
    recording: _Recording, timed: dict[Path, list[Cue | Rejection]], source: Source
) -> bool:
    """Whether its plain transcript is someone's own, and not the copy that Whisper writes."""
    if not recording.transcript or recording.transcript in timed:
        return False
    lines = tuple(line for _, line in text.lines(recording.transcript, source))
    plain = letters([Cue("", 0, 0, lines)])
    return all(plain != letters(_shown(entries)) for entries in timed.values())


def _language(tag: str) -> str:
    """The language in a name such as talk.pt-BR.vtt or talk.en-orig.vtt, or ""."""
    spellings = (tag, re.split("[-_]", tag)[0])
    return next((language_code(name) for name in spellings if name and is_language(name)), "")


def _recordings(source: Source, options: Options) -> Iterator[_Recording]:
    whole = source.path.is_dir()
    ending = "." + folded(options.cue_suffix).lstrip(".") if options.cue_suffix else _SUFFIXES
    for folder in every_folder(source.path) if whole else [Contents.of(source.folder)]:
        inside, root = folder.path.relative_to(source.folder), source.intake.audio_root
        home = Contents.of(root / inside) if root and (root / inside).is_dir() else folder
        media = _media(home)
        files: dict[str, dict[Path, str]] = {}
        names = folder.files if whole else [source.path.name]
        for suffix, name in itertools.product(_SUFFIXES, names):
            if folded(name).endswith(suffix) and folded(name).endswith(ending):
                stem, tag = folded(name)[: -len(suffix)], ""
                if stem not in media and (tagged := _TAGGED.fullmatch(stem)):
                    stem, tag = tagged.groups()
                if stem in media:
                    files.setdefault(media[stem], {})[folder.path / name] = tag
                elif suffix in _SUBTITLES:
                    id = clean_id((inside / name).as_posix())
                    yield _Recording(id, None, {folder.path / name: tag})
        transcripts = home.transcripts() if whole else {}
        for name in sorted({*files, *(set(media.values()) & set(home.clips) if whole else ())}):
            id = clean_id((inside / name.rpartition(".")[0]).as_posix())
            plain = home.path / transcripts[name] if name in transcripts else None
            yield _Recording(id, home.path / name, files.get(name, {}), plain)


def _media(folder: Contents) -> dict[str, str]:
    """Recordings by their `folded` names, with and without suffix. talk.wav stands for talk.mp4."""
    names = [name for name in (*folder.clips, *folder.files) if name.lower().endswith(_MEDIA)]
    found: dict[str, str] = {}
    for name in sorted(names, key=lambda name: _MEDIA.index(name[name.rindex(".") :].lower())):
        found[folded(name)] = found.setdefault(folded(name.rpartition(".")[0]), name)
    return found


CUES = Reader(
    "Recordings with SRT, WebVTT, Audacity's labels or Whisper's JSON beside them.",
    find,
    read,
    Options,
)
