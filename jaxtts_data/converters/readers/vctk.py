"""VCTK: `txt/<speaker>/` beside `wav48/` or, in release 0.92, `wav48_silence_trimmed/`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxtts_data.converters.manifests import text, trees
from jaxtts_data.converters.manifests.names import is_audio_name
from jaxtts_data.converters.manifests.paths import Locator, walk
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import LAYOUT, Match, Source
from jaxtts_data.converters.utterance import Item, RejectedError, Utterance

_MIC = re.compile(r"_mic\d$")


@dataclass(frozen=True)
class Options:
    mic: Literal["mic1", "mic2"] = option("mic1", "Which microphone of release 0.92 to take.")


def find(source: Source, options: Options) -> Match | None:
    def holds(folder: Path) -> bool:
        return bool(source.child(folder, "txt") and _audio_folder(source, folder))

    roots = trees.folders_with(source, holds, 2) if source.path.is_dir() else []
    return Match(tuple(roots), LAYOUT, undecided=len(roots) > 1) if roots else None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterator[Item]:
    (root,) = inputs
    texts, audio = source.child(root, "txt"), _audio_folder(source, root)
    assert texts is not None
    assert audio is not None
    info, locator = _speakers(source, root), Locator(source)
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
            yield trees.located(locator, f"{folder.name}/{name}", audio, utterance)
    source.notes["audio_without_transcript"] += len(clips - ids)


def _audio_folder(source: Source, root: Path) -> Path | None:
    return source.child(root, "wav48_silence_trimmed") or source.child(root, "wav48")


def _speakers(source: Source, root: Path) -> dict[str, dict[str, Any]]:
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
