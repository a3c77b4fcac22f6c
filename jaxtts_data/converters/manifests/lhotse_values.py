"""The text and the `custom` values of a Lhotse supervision and of its cut."""

from dataclasses import dataclass, field
from typing import Any

from jaxtts_data.converters.manifests.names import column_key, field_name
from jaxtts_data.converters.manifests.shar import Attached

# The keys by which Lhotse describes an array or image, a temporal array and a recording.
_DESCRIPTIONS = (
    {"storage_type", "storage_key"},
    {"array", "frame_shift"},
    {"sources", "sampling_rate"},
)


@dataclass
class Values:
    """What is kept of one supervision.

    Attributes:
        fields: What to store beside the text.
        unstored: The names of what cannot be stored, such as features in Lhotse's own files.
    """

    text: Any
    fields: dict[str, Any] = field(default_factory=dict)
    unstored: set[str] = field(default_factory=set)

    def add(self, key: str, value: Any, owner: str) -> None:
        """Adds a field. If another value has its name, `owner` goes in front, as in `cut_snr`."""
        name = field_name(column_key(key)) or owner
        if _describes_data(value):
            self.unstored.add(name)
        elif value is not None:
            while name in self.fields and self.fields[name] != value:
                name = f"{owner}_{name}"
            self.fields[name] = value


def of_supervision(supervision: Any, cut: dict[str, Any], attached: Attached) -> Values:
    """The supervision's `normalized_text` is the text if it has one, with `text` as `raw_text`."""
    custom = dict(supervision.get("custom") or {})
    values = Values(supervision.get("text"), unstored=set(attached.binary_fields))
    for key in custom:
        if column_key(key) == "normalized_text" and custom[key]:
            values.add("text", values.text, "supervision")
            values.text = custom.pop(key)
            break
    values.add("gender", supervision.get("gender") or None, "supervision")
    for key, value in custom.items():
        values.add(key, value, "custom")
    # As in Lhotse, a Shar's file for a field replaces the cut's own value.
    for key, value in (cut.get("custom") or {}).items():
        if column_key(key) not in attached.values:
            values.add(key, value, "cut")
    for key, value in attached.values.items():
        values.add(key, value, "cut")
    if cut.get("features"):
        values.unstored.add("features")
    if supervision.get("alignment"):
        values.unstored.add("alignment")
    return values


def _describes_data(value: Any) -> bool:
    return isinstance(value, dict) and any(keys <= value.keys() for keys in _DESCRIPTIONS)
