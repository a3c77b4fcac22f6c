"""What an extractor says about its work. It knows nothing of workers, files or resuming."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.corpus import Corpus

Record = dict[str, Any]


class Failure(NamedTuple):
    """Stands in for the result of a record that an extractor can make nothing of.

    Attributes:
        reason: A short snake_case name to count it under, such as "no_speech".
        message: What is wrong, as a sentence.
    """

    reason: str
    message: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Extraction:
    """What an extractor reads and writes for one corpus, and how.

    Attributes:
        reads: The arrays, labels and fields that results depend on, such as "audio" and "text".
            If one of them changes, a record's results are stale. One without them is passed over.
        arrays: The names of the arrays that it writes.
        fields: The names of the fields, or labels such as "text", that it writes.
        extract: Takes the model and some records, and gives for each a dict with an entry for each
            array and field, or a `Failure`. A record has its `id` and `reads`, and its audio is
            float32. Its result must not depend on the other records.
        load: Takes a device such as "cpu" or "cuda", and gives the model. A worker calls it once.
        sample_rate: The rate at which `extract` gets audio. None leaves each record's own.
        frame_rate: Frames a second on the last axis of its arrays, if that is time.
        model: Names the model together with its revision or a hash of its files.
        only: True for each record to work on. By default, all of them.
        metadata: JSON values to add to `corpus.metadata`, such as a vocabulary.
        shared: Takes the model, and gives arrays to add to `corpus.shared`.
        batch_records: The most records that `extract` is given at once.
    """

    reads: Sequence[str]
    arrays: Sequence[str] = ()
    fields: Sequence[str] = ()
    extract: Callable[[Any, list[Record]], Sequence[Record | Failure]] | None = None
    load: Callable[[str], Any] | None = None
    sample_rate: int | None = None
    frame_rate: float | None = None
    model: str = ""
    only: Array | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    shared: Callable[[Any], Mapping[str, Array]] | None = None
    batch_records: int = 16


class Extractor(Protocol):
    """A frozen dataclass of options, like a recipe."""

    def extraction(self, corpus: Corpus) -> Extraction: ...
