"""What the folders of an object store hold. A store is asked about each folder once."""

import stat
from collections import OrderedDict, defaultdict
from contextlib import suppress
from typing import NamedTuple

from jaxtts_data.base.wording import counted, log
from jaxtts_data.files.locating import locate
from jaxtts_data.files.location import Location
from jaxtts_data.files.object_store import ObjectStore
from jaxtts_data.files.overlap import overlapped
from jaxtts_data.files.remote_file import Block, fetch
from jaxtts_data.files.service import CredentialsError, RefusedError

# Transcripts come as one small file for each clip. They are fetched in groups.
_SMALL_FILE, _GROUP_FILES, _GROUPS_HELD = 32 << 10, 64, 16


class Status(NamedTuple):
    """The part of `os.stat_result` that a listing gives, and the object's version."""

    st_mode: int
    st_size: int = 0
    version: str = ""


FOLDER = Status(stat.S_IFDIR)


class Listing:
    """Of the bucket that a place is in. Files and folders are named by their URLs.

    Nothing outside that bucket exists for it, so no path in a manifest can lead to another.

    Attributes:
        bucket: The folder at the top, which on the Hub is a data set.
    """

    def __init__(self, place: Location) -> None:
        self._named = str(place)
        while place.parent != place:
            place = place.parent
        self.bucket = str(place)
        self._folders: dict[str, dict[str, Status]] = {}
        self._complete_below: tuple[str, ...] = ()
        self._small_files: dict[str, _SmallFiles] = defaultdict(_SmallFiles)

    def covers(self, url: str) -> bool:
        return f"{url}/".startswith(f"{self.bucket}/")

    def add_all_below(self, url: str) -> None:
        self._list(url, deep=True)
        self._complete_below += (f"{url}/",)

    def names(self, url: str) -> dict[str, Status]:
        if url not in self._folders and not f"{url}/".startswith(self._complete_below):
            try:
                self._list(url, deep=False)
            except RefusedError as error:
                # Readers glance at the folders around a source, which its keys need not open.
                if isinstance(error, CredentialsError) or self._is_in_the_source(url):
                    raise
            self._folders.setdefault(url, {})
        return self._folders.get(url, {})

    def status(self, url: str) -> Status | None:
        if self._folders.get(url) or (url in (self._named, self.bucket) and self.names(url)):
            return FOLDER
        folder, _, name = url.rpartition("/")
        return self.names(folder).get(name)

    def prefetched(self, url: str) -> Block | None:
        """The content of a file that is about to be read, if it came with its neighbours."""
        return self._small_files[_kind(url)].content(url)

    def _is_in_the_source(self, url: str) -> bool:
        """In the folder that was named, or in the folder of the file that was."""
        top = self._named if self._folders.get(self._named) else self._named.rpartition("/")[0]
        return f"{url}/".startswith(f"{top}/")

    def _list(self, url: str, *, deep: bool) -> None:
        if not self.covers(url) or ".." in url.split("/"):
            return
        place, unreachable = locate(url), []
        assert isinstance(place, ObjectStore)
        with suppress(FileNotFoundError):
            for path, listed in place.walk(deep=deep):
                names = path.removesuffix("/").split("/")
                if {"", ".", ".."}.intersection(names):
                    unreachable.append(f"{url}/{path}")
                elif path.endswith("/"):
                    self._add(url, names, FOLDER)
                else:
                    self._add(url, names, Status(stat.S_IFREG, listed.bytes, listed.version))
        if unreachable and deep:
            log.warning(
                "Leaving out %s with //, /./ or /../ in the name, such as %r. Rename them.",
                *(counted(len(unreachable), "object"), unreachable[0]),
            )

    def _add(self, folder: str, names: list[str], status: Status) -> None:
        for inner in names[:-1]:
            self._folders.setdefault(folder, {})[inner] = FOLDER
            folder = f"{folder}/{inner}"
        held = self._folders.setdefault(folder, {})
        if held.get(names[-1]) != FOLDER:  # Some tools mark a folder with an object of its name.
            held[names[-1]] = status
        if 0 < status.st_size <= _SMALL_FILE:
            self._small_files[_kind(names[-1])].add(f"{folder}/{names[-1]}", status.st_size)


def _kind(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[2].rpartition(".")[2]


class _SmallFiles:
    """Those with one extension. A group is fetched only if they are read in about their order."""

    def __init__(self) -> None:
        self._files: list[tuple[str, int]] = []
        self._group_of: dict[str, int] = {}
        self._fetched = OrderedDict[int, dict[str, Block]]()
        self._last_group: int | None = None

    def add(self, url: str, size: int) -> None:
        self._group_of[url] = len(self._files) // _GROUP_FILES
        self._files.append((url, size))

    def content(self, url: str) -> Block | None:
        if (group := self._group_of.get(url)) is None:
            return None
        if group not in self._fetched and self._last_group in (group - 1, group):
            files = self._files[group * _GROUP_FILES : (group + 1) * _GROUP_FILES]
            blocks = overlapped(lambda file: (file[0], fetch(*file, 0, file[1])), files, len(files))
            self._fetched[group] = dict(blocks)
            if len(self._fetched) > _GROUPS_HELD:
                self._fetched.popitem(last=False)
        self._last_group = group
        return self._fetched.get(group, {}).get(url)
