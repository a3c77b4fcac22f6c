"""DL-Art-School's manifests and unpaired folders, with their conditioning candidates."""

import contextlib
import dataclasses
import functools
import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxtts_data.base.errors import CorpusError, InputError, OptionError
from jaxtts_data.base.pickles import unpickle
from jaxtts_data.converters import limits
from jaxtts_data.converters.folders import every_folder
from jaxtts_data.converters.idset import IdSet, Lookup
from jaxtts_data.converters.manifests import lists
from jaxtts_data.converters.manifests.columns import Columns, Entry
from jaxtts_data.converters.manifests.delimited import TABLE_SUFFIXES
from jaxtts_data.converters.manifests.entry_reader import EntryReader
from jaxtts_data.converters.manifests.json_and_arrow import JSON_SUFFIXES
from jaxtts_data.converters.manifests.paths import Locator, clean_id
from jaxtts_data.converters.options import describe, flag, option
from jaxtts_data.converters.readers import audio
from jaxtts_data.converters.readers.tables import COMMONVOICE, FILELIST, CommonVoiceOptions
from jaxtts_data.converters.source import LAYOUT, Match, Reader, Source
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance

_SIMILARITIES = "similarities.pth"
# What the first of a file's pickles holds, if torch.save wrote it in its older form.
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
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
    kinds = {"unpaired": audio.Options, "mozilla_cv": CommonVoiceOptions}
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
            own_columns = CommonVoiceOptions(**{n: getattr(options, n) for n in describe(Columns)})
            return COMMONVOICE.read(source, own_columns, inputs)
        return FILELIST.read(source, options, inputs)

    return _with_similar(source, items) if options.similarities else items(source)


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
    return "lj", FILELIST.find(source, options) if source.named else None


def _match(source: Source, options: Options, mode: Mode) -> Match | None:
    if mode == "unpaired":
        return audio.find(source, options)
    if mode == "mozilla_cv":
        return COMMONVOICE.find(source, CommonVoiceOptions())
    if mode != "voxpopuli":
        return FILELIST.find(source, options)

    def fits(path: Path) -> bool:
        table = lists.sniff(path, source, options)
        header = set(table.header or ()) if table else set()
        return header >= set(_VOXPOPULI) and "audio" not in options.roles(header)

    return source.manifests((".tsv", ".csv"), fits, LAYOUT)


def _has_similarities(source: Source, options: Options, mode: Mode, match: Match) -> bool:
    """Whether the folder of the first clips has a similarities.pth."""
    if mode == "unpaired":
        # What may be transcripts in an unknown format must be reported, not passed over.
        endings = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".lab")
        names = (name.lower() for files in source.survey.files.values() for name in files)
        if source.path.is_dir() and not any(name.endswith(endings) for name in names):
            folders = (folder.path for folder in every_folder(source.path) if folder.clips)
            return (next(folders, source.path) / _SIMILARITIES).is_file()
    elif mode == "mozilla_cv":
        return (match.inputs[0].parent / "clips" / _SIMILARITIES).is_file()
    elif table := lists.sniff(match.inputs[0], source, options):
        locator = Locator(source, (source.folder,))
        for row in table.sample[:5]:
            with contextlib.suppress(RejectedError):  # The next line's clip may be there.
                clip = locator.audio(row[lists.audio_place(table) or 0])
                return (clip.parent / _SIMILARITIES).is_file()
    return False


def _voxpopuli_rows(
    inputs: Sequence[Path], source: Source, options: Options
) -> Iterator[Entry | Rejection]:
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


def _with_similar(source: Source, read: Callable[[Source], Iterable[Item]]) -> Iterator[Item]:
    """The items of `read`, with the field `similar` on clips that their folder's file lists.

    At the first such clip, `read` is run once more, to learn every clip's id.
    """
    tables = functools.lru_cache(32)(_table)
    ids: Lookup | None = None
    with ExitStack() as stack:
        for item in read(source):
            if not isinstance(item, Utterance) or not isinstance(item.audio, Path):
                yield item
                continue
            if (table := tables(item.audio.parent)) is None:
                yield item
            elif (names := table.get(_name(item.audio.name))) is None:
                yield item.replace(notes=(*item.notes, "not_in_similarities"))
            else:
                if ids is None:
                    again = read(Source(source.path, source.intake, source.named))
                    ids = stack.enter_context(closing(Lookup("The list of clips", _ids(again))))
                found = [ids.get(_key(item.audio.parent / _name(name))) for name in names]
                similar = [id for id in found if id is not None]
                notes = ["similar_clip_not_in_source"] * (len(names) - len(similar))
                yield item.replace(
                    fields={**item.fields, "similar": similar} if similar else item.fields,
                    notes=(*item.notes, *notes),
                )


def _ids(items: Iterable[Item]) -> Iterator[tuple[str, str]]:
    """The id of the first utterance for each audio file."""
    seen = IdSet()
    for item in items:
        clip = item.audio if isinstance(item, Utterance) else None
        if isinstance(clip, Path) and seen.add(_key(clip)):
            yield _key(clip), item.id


def _key(path: Path) -> str:
    return clean_id(os.path.normpath(path))


def _name(written: str) -> str:
    return clean_id(written.replace("\\", "/")).removeprefix("./")


def _table(folder: Path) -> dict[str, list[str]] | None:
    path = folder / _SIMILARITIES
    if not path.is_file():
        return None
    try:
        table = _torch_load(path)
        if not isinstance(table, dict) or not all(
            isinstance(names, list | tuple) and all(isinstance(n, str) for n in (name, *names))
            for name, names in table.items()
        ):
            raise InputError(f"{path} is not a dict from file names to lists of file names.")
    except InputError as error:
        raise InputError(f"{error} To convert without it, pass --no-similarities.") from error
    return {_name(name): list(names) for name, names in table.items()}


def _torch_load(path: Path) -> Any:
    """What `torch.save` wrote in either of its forms, if that is plain containers."""
    try:
        with path.open("rb") as opened:
            if zipfile.is_zipfile(opened):
                with zipfile.ZipFile(opened) as archive:
                    names = (name for name in archive.namelist() if name.endswith("/data.pkl"))
                    with archive.open(next(names, "data.pkl")) as member:
                        data = member.read(limits.ARRAY_BYTES + 1)
            else:
                opened.seek(0)
                data = opened.read(limits.ARRAY_BYTES + 1)
    except CorpusError:  # An object store's outage.
        raise
    except Exception as error:  # zipfile and its decompressors raise many kinds.
        raise InputError(f"{path} cannot be read ({error}). Copy it again.") from error
    if len(data) > limits.ARRAY_BYTES:
        raise InputError(f"{path} holds over {limits.ARRAY_BYTES:,} bytes, which is the limit.")
    file = io.BytesIO(data)
    content = unpickle(file, path)
    if isinstance(content, int) and content == _LEGACY_MAGIC:
        _version, _platform, content = (unpickle(file, path) for _ in range(3))
    return content


DLAS = Reader(
    "DL-Art-School's manifests and unpaired folders, with their conditioning candidates.",
    find,
    read,
    Options,
)
