"""`restore`: a new version of a corpus that equals an earlier one."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.corpus.commit import claim_corpus, stopped_work, switch, write_index
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.scope import Scope, all_of
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location


@dataclass(frozen=True)
class Restoration:
    """What `restore` did.

    Attributes:
        corpus: The corpus as it is now.
        version, restored: The new version, and the one that it equals.
        changed: How many records came back, changed back or went.
    """

    path: Path | Location
    corpus: Corpus = field(compare=False, repr=False)
    version: int
    restored: int
    changed: int

    def __str__(self) -> str:
        return one_line(
            f"{self.path} is now at version {self.version}, which equals version {self.restored}: "
            f"{counted(self.changed, 'record')} changed."
        )


def restore(corpus: Corpus | StrPath, version: int) -> Restoration:
    """Undoes all changes since a version. Those in between are kept, so it can be undone too.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus` of all its records.
        version: One that `history` lists.
    """
    version, scope = whole("version", version), Scope(corpus, "restore")
    scope.refuse_selection()
    with claim_corpus(scope.location) as claim:
        base, old = Folder(claim.folder), Folder(claim.folder, version=version)
        index = write_index(claim, old.index.schema, old.index.sections())
        manifest = dataclasses.replace(old.manifest, **index)
        switch(claim, manifest, f"restore {version}", base, keep=stopped_work(claim.folder))
        after = scope.folder()
    change = after.manifest.history[-1]
    return Restoration(
        scope.location.for_users(), all_of(after), change.version, version, change.changed
    )
