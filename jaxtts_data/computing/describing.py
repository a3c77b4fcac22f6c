"""How an extractor and its options are written down, in the manifest and as a command."""

import dataclasses
import json
import os
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.computing.extraction import Extraction, Extractor
from jaxtts_data.converters.options import flag
from jaxtts_data.store.provenance import BUILT_IN_CALL, method

_BUILT_IN = "jaxtts_data.extractors."


def check_extractor(extractor: object) -> None:
    is_instance = dataclasses.is_dataclass(extractor) and not isinstance(extractor, type)
    if not (is_instance and hasattr(extractor, "extraction")):
        raise OptionError(
            "An extractor is a dataclass with an `extraction` method, such as "
            f"jd.extractors.Pitch(), with its brackets. {extractor!r} is not one."
        )


def describe(extractor: Extractor, extraction: Extraction) -> dict[str, Any]:
    """The manifest's entry for each of the extractor's outputs."""
    kind: Any = type(extractor)
    built_in = kind.__module__.startswith(_BUILT_IN)
    options, changed = {}, {}
    for field in dataclasses.fields(kind):
        value = getattr(extractor, field.name)
        if field.compare:
            options[field.name] = _plain(field.name, value)
            if field.default is dataclasses.MISSING or value != field.default:
                changed[field.name] = options[field.name]
    name = kind.__name__.lower() if built_in else kind.__name__
    arguments = [name if built_in else f"{kind.__module__}:{kind.__qualname__}"]
    for option, value in changed.items():
        switch = [flag(option if value else f"no_{option}")]
        arguments += switch if isinstance(value, bool) else [flag(option), str(value)]
    has_command = kind.__module__ != "__main__" and "<" not in kind.__qualname__
    has_command &= all(isinstance(value, str | int | float) for value in changed.values())
    call = ", ".join(f"{option}={value!r}" for option, value in changed.items())
    return {
        "extractor": name,
        "options": options,
        "model": extraction.model,
        "frame_rate": None if extraction.frame_rate is None else float(extraction.frame_rate),
        "reads": list(extraction.reads),
        "writes": [*extraction.arrays, *extraction.fields] or [name],
        "arguments": arguments if has_command else [],
        "python": f"{BUILT_IN_CALL * built_in}{kind.__name__}({call})",
    }


def difference(earlier: dict[str, Any], now: dict[str, Any]) -> str:
    """How an output was made earlier, in what differs from now. Empty if nothing does."""
    if earlier["extractor"] != now["extractor"]:
        return f"by the extractor {earlier['extractor']!r}"
    old, new = earlier["options"], now["options"]
    deciding = method(earlier)["options"] | method(now)["options"]
    changes = []
    for name in old | new:
        is_place = name not in deciding
        only_moved = is_place and earlier["model"] == now["model"]
        if old.get(name) != new.get(name) and not only_moved:
            remark = ", with other content" if is_place and new.get(name) else ""
            changes.append(f"{name}={old.get(name)!r} (now {new.get(name)!r}{remark})")
    if changes:
        return "with " + ", ".join(changes)
    for key in ("model", "frame_rate", "writes"):
        if earlier[key] != now[key]:
            return f"with the {key.replace('_', ' ')} {earlier[key]!r} (now {now[key]!r})"
    return ""


def _plain(name: str, value: Any) -> Any:
    def other(part: Any) -> Any:
        if isinstance(part, os.PathLike):
            return os.path.abspath(part)  # noqa: PTH100 (it also tidies "..")
        if hasattr(part, "tolist"):
            return part.tolist()
        raise OptionError(
            f"The option {name} holds a {type(part).__name__}, which a manifest cannot record. Use "
            "plain values, or dataclasses.field(compare=False) if it does not change the results."
        )

    return json.loads(json.dumps(value, default=other))
