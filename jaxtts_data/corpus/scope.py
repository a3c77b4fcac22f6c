"""What a command is given to work on: a corpus's folder, or a `Corpus`, such as a selection."""

import os

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.corpus import Corpus, corpus_of, view_of
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.view import Part, View
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.urls import locate


def opened(corpus: Corpus | StrPath) -> Corpus:
    """For a command that reads records, of any number of folders."""
    _check_type(corpus)
    return corpus if isinstance(corpus, Corpus) else Corpus(corpus)


def all_of(folder: Folder) -> Corpus:
    return corpus_of(View([Part("0", folder)]))


class Scope:
    """For a command that changes or checks one folder: that folder, and which of its records.

    A path stands for all of them. A `Corpus` stands for its own, which are found by their ids,
    since the folder may have changed since it was opened.
    """

    def __init__(self, corpus: Corpus | StrPath, command: str) -> None:
        _check_type(corpus)
        self._command = command
        self._view: View | None = None
        if not isinstance(corpus, Corpus):
            self.location = locate(corpus)
            return
        self._view = view_of(corpus)
        self.location, *others = (part.folder.location for part in view_of(corpus).parts)
        if others:
            folders = some_of([str(location) for location in (self.location, *others)], 3)
            raise OptionError(
                f"{command} works on one folder at a time, and this corpus joins {folders}. "
                "Call it for each of the corpora, and join them afterwards."
            )

    @property
    def is_whole(self) -> bool:
        return self._view is None or self._view.parts[0].positions is None

    def refuse_selection(self) -> None:
        if not self.is_whole:
            raise OptionError(
                f"{self._command} changes all of {self.location}, and this corpus has only some of "
                "its records. Pass the folder."
            )

    def chosen(self, folder: Folder) -> Array:
        """True for each of the folder's records that is to be worked on."""
        if self._view is None:
            return np.ones(len(folder), bool)
        chosen = np.isin(folder.index.column(columns.ID_HASH).to_numpy(), self._view.id_hashes())
        if gone := len(self._view) - int(chosen.sum()):
            raise CorpusError(
                f"{self.location} was replaced or restored since it was opened, and no longer has "
                f"{counted(gone, 'record')} of this corpus. Open it again with Corpus()."
            )
        return chosen

    def folder(self) -> Folder:
        """The newest version, to be read with the same options."""
        if self._view is None:
            return Folder(self.location)
        return self._view.parts[0].folder.reopened()

    def reopened(self) -> Corpus:
        """The same records as they are now."""
        folder = self.folder()
        return all_of(folder) if self._view is None else all_of(folder).select(self.chosen(folder))


def _check_type(corpus: object) -> None:
    if not isinstance(corpus, Corpus | str | os.PathLike):
        raise OptionError(f"Pass a Corpus, or its folder or URL, not a {type(corpus).__name__}.")
