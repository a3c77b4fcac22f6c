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
from jaxtts_data.spec.padding import Field, Widths
from jaxtts_data.spec.rows import AllRows, Columns, Example, Row, Rows
from jaxtts_data.spec.rules import Rule, eligible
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
    "Spans",
    "Spec",
    "TorchForm",
    "Widths",
    "eligible",
    "strings_at",
]
