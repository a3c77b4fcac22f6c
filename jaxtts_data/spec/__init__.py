"""The contract between a recipe and a stream. It knows nothing of hosts, workers or schedules."""

from jaxtts_data.spec.contract import (
    Axis,
    Expandable,
    HasTorchForm,
    Recipe,
    RowFlag,
    Spec,
    TorchForm,
    strings_at,
)
from jaxtts_data.spec.padding import Field, Size, Widths, holds
from jaxtts_data.spec.rows import AllRows, Columns, Example, Row, Rows
from jaxtts_data.spec.rules import (
    Rule,
    apply,
    check_seconds,
    eligible,
    lacking,
    nothing_fits,
    outside_seconds,
    own_prompt,
    stale,
    text_rules,
    too_long,
    too_many_tokens,
    unusable,
)
from jaxtts_data.spec.spans import Spans

__all__ = [
    "AllRows",
    "Axis",
    "Columns",
    "Example",
    "Expandable",
    "Field",
    "HasTorchForm",
    "Recipe",
    "Row",
    "RowFlag",
    "Rows",
    "Rule",
    "Size",
    "Spans",
    "Spec",
    "TorchForm",
    "Widths",
    "apply",
    "check_seconds",
    "eligible",
    "holds",
    "lacking",
    "nothing_fits",
    "outside_seconds",
    "own_prompt",
    "stale",
    "strings_at",
    "text_rules",
    "too_long",
    "too_many_tokens",
    "unusable",
]
