"""Single cells as labels and as times."""

import math
import re
import unicodedata
from typing import Any

from jaxtts_data.converters.utterance import RejectedError


def label(value: Any, name: str) -> str:
    """A cell that should hold a name or a text. JSON and Parquet may hold a number or null."""
    if isinstance(value, str):
        return value.strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, list) and len(value) == 1:
        return label(value[0], name)
    raise RejectedError("bad_cell", f"The {name} should be text, but is {str(value)[:80]}.")


def seconds(value: Any, name: str) -> float | None:
    """A time such as 1.5, "1,5" or "0:01.5", or None for an empty cell."""
    text = unicodedata.normalize("NFKC", label(value, name)).replace("\u2212", "-")
    if not text:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise RejectedError(
            "bad_number", f"The {name} {text} could have a decimal or a thousands comma. Use a dot."
        )
    try:
        parts = [float(part) for part in text.replace(",", ".").split(":", 2)]
    except ValueError:
        parts = [math.nan]
    total = sum(part * 60**place for place, part in enumerate(reversed(parts)))
    if not math.isfinite(total):
        raise RejectedError("bad_number", f"The {name} should be in seconds, but is {text[:40]!r}.")
    return float(total)
