"""What lies in a source's folders: clips, transcripts and other files, told by their names."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jaxtts_data.converters.idset import IdSet
from jaxtts_data.corpus.manifest import INDEX, SHARDS, UNFINISHED
from jaxtts_data.storage.remote_path import scandir

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".opus", ".ogg", ".m4a", ".aac", ".m4b", ".mp4", ".wma"),
    *(".webm", ".mka", ".oga", ".aif", ".aiff", ".aifc", ".sph", ".au", ".caf", ".w64", ".amr"),
)
AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio")
JUNK = ("__MACOSX", "lost+found")
_TRANSCRIPT = re.compile(r"(.+?)(\.normalized\.txt|\.txt|\.lab)")


@dataclass(frozen=True)
class Contents:
    """The sorted names in one folder: of audio files, of other files, and of folders."""

    path: Path
    clips: list[str]
    files: list[str]
    folders: list[str]

    @staticmethod
    def of(path: Path) -> "Contents":
        """Leaves out what is hidden. A locked folder or a converted corpus counts as empty."""
        clips, files, folders = list[str](), list[str](), list[str]()
        with contextlib.suppress(PermissionError), scandir(path) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.name not in JUNK:
                    kind = (
                        folders if entry.is_dir() else clips if is_audio_name(entry.name) else files
                    )
                    kind.append(entry.name)
        if SHARDS in folders and (INDEX in files or UNFINISHED in folders):
            return Contents(path, [], [], [])
        return Contents(path, sorted(clips), sorted(files), sorted(folders))

    def transcripts(self) -> dict[str, str]:
        """For each clip that has a `.txt` or `.lab` of its name beside it, that file's name."""
        matches = ((_TRANSCRIPT.fullmatch(folded(name)), name) for name in self.files)
        # The last wins: .normalized.txt over .txt, and that over .lab.
        ranked = sorted((len(m[2]), m[2], m[1], name) for m, name in matches if m)
        texts = {stem: name for *_, stem, name in ranked}
        found = (
            (clip, texts.get(folded(clip.rpartition(".")[0])) or texts.get(folded(clip)))
            for clip in (self.clips if texts else ())
        )
        return {clip: name for clip, name in found if name}


@dataclass
class Survey:
    """What a folder holds, at any depth.

    Attributes:
        clips: How many audio files there are.
        pairs: How many of them have a transcript beside them.
        files: The names of all other files, by folder.
        clip_names: The `folded` names of the audio files, without their extensions.
    """

    clips: int = 0
    pairs: int = 0
    files: dict[Path, list[str]] = field(default_factory=dict)
    clip_names: IdSet = field(default_factory=IdSet)

    @staticmethod
    def of(path: Path) -> "Survey":
        survey = Survey()
        for folder in every_folder(path) if path.is_dir() else ():
            survey.clips += len(folder.clips)
            survey.pairs += len(folder.transcripts())
            if folder.files:
                survey.files[folder.path] = folder.files
            for clip in folder.clips:
                survey.clip_names.add(folded(without_suffix(clip)))
        return survey

    def has_clip(self, written: str) -> bool:
        """Whether some audio file has this name, whatever its folder and its extension."""
        return folded(without_suffix(re.split(r"[/\\]", written)[-1])) in self.clip_names


def every_folder(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Contents]:
    """Yields a folder and all that lie below it, in order. Links are followed, but not in loops."""
    if (real := path.resolve()) not in above:
        contents = Contents.of(path)
        yield contents
        for name in contents.folders:
            yield from every_folder(path / name, above | {real})


def folded(name: str) -> str:
    """The form in which names of files are compared: letter case and Unicode form do not count."""
    return unicodedata.normalize("NFC", name).casefold()


def is_audio_name(text: str) -> bool:
    return text.lower().endswith(AUDIO_SUFFIXES)


def without_suffix(name: str) -> str:
    """Drops only an audio extension: "take.2.wav" gives "take.2", and "take.2" stays."""
    return name.rpartition(".")[0] if is_audio_name(name) else name


class Listing(NamedTuple):
    """What lies directly in a folder, sorted."""

    files: list[Path]
    folders: list[Path]


def listing(folder: Path) -> Listing:
    """A folder's files and its folders, sorted, without hidden ones and what macOS leaves."""
    with scandir(folder) as entries:
        names = sorted((e.name, e.is_dir()) for e in entries if e.name[0] != ".")
    files = [folder / name for name, is_dir in names if not is_dir]
    folders = [folder / name for name, is_dir in names if is_dir and name not in JUNK]
    return Listing(files, folders)


def without_clips(folder: Path) -> Listing:
    found = Contents.of(folder)
    return Listing([folder / n for n in found.files], [folder / n for n in found.folders])


def stem(path: Path) -> str:
    """A file's name up to its first dot."""
    return path.name.partition(".")[0]
