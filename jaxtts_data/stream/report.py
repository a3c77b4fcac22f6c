"""What is known of a stream before training: its buckets, padding and exclusions."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import as_lines, counted, some_of, table
from jaxtts_data.display.markup import styled
from jaxtts_data.spec.contract import Axis, Rule
from jaxtts_data.stream.planning import explain
from jaxtts_data.stream.report_html import bucket_table, compared_title, report_html

COMPARED_SHAPES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, or read its attributes.

    Attributes:
        records, eligible: How many records the corpus has, and how many are in the stream.
        steps: The stream's length, or None if it is endless.
        filler_rows: How many rows of a finite stream only fill a shape.
        buckets: For each, its `rows`, `widths`, `records`, `share` of the steps, and `padding`.
        padding: For each axis, the expected share of real rows' values that is padding.
        padding_by_shapes: The same for other numbers of shapes, if `compare_shapes` asked.
        excluded: How many records are not in the stream, by reason.
        counted: How many other records a reason applies to, such as being truncated.
        shares: The share of the examples that each of the largest weight groups gets.
        hour_shares: Their shares of the hours of audio, if every record's duration is known.
        examples_per_row: The mean number of examples in a row. It is 1 unless rows are packed.
        outliers: For each axis, the ids of the few records that are far longer than the rest.
        notes: What else deserves a look.
    """

    recipe: str
    records: int
    eligible: int
    steps: int | None
    filler_rows: int
    buckets: list[dict[str, Any]]
    padding: dict[str, float]
    padding_by_shapes: dict[int, dict[str, float]]
    excluded: dict[str, int]
    counted: dict[str, int]
    shares: dict[str, float]
    outliers: dict[str, list[str]]
    notes: list[str]
    # The next three serve the methods below, and are no part of the public interface.
    rules: dict[str, Rule] = field(compare=False)
    reasons: list[str] = field(compare=False)
    main_axis: Axis = field(compare=False)
    hour_shares: dict[str, float] = field(default_factory=dict)
    examples_per_row: float = 1

    def ids(self, reason: str) -> list[str]:
        """The ids of the records that are excluded or counted under a reason."""
        if reason not in self.rules:
            if reason in self.reasons:
                return []
            raise OptionError(f"There is no reason {reason!r}, only {some_of(self.reasons, 30)}.")
        rule = self.rules[reason]
        assert rule.corpus is not None
        return list(rule.corpus.column("id").filter(rule.mask).to_pylist())

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as JSON values."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.compare}

    def __repr__(self) -> str:
        length = "endless" if self.steps is None else counted(self.steps, "step")
        if self.filler_rows:
            length += f" with {counted(self.filler_rows, 'filler row')}"
        if self.examples_per_row > 1:
            length += f", packed {self.examples_per_row:.1f} to a row"
        lines = [
            f"{self.recipe}: {self.eligible:,} of {counted(self.records, 'record')}, "
            f"{counted(len(self.buckets), 'shape')}, {length}",
            "",
            *table(bucket_table(self)).splitlines(),
        ]
        if self.padding_by_shapes:
            rows = [["shapes", *(f"{axis} padding" for axis in self.padding)]]
            for shapes, padding in self.padding_by_shapes.items():
                rows.append([str(shapes), *(f"{share:.1%}" for share in padding.values())])
            lines += ["", f"{compared_title(self)}:", *table(rows).splitlines()]
        for title, counts in (("Excluded", self.excluded), ("Also counted", self.counted)):
            if counts:
                lines += ["", f"{title}:"]
            for reason, count in counts.items():
                rule = self.rules[reason]
                lines.append(f"  {reason}: {explain(rule, count)}")
        lines += [""] if self.shares else []
        for unit, shares in (("rows", self.shares), ("hours", self.hour_shares)):
            listed = ", ".join(f"{name or '(unknown)'} {x:.1%}" for name, x in shares.items())
            lines += [f"Shares of the {unit}: {listed}"] if shares else []
        if self.notes:
            lines += ["", *self.notes]
        return as_lines(lines)

    def _repr_html_(self) -> str:
        return styled(report_html(self))
