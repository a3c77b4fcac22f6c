"""Padding one example, for a stock Grain pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import grain

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.spec.field import Field, Widths
from jaxtts_data.transforms.canvas import Canvas, Layout


@dataclass(frozen=True)
class Pad(grain.transforms.Map):
    """Pads an example to static shapes, ready for Grain's `Batch`. Other keys are dropped.

    Attributes:
        fields: The result's arrays.
        widths: The sizes of the axes that the fields name, if they name any.
    """

    fields: Mapping[str, Field]
    widths: Widths = field(default_factory=dict)

    def map(self, example: Mapping[str, Any]) -> dict[str, Array]:
        canvas = Canvas(Layout(self.fields, self.widths), rows=1)
        try:
            canvas.write(0, example)
        except InputError as error:
            raise InputError(
                f"Record {example.get('id')!r} cannot be padded: {error} "
                "Change the field, or leave the record out with corpus.select()."
            ) from None
        return {key: array[0, ...] for key, array in canvas.finish().items()}
