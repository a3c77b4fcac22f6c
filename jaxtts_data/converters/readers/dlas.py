"""DL-Art-School's manifests and unpaired folders, with their conditioning candidates."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jaxtts_data.base.errors import InputError, OptionError

from ..intake import jsons, lists, tables
from ..intake.paths import Locator
from ..intake.rows import EntryReader
from ..intake.survey import every_folder
from ..options import describe, flag, option
from ..source import LAYOUT, Match, Source
from ..utterance import Item, RejectedError, Rejection
from . import audio, commonvoice, filelist, similarities

Mode = Literal["lj", "libritts", "tsv", "mozilla_cv", "voxpopuli", "unpaired"]
_VOXPOPULI = ("id", "raw_text", "normalized_text", "speaker_id", "split", "gender")


@dataclass(frozen=True)
class Options(audio.Options, lists.ListOptions):
    fetcher_mode: Mode | None = option(None, "The kind of source. By default, from its content.")
    similarities: bool = option(True, "Store what each folder's similarities.pth lists.")


def find(source: Source, options: Options) -> Match | None:
    mode, match = _mode_and_match(source, options)
    if match is None and options.fetcher_mode:
        raise InputError(
            f"{source.path} holds nothing for the mode {mode}. Pass the manifest as SRC, or "
            "another --fetcher-mode, or none to have it found from the content."
        )
    if match is None:
        return None
    if source.named or options.fetcher_mode or mode == "voxpopuli":
        return dataclasses.replace(match, rank=LAYOUT)
    # Other readers know these layouts too. This one outranks them only if there is a
    # similarities.pth, which they would not read.
    if _has_similarities(source, options, mode, match):
        return dataclasses.replace(match, rank=match.rank + 1)
    return None


def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]:
    mode, _ = _mode_and_match(source, options)
    kinds = {"unpaired": audio.Options, "mozilla_cv": commonvoice.Options}
    own = {*describe(kinds.get(mode, lists.ListOptions)), "fetcher_mode", "similarities"}
    for name, spec in describe(Options).items():
        if name not in own and getattr(options, name) != spec.default:
            raise OptionError(f"{flag(name)} does not apply to the mode {mode}. Leave it out.")

    def items(source: Source) -> Iterable[Item]:
        if mode == "unpaired":
            wanted = "ignore" if options.transcripts == "auto" else options.transcripts
            return audio.read(source, dataclasses.replace(options, transcripts=wanted), inputs)
        if mode == "voxpopuli":
            columns = options.unless_named(text="raw_text")
            return EntryReader(source, lambda: _voxpopuli_rows(inputs, source, options), columns)
        if mode == "mozilla_cv":
            return commonvoice.read(source, commonvoice.Options(), inputs)
        return filelist.read(source, options, inputs)

    return similarities.with_similar(source, items) if options.similarities else items(source)


def _mode_and_match(source: Source, options: Options) -> tuple[Mode, Match | None]:
    """The mode that the user or the content gives, and what there is to read in it."""
    if options.fetcher_mode:
        named = dataclasses.replace(source, named=True)
        return options.fetcher_mode, _match(named, options, options.fetcher_mode)
    unnamed = dataclasses.replace(source, named=False)
    modes: tuple[Mode, ...] = ("voxpopuli", "mozilla_cv", "lj", "unpaired")
    for mode in modes:
        if match := _match(unnamed, options, mode):
            return mode, match
    return "lj", filelist.find(source, options) if source.named else None


def _match(source: Source, options: Options, mode: Mode) -> Match | None:
    if mode == "unpaired":
        return audio.find(source, options)
    if mode == "mozilla_cv":
        return commonvoice.find(source, commonvoice.Options())
    if mode != "voxpopuli":
        return filelist.find(source, options)

    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        header = set(table.header or ()) if table else set()
        return header >= set(_VOXPOPULI) and "audio" not in options.roles(header)

    return source.manifests((".tsv", ".csv"), fits, LAYOUT)


def _has_similarities(source: Source, options: Options, mode: Mode, match: Match) -> bool:
    """Whether the folder of the first clips has a similarities.pth."""
    if mode == "unpaired":
        # What may be transcripts in an unknown format must be reported, not passed over.
        endings = (*tables.SUFFIXES, *jsons.SUFFIXES, ".lab")
        names = (name.lower() for files in source.survey.files.values() for name in files)
        if source.path.is_dir() and not any(name.endswith(endings) for name in names):
            folders = (folder.path for folder in every_folder(source.path) if folder.clips)
            return (next(folders, source.path) / similarities.NAME).is_file()
    elif mode == "mozilla_cv":
        return (match.inputs[0].parent / "clips" / similarities.NAME).is_file()
    elif table := lists.sniff(match.inputs[0], source, options):
        locator = Locator(source, (source.folder,))
        for row in table.sample[:5]:
            with contextlib.suppress(RejectedError):  # The next line's clip may be there.
                clip = locator.audio(row[lists.audio_place(table) or 0])
                return (clip.parent / similarities.NAME).is_file()
    return False


def _voxpopuli_rows(
    inputs: Sequence[Path], source: Source, options: Options
) -> Iterator[tables.Entry | Rejection]:
    """The table's lines, each with the audio path that its id implies."""
    locator = Locator(source, (source.folder,))
    for row in lists.table_entries(inputs, source, options):
        if isinstance(row, Rejection):
            yield row
            continue
        if "id" not in row.cells:
            raise InputError(
                f"{source.name(row.file)} is not VoxPopuli's: its header should start with "
                f"{', '.join(_VOXPOPULI)}. Pass another --fetcher-mode."
            )
        id = row.cells["id"].strip()
        written = f"{id[:4]}/{id}.ogg.wav"
        try:
            locator.find(written, row.file.parent, "missing_audio")
        except RejectedError:
            written = written.removesuffix(".wav")  # As VoxPopuli ships it.
        yield dataclasses.replace(row, cells={**row.cells, "audio": written})
