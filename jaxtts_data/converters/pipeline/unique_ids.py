"""Keeping ids unique: within a conversion, and against the corpus that it appends to."""

import re

import pyarrow.compute as pc

from jaxtts_data.store import columns
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.record import piece_id

from ..idset import IdSet
from ..utterance import RejectedError

_PIECE = r"#\d{4,}$"


class UniqueIds:
    """Whether a recording is cut into `id#0000`, `id#0001` and so on is known only once it has been
    decoded. So one that may be cut takes all such ids.
    """

    def __init__(self, base: Folder | None, cutting: bool) -> None:
        self._cutting = cutting
        self._stored = IdSet(base.index.column(columns.ID_HASH).to_numpy() if base else None)
        self._seen, self._may_be_cut, self._have_pieces = IdSet(), IdSet(), IdSet()
        for section in base.index.sections(["id"]) if base and cutting else ():
            pieces = section["id"].filter(pc.match_substring_regex(section["id"], _PIECE))
            for id in pc.replace_substring_regex(pieces, _PIECE, "").unique().to_pylist():
                self._have_pieces.add(id)

    def take(self, id: str, may_be_cut: bool) -> None:
        """Raises `RejectedError` if the id, or one that its pieces would get, is taken."""
        if id in self._stored or (self._cutting and piece_id(id, 0) in self._stored):
            raise RejectedError("duplicate_id", f"The corpus already has {id!r}.")
        whole = re.sub(_PIECE, "", id) if self._cutting else id
        if whole != id and whole in self._may_be_cut:
            raise RejectedError("duplicate_id", f"A piece of {whole!r} may get {id!r}. Rename one.")
        if self._cutting and may_be_cut and id in self._have_pieces:
            message = f"Its pieces would get ids such as {piece_id(id, 0)!r}, and one is taken."
            raise RejectedError("duplicate_id", f"{message} Rename one.")
        if not self._seen.add(id):
            raise RejectedError("duplicate_id", f"An earlier row has the id {id!r}.")
        if self._cutting and may_be_cut:
            self._may_be_cut.add(id)
        if whole != id:
            self._have_pieces.add(whole)
