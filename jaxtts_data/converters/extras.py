"""What belongs to a whole corpus, and not to one record."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.store import blob


@dataclass
class Extras:
    """A corpus's metadata, shared arrays and notes. A reader may add to them while it reads."""

    metadata: dict[str, Any] = field(default_factory=dict)
    shared: dict[str, Array] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)

    def check(self) -> None:
        """Puts the values in their stored form, or raises `InputError` if they have none."""
        try:
            self.metadata = json.loads(json.dumps(self.metadata))
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata must hold plain JSON values: {error}.") from error
        self.shared = {name: np.asarray(array) for name, array in self.shared.items()}
        for name, array in self.shared.items():
            if not isinstance(name, str) or not blob.storable(array.dtype):
                raise InputError(f"The shared array {name!r} needs a str as its name, and numbers.")
