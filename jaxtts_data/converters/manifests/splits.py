"""Splits that are given by the names of folders, as in `train/` beside `dev/`."""

from collections.abc import Sequence
from pathlib import Path

from jaxtts_data.converters.source import Source, split_of


def split_in_path(source: Source, path: Path) -> str:
    """The split that the deepest name below SRC mentions: "train" for `train/bucket1`, or ""."""
    parts = path.relative_to(source.folder).parts
    return next(filter(None, (split_of(Path(part)) for part in reversed(parts))), "")


def are_alternatives(splits: Sequence[str]) -> bool:
    """Whether the user must choose among datasets with these splits, one for each dataset.

    Datasets are read together only if each has a split of its own. Otherwise one may be a copy or
    a part of another.
    """
    return len(splits) > 1 and (len(set(splits)) < len(splits) or "" in splits)
