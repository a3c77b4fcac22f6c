"""Which records an extractor has still to work on, and what it may replace."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.corpus import columns, provenance, staleness
from jaxtts_data.corpus.folder import Folder, joined
from jaxtts_data.corpus.methods import difference, supersedes
from jaxtts_data.corpus.provenance import flags, has
from jaxtts_data.corpus.record import LABELS
from jaxtts_data.extractors.contract import Extraction


class Backlog:
    """Making one refuses to read what is not there, or to replace what was made in another way.

    Args:
        how: The manifest's entry for the extractor's outputs, with the metadata's values.
        chosen: True for each of the folder's records that the user passed.

    Attributes:
        overwrite: Whether earlier values are replaced, as they also are if all of them failed.
        replaced: True for each record whose earlier values are then withdrawn.
        outputs: The names of those values: the extractor's, and any that were made along with them.
        metadata: What the corpus's metadata gets. A vocabulary keeps the entries that it had.
        pending: True for each record to work on.
        given: For each output, the records that have a value of their own, which stays.
        passed_over: How many records cannot be worked on, by reason.
    """

    def __init__(
        self,
        base: Folder,
        extraction: Extraction,
        how: dict[str, Any],
        chosen: Array,
        overwrite: bool,
    ) -> None:
        self._base, self._extraction, self._how, self._chosen = base, extraction, how, chosen
        computed = base.manifest.computed
        earlier = [n for name in how["writes"] for n in computed.get(name, {}).get("writes", ())]
        self.outputs = list(dict.fromkeys([*how["writes"], *(n for n in earlier if n in computed)]))
        self.overwrite = overwrite or self._only_failed_otherwise()
        self._renews_all = any(supersedes(how, computed[n]) for n in self.outputs if n in computed)
        self.metadata: dict[str, Any] = {}
        self._other_metadata = ""
        self._check_names()
        self._check_metadata()
        self.replaced = self._replaced()
        self._choose()

    def input_hashes(self) -> Array:
        """A hash of each pending record's inputs, and 0 for the others."""
        index, reads = self._base.index, self._extraction.reads
        hashes, start = np.zeros(len(self.pending), np.uint64), 0
        names = [name for name in staleness.input_columns(reads) if name in index.names]
        for section in index.sections(list({columns.ID_HASH, *names})):
            places = np.flatnonzero(self.pending[start : start + len(section)])
            hashes[start + places] = staleness.input_hashes(section.take(places), reads)
            start += len(section)
        return hashes

    def withdrawn(self, name: str) -> Array:
        """The records that lose an earlier value. One that they were given needs --overwrite."""
        tried = flags(self._base, provenance.inputs_column(name))
        return self.replaced if self.overwrite else self.replaced & tried

    def _only_failed_otherwise(self) -> bool:
        """Whether a run with other options failed at every record, leaving nothing to protect."""
        earlier = self._base.manifest.computed.get(self._how["writes"][0])
        if not earlier or "shared" in earlier or not difference(earlier, self._how):
            return False
        return not any(has(self._base, name).any() for name in self.outputs)

    def _check_names(self) -> None:
        extraction, how = self._extraction, self._how
        manifest, where = self._base.manifest, self._base.location
        present = [*manifest.arrays, *columns.labels_and_fields(self._base.index.schema)]
        if missing := [name for name in extraction.reads if name not in present]:
            raise OptionError(
                f"{how['extractor']} reads {some_of(missing)}, but {where} has only "
                f"{some_of(present)}. Add it with `jaxtts-data edit` or `jaxtts-data compute`."
            )
        if extraction.shared and not self._chosen.all():
            raise OptionError(
                f"{how['extractor']} makes arrays that all of {where} shares, so it cannot work "
                "on a selection. Pass the folder."
            )
        other = "use another name" if "name" in how["options"] else "use another copy of the corpus"
        for name in how["writes"]:
            earlier = manifest.computed.get(name)
            if name in extraction.arrays and name in present and name not in manifest.attached:
                raise CorpusError(
                    f"The records of {where} have their own {name!r}. Use another name."
                )
            if name in extraction.fields and name in manifest.arrays:
                raise CorpusError(
                    f"{name!r} is an array in {where}, not a field. Use another name."
                )
            if self.overwrite or (earlier and self._renews_all):
                continue
            if earlier and (differs := difference(earlier, how)):
                raise CorpusError(
                    f"{name!r} in {where} was computed {differs}. Pass --overwrite to replace "
                    f"{some_of(earlier['writes'])}, or {other}."
                )
            if not earlier and extraction.extract and name in present and name not in LABELS:
                raise CorpusError(
                    f"{where} has {name!r} already, and it was not computed here. Pass "
                    f"--overwrite to replace it, or {other}."
                )

    def _check_metadata(self) -> None:
        manifest, is_whole = self._base.manifest, bool(self._chosen.all())
        entries = (manifest.computed.get(name, {}) for name in self._how["writes"])
        ours = {key for entry in entries for key in entry.get("metadata", ())}
        for key, value in self._how["metadata"].items():
            old = manifest.metadata.get(key, value)
            if key in ours:
                may_change = self.overwrite or self._renews_all or joined([old, value]) is not None
            else:
                may_change = (self.overwrite and is_whole) or old == value
            if not may_change:
                raise CorpusError(
                    f"{self._base.location} has another {key!r} in its metadata, which its arrays "
                    f"may rely on: {_contrast(old, value)}. Pass "
                    f"{'' if is_whole else 'the folder and '}--overwrite to replace it."
                )
            grows = key in ours and not (self.overwrite and is_whole) and not self._renews_all
            both = joined([old, value]) if grows else None
            self.metadata[key] = value if both is None else both
            if key in ours and both is None and old != value:
                self._other_metadata = f"with another {key!r}"

    def _replaced(self) -> Array:
        """A name has one method in a folder, so another must replace all that the first made."""
        base, replaced = self._base, self._chosen & self.overwrite
        for name in self.outputs:
            earlier = base.manifest.computed.get(name)
            if earlier and (differs := difference(earlier, self._how) or self._other_metadata):
                tried = flags(base, provenance.inputs_column(name))
                if others := int((tried & has(base, name) & ~self._chosen).sum()):
                    raise CorpusError(
                        f"{name!r} was computed {differs} for {counted(others, 'record')} of "
                        f"{base.location} outside this selection, and two ways cannot be mixed. "
                        "Pass the folder, or a selection that has those too."
                    )
                replaced |= tried
        return replaced

    def _marked(self, label: str) -> Array:
        """The records whose label is marked as the work of the model that computed it last."""
        earlier, mark = self._base.manifest.computed.get(label), provenance.labelled_by(label)
        if not earlier or mark not in self._base.index.names:
            return np.zeros(len(self._base), bool)
        marks = self._base.index.column(mark).cast("string").fill_null("")
        return np.array(pc.equal(marks, earlier["model"] or earlier["extractor"]))

    def _choose(self) -> None:
        base, extraction = self._base, self._extraction
        only = np.ones(len(base), bool) if extraction.only is None else np.array(extraction.only)
        pending, given = np.zeros(len(base), bool), {}
        for name in (*extraction.arrays, *extraction.fields):
            tried = flags(base, provenance.inputs_column(name))
            if name in LABELS:  # Its extractor passes over records that have one: its own too.
                only |= tried | (self._marked(name) & self.overwrite)
            if not self.overwrite:
                given[name] = has(base, name) & ~tried
                pending |= flags(base, provenance.stale_column(name)) | ~(tried | given[name])
                pending |= tried & self.replaced
            else:
                # An array that is stored with the audio cannot be taken away.
                own = has(base, name) & ~flags(base, columns.row_column(name))
                given[name] = own & (name in extraction.arrays)
                pending |= ~given[name]
        only &= self._chosen
        passed_over = {}
        if given:
            passed_over["with their own"] = int((only & np.all(list(given.values()), axis=0)).sum())
        pending &= only
        for name in extraction.reads:
            lacking = ~has(base, name) & (name not in LABELS)  # An unknown label is just empty.
            stale = flags(base, provenance.stale_column(name))
            for why, mask in ((f"whose {name!r} is stale", stale), (f"without {name!r}", lacking)):
                passed_over[why] = int((pending & mask).sum())
                pending &= ~mask
        self.pending, self.given = pending, given
        self.passed_over = {why: count for why, count in passed_over.items() if count}


def _contrast(old: Any, new: Any) -> str:
    """Two values of the metadata, or the first entry in which two dicts differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = (*sorted(old.keys() & new.keys()), *old, *new)
        key = next(key for key in keys if old.get(key) != new.get(key))
        return f"{key!r} is {old.get(key)!r:.60} (now {new.get(key)!r:.60})"
    return f"{old!r:.60} (now {new!r:.60})"
