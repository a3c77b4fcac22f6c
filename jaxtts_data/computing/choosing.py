"""Which records an extractor has still to work on, and what it may replace."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.computing.describing import difference
from jaxtts_data.computing.extraction import Extraction
from jaxtts_data.store import columns, provenance
from jaxtts_data.store.folder import Folder
from jaxtts_data.store.record import LABELS


@dataclass(frozen=True)
class Choice:
    """Attributes:
    pending: True for each record to work on.
    given: For each output, the records that have a value of their own, which stays.
    passed_over: How many records cannot be worked on, by reason.
    """

    pending: Array
    given: dict[str, Array]
    passed_over: dict[str, int]


def flags(base: Folder, column: str) -> Array:
    return provenance.is_set(base.index.table([column]), column)


def has(base: Folder, name: str) -> Array:
    """True for each record with an array, a label or a field of this name."""
    return flags(base, columns.hash_column(name) if name in base.manifest.arrays else name)


def only_failed_otherwise(base: Folder, how: dict[str, Any]) -> bool:
    """Whether a run with other options failed at every record, and so left nothing to protect."""
    earlier = base.manifest.computed.get(how["writes"][0])
    if not earlier or "shared" in earlier or not difference(earlier, how):
        return False
    return not any(has(base, name).any() for name in {*earlier["writes"], *how["writes"]})


def check_names(base: Folder, extraction: Extraction, how: dict[str, Any], overwrite: bool) -> None:
    """Refuses to read what is not there, or to replace what was made in another way."""
    manifest, where = base.manifest, base.location
    present = [*manifest.arrays, *columns.labels_and_fields(base.index.schema)]
    if missing := [name for name in extraction.reads if name not in present]:
        raise OptionError(
            f"{how['extractor']} reads {some_of(missing)}, but {where} has only "
            f"{some_of(present)}. Add it with `jaxtts-data edit` or `jaxtts-data compute`."
        )
    other = "use another name" if "name" in how["options"] else "use another copy of the corpus"
    for name in how["writes"]:
        earlier = manifest.computed.get(name)
        if name in extraction.arrays and name in present and name not in manifest.attached:
            raise CorpusError(f"The records of {where} have their own {name!r}. Use another name.")
        if name in extraction.fields and name in manifest.arrays:
            raise CorpusError(f"{name!r} is an array in {where}, not a field. Use another name.")
        if overwrite:
            continue
        if earlier and (differs := difference(earlier, how)):
            raise CorpusError(
                f"{name!r} in {where} was computed {differs}. Pass --overwrite to replace "
                f"{some_of(earlier['writes'])}, or {other}."
            )
        if not earlier and extraction.extract and name in present and name not in LABELS:
            raise CorpusError(
                f"{where} has {name!r} already, and it was not computed here. Pass --overwrite to "
                f"replace it, or {other}."
            )
    ours = {
        key for name in how["writes"] for key in manifest.computed.get(name, {}).get("metadata", ())
    }
    for key, value in how["metadata"].items():
        if not overwrite and key not in ours and manifest.metadata.get(key, value) != value:
            raise CorpusError(
                f"{where} has another {key!r} in its metadata, which its arrays may rely on. "
                "Pass --overwrite to replace it."
            )


def choose(base: Folder, extraction: Extraction, overwrite: bool) -> Choice:
    only = np.ones(len(base), bool) if extraction.only is None else np.array(extraction.only)
    pending, given = np.zeros(len(base), bool), {}
    for name in (*extraction.arrays, *extraction.fields):
        tried = flags(base, provenance.inputs_column(name))
        if name in LABELS:  # An extractor of labels passes over records that have one: its own too.
            only |= tried
        if not overwrite:
            given[name] = has(base, name) & ~tried
            pending |= flags(base, provenance.stale_column(name)) | ~(tried | given[name])
        else:
            # An array that is stored with the audio cannot be taken away.
            own = has(base, name) & ~flags(base, columns.row_column(name))
            given[name] = own & (name in extraction.arrays)
            pending |= ~given[name]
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
    return Choice(pending, given, {why: count for why, count in passed_over.items() if count})


def input_hashes(base: Folder, extraction: Extraction, wanted: Array) -> Array:
    """A hash of each wanted record's inputs, and 0 for the others."""
    hashes, start = np.zeros(len(base), np.uint64), 0
    names = [
        name for name in provenance.input_columns(extraction.reads) if name in base.index.names
    ]
    for section in base.index.sections(list({columns.ID_HASH, *names})):
        places = np.flatnonzero(wanted[start : start + len(section)])
        hashes[start + places] = provenance.input_hashes(section.take(places), extraction.reads)
        start += len(section)
    return hashes
