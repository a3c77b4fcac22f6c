"""From paths as manifests write them to files, and from files to ids."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from jaxtts_data.converters.folders import (
    AUDIO_FOLDERS,
    AUDIO_SUFFIXES,
    folded,
    is_audio_name,
    listing,
    without_suffix,
)
from jaxtts_data.converters.idset import IdSet
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import RejectedError
from jaxtts_data.storage.remote_path import RemotePath, is_file, is_folder, scandir

_NEVER_IN_A_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_URL = re.compile(r"(?!file:)[a-z][a-z0-9]+://[^/]*")


class Locator:
    """Finds files despite backslashes, letter case, Unicode forms and missing extensions.

    Args:
        bases: Where relative paths start, in order. `--audio-root` comes before them.
        every_file: Gives all the files that will need an id. It is called only if one lies outside
            both the source and `--audio-root`, to find the folder that they share.
    """

    def __init__(
        self,
        source: Source,
        bases: Sequence[Path] = (),
        every_file: Callable[[], Iterable[Path]] | None = None,
    ) -> None:
        self._source, self._bases, self._every_file = source, tuple(bases), every_file
        self._root = source.intake.audio_root
        # A URL in a manifest is followed only into a bucket that the user has named.
        self._buckets = [p.bucket for p in (source.path, self._root) if isinstance(p, RemotePath)]
        self._used, self._used_folders = IdSet(), set[Path]()
        self._names = functools.lru_cache(64)(_names_by_fold)
        self._folders = functools.lru_cache(4096)(self._folders_for)
        self._prefix = functools.lru_cache(4096)(self._id_prefix)

    def audio(self, written: str, near: Path | None = None) -> Path:
        """Returns the audio file, or raises `RejectedError` with the paths that were tried.

        Args:
            near: The manifest's folder, if that is not one of the bases.
        """
        folder, name = self._search(written, near, "missing_audio", AUDIO_SUFFIXES)
        self._used.add(_clip_key(folder, name))
        self._used_folders.add(folder)
        return folder / name

    def find(self, written: str, near: Path | None, reason: str) -> Path:
        """Finds any file, or raises a rejection for `reason`."""
        folder, name = self._search(written, near, reason, ())
        return folder / name

    def _search(
        self, written: str, near: Path | None, reason: str, suffixes: Sequence[str]
    ) -> tuple[Path, str]:
        """A file's folder and its name, with each of `suffixes` tried too."""
        written = written.strip()
        if not written or _NEVER_IN_A_PATH.search(written) or len(written) > 4096:
            raise RejectedError(reason, f"The row names no file: {written[:80]!r}.")
        if (url := _URL.match(written)) and not self._bucket_of(written):
            advice = "Download it first."
            if url[0].startswith(("gs:", "s3:")):
                advice = f"To read it from there, pass --audio-root {url[0]}"
            raise RejectedError("remote_file", f"{written} is a URL. {advice}")
        folder, slash, name = written.removeprefix("file://").replace("\\", "/").rpartition("/")
        places = self._folders(folder or slash, near)
        bare = without_suffix(name) if suffixes else name
        others = (bare + suffix for suffix in suffixes)
        # A name without an extension is tried last: it rarely exists, and a miss lists the folder.
        for candidate in chain(others, [name]) if bare == name else chain([name], others):
            for place in places:
                if actual := self._spelling(place, candidate, is_file):
                    if bare != name and candidate != name:
                        self._source.notes["other_extension"] += 1
                    return place, actual
        tried = " and ".join(str(place / name) for place in places)
        more = " (with any audio extension)" if suffixes else ""
        hint = "" if self._root else " If it is elsewhere, pass --audio-root."
        raise RejectedError(reason, f"{written} does not exist. Tried {tried}{more}.{hint}")

    def id_of(self, path: Path) -> str:
        """A file's path inside the corpus, without its extension."""
        return clean_id(self._prefix(path.parent) + without_suffix(path.name))

    def count_unused(self, *folders: Path, note: str = "audio_without_transcript") -> None:
        """Notes the audio that was not asked for: in `folders`, and beside the audio that was."""
        for folder in self._used_folders.union(folders):
            with scandir(folder) as entries:
                names = (e.name for e in entries if is_audio_name(e.name) and e.name[0] != ".")
                unused = sum(self._used.add(_clip_key(folder, name)) for name in names)
            self._source.notes[note] += unused
        self._used_folders.clear()

    def _folders_for(self, written: str, near: Path | None) -> list[Path]:
        """The folders here that a manifest's folder could mean, the likeliest first."""
        parts = [part for part in written.split("/") if part not in ("", ".")]
        places = []
        if self._root:
            # For "a/b/c", try ROOT/a/b/c, ROOT/b/c, ROOT/c and ROOT. Only the first that exists is
            # used, so that a missing file is never replaced by its namesake in another folder.
            tails = (self._descend(self._root, parts[n:]) for n in range(len(parts) + 1))
            places.append(next((tail for tail in tails if is_folder(tail)), self._root))
        if bucket := self._bucket_of(written):  # A URL is exact, so no other place is tried.
            places = [self._descend(bucket, parts[len(bucket.parts) :])]
        elif written.startswith(("/", "~/")) or written == "~":
            start = Path("/") if written[0] == "/" else Path.home()
            places.append(self._descend(start, parts[written[0] == "~" :]))
        else:
            places += [self._descend(base, parts) for base in (near, *self._bases) if base]
        return list(dict.fromkeys(places))

    def _bucket_of(self, url: str) -> Path | None:
        return next((top for top in self._buckets if f"{url}/".startswith(f"{top}/")), None)

    def _descend(self, folder: Path, parts: Sequence[str]) -> Path:
        for part in parts:
            if part == "..":
                folder = folder.resolve().parent if folder.is_symlink() else folder.parent
            else:
                folder /= self._spelling(folder, part, is_folder) or part
        return folder

    def _spelling(self, folder: Path, name: str, exists: Callable[[Path, str], bool]) -> str | None:
        """The one name in the folder that is `name`, but for letter case and Unicode form."""
        if exists(folder, name):
            return name
        alike = (folded(name), *self._names(folder).get(folded(name), ()))
        found = [other for other in alike if other != name and exists(folder, other)]
        return found[0] if len(found) == 1 else None

    def _id_prefix(self, folder: Path) -> str:
        """What the ids of a folder's files start with, such as "train/19/"."""
        root = self._root_of(folder) or self._shared_folder or folder
        parts = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
        # A leading "wavs/" is dropped, so that "wavs/a.wav" gets the id "a", as in LJSpeech.
        parts = parts[1:] if parts and parts[0].lower() in AUDIO_FOLDERS else parts
        return "".join(f"{part}/" for part in parts)

    def _root_of(self, folder: Path) -> Path | None:
        roots = [r for r in (self._source.folder, self._root) if r and folder.is_relative_to(r)]
        return max(roots, key=lambda root: len(root.parts), default=None)

    @functools.cached_property
    def _shared_folder(self) -> Path | None:
        """The deepest folder that holds all the audio outside SRC and `--audio-root`."""
        files = self._every_file() if self._every_file else ()
        outside = [f for f in {file.parent for file in files} if not self._root_of(f)]
        above = [outside[0], *outside[0].parents] if outside else []
        return next((top for top in above if all(f.is_relative_to(top) for f in outside)), None)


def audio_folders(source: Source) -> list[Path]:
    """Where a manifest's bare file names may lie: `wavs/` and the like."""
    roots = [root for root in (source.intake.audio_root, source.folder) if root]
    found = (source.child(root, name) for root in roots for name in AUDIO_FOLDERS)
    return [folder for folder in found if folder and folder.is_dir()]


def walk(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[tuple[Path, list[Path]]]:
    """Yields a tree's folders with their visible files, sorted. Links are followed, not loops."""
    if folder.is_file():
        yield folder.parent, [folder]
    elif (real := folder.resolve()) not in _above:
        files, folders = listing(folder)
        yield folder, files
        for inner in folders:
            yield from walk(inner, _above | {real})


def clean_id(text: str) -> str:
    """One spelling for a name, however the file system or the manifest composed its accents."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def _clip_key(folder: Path, name: str) -> str:
    return f"{folder}/{folded(without_suffix(name))}"


def _names_by_fold(folder: Path) -> dict[str, tuple[str, ...]]:
    """A folder's names by their `folded` form. Names already in that form are left out."""
    names: dict[str, tuple[str, ...]] = {}
    if is_folder(folder):
        with suppress(PermissionError), scandir(folder) as entries:
            for entry in entries:
                if (key := folded(entry.name)) != entry.name:
                    names[key] = (*names.get(key, ()), entry.name)
    return names


class FeatureFiles:
    """Finds files that have a fixed place in a layout, so that `--audio-root` does not apply."""

    def __init__(self, source: Source) -> None:
        self._locator = Locator(Source(source.path))

    def find(self, folder: Path, *names: str, reason: str) -> Path:
        """The first of `names` that is in the folder. Raises `RejectedError` if none is."""
        for name in names:
            with contextlib.suppress(RejectedError):  # The error below names every attempt.
                return self._locator.find(f"./{name}", folder, reason)
        others = "".join(f" (also tried {name})" for name in names[1:])
        raise RejectedError(reason, f"{folder}/{names[0]} does not exist{others}.")
