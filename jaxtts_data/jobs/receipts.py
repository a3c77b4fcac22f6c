"""How a job carries on after an interruption: each finished task leaves its result in a file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxtts_data.base.digest import digest
from jaxtts_data.files.location import Location


@dataclass(frozen=True)
class Receipts:
    """Where results are kept. A result must then be a dict of JSON values.

    Attributes:
        is_still_good: Whether the files that an earlier result speaks of are still there.
    """

    folder: Location
    is_still_good: Callable[[dict[str, Any]], bool]

    def find(self, key: str) -> dict[str, Any] | None:
        """The result of an earlier run, unless there is none or it cannot be relied on."""
        try:
            result: dict[str, Any] = json.loads((self.folder / f"{key}.receipt").read_bytes())
            is_whole = result.pop("checksum") == digest(result)
        except (FileNotFoundError, ValueError, KeyError):
            return None
        return result if is_whole and self.is_still_good(result) else None

    def keep(self, key: str, result: dict[str, Any]) -> None:
        content = json.dumps({**result, "checksum": digest(result)})
        (self.folder / f"{key}.receipt").write(content.encode())
