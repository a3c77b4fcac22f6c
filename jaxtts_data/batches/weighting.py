"""`Weights` applied to a corpus: each record's group, and how often each group is drawn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.languages import as_stored
from jaxtts_data.base.wording import log, some_of
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.plan.weights import Groups, Weights, resolve
from jaxtts_data.spec import Rule, Spec
from jaxtts_data.storage.cache import Values


class Weighting(NamedTuple):
    """Weights, with each record's group and the groups' names.

    Attributes:
        milliseconds: Each record's, if shares count seconds. Whole numbers add up alike anywhere.
    """

    weights: Weights
    group_of: Array
    names: Sequence[str]
    milliseconds: Array | None

    @staticmethod
    def of(weights: Weights, corpus: Corpus, spec: Spec) -> "Weighting":
        group_of, names = groups_by(corpus, weights.by)
        if weights.shares:
            shares = defaultdict[str, float](float)
            for name, share in weights.shares.items():
                shares[_as_stored(name, corpus, weights.by)] += share
            weights = replace(weights, shares=shares)
        if weights.unit == "rows":
            return Weighting(weights, group_of, names, None)
        milliseconds = np.ceil(example_seconds(corpus, spec) * 1000).astype(np.int64)
        return Weighting(weights, group_of, names, milliseconds)

    def exclusions(self) -> list[Rule]:
        if (shares := self.weights.shares) is None:
            return []
        zero = np.array([shares.get(name) == 0 for name in self.names])
        return [Rule("zero_weight", zero[self.group_of], "with a share of 0")]

    def groups(self, kept: Array) -> Groups | None:
        """The masses of the groups, given which records are drawn. One group needs none."""
        group_of, totals = self.group_of[kept], None
        records = np.bincount(group_of, minlength=len(self.names))
        if self.milliseconds is not None:
            if not (each := self.milliseconds[kept]).all():
                raise OptionError(
                    f'Weights with unit="seconds" cannot count {np.count_nonzero(each == 0):,} '
                    "records, which have no audio. If they hold codes, give the recipe their "
                    'frame rate. Otherwise use unit="rows".'
                )
            totals = np.bincount(group_of, each, len(self.names)).astype(np.int64)
        mass = resolve(self.weights, self.names, records, totals)
        return Groups(self.group_of, mass) if np.count_nonzero(records) > 1 else None


def example_seconds(corpus: Corpus, spec: Spec) -> Array:
    """How much audio each record's example holds, or 0 where nothing says."""
    if spec.seconds is not None:
        return np.asarray(spec.seconds, float)
    seconds: Array = corpus.column("duration").to_numpy()
    axis = next(iter(spec.axes.values()))
    if axis.per_second is None:
        return seconds
    on_axis = np.asarray(axis.lengths) / axis.per_second
    known = seconds > 0
    return np.where(known, np.minimum(seconds, on_axis) if axis.width else seconds, on_axis)


class _Names(Sequence[str]):
    """Names that become Python strings only when they are asked for. There may be millions."""

    def __init__(self, names: pa.Array) -> None:
        self._names = names

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, number: Any) -> Any:
        return self._names[int(number)].as_py()


def groups_by(corpus: Corpus, by: str) -> tuple[Array, Sequence[str]]:
    """Each record's group, and the groups' names."""
    view = view_of(corpus)
    if by == "corpus":
        if len(view.parts) == 1 and by in view.columns:
            log.warning(
                'Groups by "corpus" go by the parts of Corpus.concat, and there is only one. To '
                "go by the column of that name, copy it to another name with `edit`."
            )
        names = list(dict.fromkeys(part.name for part in view.parts))
        ids = [names.index(part.name) for part in view.parts]
        return np.repeat(np.array(ids, np.int32), np.diff(view.starts)), names
    if by in ("speaker", "language"):
        return view.ids(by), _Names(view.names(by))
    if by not in view.columns:
        raise OptionError(
            f'Groups go by "corpus" or by a column, and there is no column {by!r}. '
            f"The corpus has {some_of(view.columns, 20)}."
        )

    def numbered() -> Values:
        if pa.types.is_nested((column := view.column(by)).type):
            raise OptionError(f"Groups need one value for each record, but {by!r} holds lists.")
        labels = column.cast(pa.large_string()).fill_null("")
        names = labels.unique()
        return {"of": pc.index_in(labels, names).to_numpy(), "names": pa.chunked_array([names])}

    found = view.cached("groups", [by], numbered)
    return np.asarray(found["of"]), _Names(found["names"])


def _as_stored(name: str, corpus: Corpus, by: str) -> str:
    """The name of a group as the corpus has it: "en" for "EN", "true" for True, "5" for 5.0."""
    if by == "language":
        return as_stored(name, corpus.languages)
    if by in ("corpus", "speaker"):
        return name
    try:
        return str(pa.scalar(name).cast(corpus.column(by).type).cast(pa.string()).as_py())
    except pa.ArrowInvalid:
        return name  # `resolve` lists the names that there are.
