"""How an output was made, as a manifest's `computed` says it, and whether two ways are the same.

`extractors.contract.describe` writes these entries.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxtts_data.corpus.folder import joined
from jaxtts_data.corpus.manifest import Manifest

EARLIER_AUDIO = "from_earlier_audio"
"""In an entry: `convert` has resampled, levelled or rounded the output's audio since."""

BUILT_IN_CALL = "jd.extractors."

REVISIONS = {"alignment": 2, "phones": 2, "transcript": 2}
"""The built-in extractors whose results a release has corrected. The others are at revision 1."""

# These options of the built-in extractors only say where files lie. The entry "model" has a hash of
# their content.
_PLACES = ("model", "textgrids", "vocab_file", "lexicon")
# These fit a built-in extractor to a corpus, and leave the meaning of its values as it is.
_FITTINGS = ("fmin", "fmax", "frames_of", "field", "name", "codebooks")

How = Mapping[str, Any]


def is_built_in(how: How) -> bool:
    return bool(how["python"].startswith(BUILT_IN_CALL))


def revision(how: How) -> int:
    return int(how.get("revision", 1))


def is_outdated(how: How) -> bool:
    """Whether this release has corrected the built-in extractor that made an output."""
    return is_built_in(how) and revision(how) < REVISIONS.get(how["extractor"], 1)


def supersedes(now: How, earlier: How) -> bool:
    """Whether `now` is a later revision of the same extractor."""
    return now["extractor"] == earlier["extractor"] and revision(now) > revision(earlier)


def method(how: How) -> dict[str, Any]:
    """What decides an output's values. Its files may move."""
    places = _PLACES if is_built_in(how) else ()
    options = {k: v for k, v in how["options"].items() if k not in places and v is not None}
    made_by = {key: how[key] for key in ("extractor", "model", "frame_rate")}
    return made_by | {"options": options, "revision": revision(how)}


def difference(earlier: How, now: How, *, then: str = "now") -> str:
    """How an output was made earlier, in what differs from now. Empty if nothing does."""
    if earlier["extractor"] != now["extractor"]:
        return f"by the extractor {earlier['extractor']!r} ({then} {now['extractor']!r})"
    if revision(earlier) != revision(now):
        return f"by revision {revision(earlier)} of its extractor ({then} {revision(now)})"
    old, new = earlier["options"], now["options"]
    changes = []
    for name in {**old, **new}:
        is_place = name in _PLACES and is_built_in(earlier)
        only_moved = is_place and earlier["model"] == now["model"]
        if old.get(name) != new.get(name) and not only_moved:
            remark = ", with other content" if is_place and new.get(name) else ""
            changes.append(f"{name}={old.get(name)!r} ({then} {new.get(name)!r}{remark})")
    if changes:
        return "with " + ", ".join(changes)
    # A built-in extractor that has gained outputs still makes the earlier ones as it did.
    has_grown = is_built_in(earlier) and set(earlier["writes"]) < set(now["writes"])
    for key in ("model", "frame_rate", *(() if has_grown else ["writes"])):
        if earlier[key] != now[key]:
            return f"with the {key.replace('_', ' ')} {earlier[key]!r} ({then} {now[key]!r})"
    return ""


def mismatch(name: str, manifests: Sequence[Manifest], relies_on: Sequence[str]) -> str:
    """Why the output of this name means different things in these corpora. Empty if it does not.

    Args:
        relies_on: Keys of the metadata that give it its meaning, even if it was not computed.
    """
    entries = [manifest.computed[name] for manifest in manifests if name in manifest.computed]
    if name != "character_error_rate":  # The only field of `quality` that its model decides.
        entries = [
            how for how in entries if not (is_built_in(how) and how["extractor"] == "quality")
        ]
    distinct = {repr(how): how for how in entries}.values()
    for one, other in itertools.combinations(distinct, 2):
        if differs := difference(_meaning(one, other), _meaning(other, one), then="another has"):
            return f"one has it computed {differs}"
    keys = {key for how in entries for key in how.get("metadata", ())}
    for key in sorted({*keys, *relies_on}):
        values = [manifest.metadata[key] for manifest in manifests if key in manifest.metadata]
        if values and joined(values) is None:
            return f"the metadata {key!r} differs"
    return ""


def _meaning(how: How, other: How) -> How:
    """An entry without what may differ from the `other` in a corpus that it is joined with."""
    how = {**how, "writes": []}
    if not is_built_in(how):
        return how
    # Each corpus has TextGrids of its own, and their hash stands for the model.
    is_given = how["options"].get("textgrids") or other["options"].get("textgrids")
    options = {k: v for k, v in how["options"].items() if k not in _FITTINGS}
    return {**how, "options": options, "model": "" if is_given else how["model"]}
