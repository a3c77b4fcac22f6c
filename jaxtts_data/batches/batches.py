"""`Batches`: a batch as a pure function of its step."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import jax

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of, whole
from jaxtts_data.base.wording import log
from jaxtts_data.batches import sizes
from jaxtts_data.batches.consumption import Consumed, consumed
from jaxtts_data.batches.hosts import HostRows, Shardings
from jaxtts_data.batches.maker import Batch
from jaxtts_data.batches.planner import Options, make_plan, warn_of_exclusions
from jaxtts_data.batches.report import Report, make_report, with_stages
from jaxtts_data.batches.sizes import BucketEntry, Budget, Sizing
from jaxtts_data.batches.stage import Stage
from jaxtts_data.batches.stream import Stream
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.weights import Weights
from jaxtts_data.spec import Recipe
from jaxtts_data.spec.contract import check_recipe, expandable
from jaxtts_data.storage.disk import StrPath


class Batches:
    """All the batches of a training run, in a few fixed shapes. It is a Grain data source.

    `batches[step]` is the same in any process and in any order of access, and costs the same for
    any step. It is a dict of NumPy arrays: the recipe's, `record_id` (int32, the position in
    `corpus`, -1 for filler), `example_mask` (bool, False for filler) and `row_flags` (`RowFlag`).

    Args:
        batch_size: The rows of a batch, across all hosts. With a budget, the most rows.
        batch_seconds: A budget of seconds a batch, padding included. Buckets of short clips then
            have more rows than those of long ones.
        batch_tokens, batch_frames: The same, for a recipe whose rows are tokens or frames.
        pack: Lay several examples end to end in rows of this width, on the recipe's first axis.
            There is one shape then. The fields on an axis share `<key>_segment_ids` and
            `<key>_positions`, and every other array gets the shape `(rows, segments, ...)`.
        max_segments: The most examples in a packed row.
        max_shapes: The most buckets, and so the most compilations of a jitted step.
        buckets: Your own buckets, in place of those that pad least: widths on the first axis, dicts
            like `Batches.buckets`, or the path of a file from `save_buckets`.
        batch_multiple: Every bucket's rows are a multiple of this. Set it for the largest mesh
            that the run will ever use.
        align: Every width that a model attends over is a multiple of this, as kernels such as
            splash attention need: tokens, frames, a mel's frames and packed rows. `pack` is rounded
            up to it. Sizes that the recipe's options fix, such as a prompt's, stay as they are.
        weights: A `Weights`; a column such as "language", or "corpus", to draw its groups equally
            often; None to draw all records equally often; or "auto", which is the recipe's choice
            on an endless training stream and None otherwise.
        epochs: How often each record comes. None is endless.
        on_error: "mask" puts filler in the place of a damaged record, and logs it. A sound
            record whose prompt clip is damaged is kept, with `RowFlag.STAND_IN`.
        compact: Send audio as int16 where that loses nothing, and leave out what a device can
            derive. `recipe.expand(batch)`, called in the jitted step, gives the ordinary batch.
    """

    def __init__(
        self,
        corpus: Corpus,
        recipe: Recipe,
        *,
        batch_size: int | None = None,
        batch_seconds: float | None = None,
        batch_tokens: int | None = None,
        batch_frames: int | None = None,
        pack: int | None = None,
        max_segments: int | None = None,
        max_shapes: int = 8,
        buckets: StrPath | Iterable[BucketEntry] | None = None,
        batch_multiple: int = 1,
        align: int | None = None,
        weights: Weights | str | None = "auto",
        epochs: int | None = None,
        seed: int = 0,
        on_error: Literal["raise", "mask"] = "raise",
        compact: bool = False,
    ) -> None:
        if not isinstance(corpus, Corpus):
            raise OptionError(
                f"corpus must be a Corpus, not {corpus!r}. Open it with Corpus(path)."
            )
        check_recipe(recipe)
        if not isinstance(weights, Weights | str | None):
            raise OptionError(
                f"weights goes by group, so it cannot be a {type(weights).__name__}. Pass "
                'a column such as "language", or "corpus", or shares such as Weights("speaker", '
                'shares={"ann": 2, "bob": 1}). To draw some records more often, select them and '
                'weigh the parts of a Corpus.concat with Weights("corpus", shares=...).'
            )
        one_of("on_error", on_error, ("raise", "mask"))
        if one_of("compact", compact, (True, False)):
            expandable(recipe)
        if epochs is not None:
            epochs = whole("epochs", epochs)
            if weights not in ("auto", None):
                raise OptionError(
                    f"epochs={epochs} yields every record equally often, which contradicts "
                    f"weights={weights!r}. Drop one of them, and stop a weighted run by its step."
                )
        entries = None if buckets is None else sizes.entries(buckets)
        budget = Budget.of(seconds=batch_seconds, tokens=batch_tokens, frames=batch_frames)
        sizing = Sizing(
            batch_size, budget, batch_multiple, max_shapes, entries, pack, max_segments, align
        )
        seed = whole("seed", seed, -math.inf)
        options = Options(
            corpus, recipe, sizing, weights, epochs, seed, on_error == "mask", compact
        )
        self._stream = Stream([stage := Stage.of(options)], HostRows())
        warn_of_exclusions(stage.plan)

    def __len__(self) -> int:
        """The number of steps: `sys.maxsize` for an endless stream."""
        return len(self._stream)

    def __getitem__(self, step: int) -> Batch:
        return self._stream.batch(step)

    def __iter__(self) -> Iterator[Batch]:
        """The batches in order, without prefetching. `loader` is faster."""
        return (self[step] for step in range(len(self)))

    def record_ids(self, step: int) -> Array:
        """The `record_id` that the plan gives a step, without reading anything."""
        return self._stream.step(step).record_ids

    def records(self, step: int) -> list[dict[str, Any] | None]:
        """The record behind each of a step's `record_ids`, with its text and audio, in any stage.

        Filler gets None.
        """
        return self._stream.stage_at(step).plan.corpus.records(self.record_ids(step))

    def consumed(self, step: int, by: str | None = "language") -> Consumed:
        """What all hosts have had before a step, by the plan. It costs the same at any step.

        For each group it gives "rows"; their total on each of the recipe's axes, such as "tokens";
        "hours"; and "passes", which is how often its records have come on average.

        Args:
            by: A column, "corpus" for the parts of `Corpus.concat`, or None for one group, "all".
        """
        if whole("step", step, 0) > len(self):
            raise OptionError(f"step={step} is past the last of {len(self):,} steps.")
        return consumed([(self._stream, int(step), 1)], by)

    def then(self, later: "Batches", *, at: int, epoch: int = 0) -> "Batches":
        """These batches before step `at`, and from there on `later`'s records, recipe and sizes.

        Records are matched by id. Those that are new, or that the pass under way had not reached,
        come before any repeat: with weights, in each group. `later`'s `epochs` count the passes
        that were made before `at`, or after an endless stream the one under way. A loader's state
        from step `at` or earlier resumes on the result.

        Args:
            epoch: For the torch loader, which runs a finite stream once an epoch: the one that
                `at` is in. Its state has both numbers.
        """
        if not isinstance(later, Batches):
            raise OptionError(f"then takes Batches(corpus, recipe, ...), not {later!r}.")
        stream, theirs = self._stream, stream_of(later)
        if theirs.host not in (HostRows(), stream.host):
            raise OptionError("Call then on the whole Batches, and shard the result.")
        at, epoch = whole("at", at, 0), whole("epoch", epoch, 0)
        # If `later` has stages too, they keep their steps.
        begun = theirs.begun(epoch, at + 1)
        stream = stream.then(begun[-1], at, epoch)
        for stage in theirs.stages[len(begun) :]:
            stream = stream.then(stage, stage.start, stage.epoch)
        if (last := stream.stages[-1]).stop == last.start and not last.epoch:
            log.warning(
                "No step follows at=%d, since epochs=%d counts the passes before it too. Raise "
                "epochs to go on, unless the torch loader is to run these batches again.",
                *(last.start, last.options.epochs),
            )
        return self._with(stream)

    @property
    def shapes(self) -> list[dict[str, jax.ShapeDtypeStruct]]:
        """Every shape that a batch can have, one for each of `buckets`."""
        return [shape for _, shape in self._stream.shapes()]

    @property
    def buckets(self) -> list[dict[str, int]]:
        """Each bucket's global rows and widths. Pass them on to give evaluation the same shapes.

        A later stage adds those that no earlier one has.
        """
        return [sizes for sizes, _ in self._stream.shapes()]

    def save_buckets(self, path: StrPath) -> None:
        """Writes `buckets` as JSON, to edit and to pass back as `buckets=path`."""
        sizes.save(path, self.buckets)

    def report(self, compare_shapes: Iterable[int] = ()) -> Report:
        """The buckets, padding and exclusions of the whole stream, or of its last stage.

        Args:
            compare_shapes: Values of `max_shapes` whose padding the report should give too. For
                a packed stream they show what the same records would pad without packing.
        """
        last = self._stream.stages[-1]
        options, sizing = last.options, last.options.sizing
        rows = sizing.batch_size if sizing.budget else last.plan.sizes()[-1]["rows"]
        curve = {}
        for shapes in compare_shapes:
            other = Sizing(rows, sizing.budget, sizing.batch_multiple, shapes, align=sizing.align)
            plan = make_plan(dataclasses.replace(options, sizing=other), last.plan.spec)
            curve[len(plan.buckets)] = make_report(plan, {}).padding
        return with_stages(make_report(last.plan, curve), self._stream)

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the stream. Paths, shards and workers do not."""
        return self._stream.fingerprint

    def shard(self, index: int, count: int) -> "Batches":
        """One host's rows of every step. The `count` shards, joined in order, are the batch."""
        if whole("index", index, 0) >= whole("count", count):
            raise OptionError(f"index={index} must be less than count={count}.")
        return self._with(self._stream.for_host(HostRows(count, (index,))))

    def shard_like(self, sharding: Shardings) -> "Batches":
        """The rows that this process's devices hold when `sharding` splits the batch axis."""
        return self._with(self._stream.for_host(HostRows.like(sharding)))

    def __repr__(self) -> str:
        # Grain compares this text when it restores a state, so it is made from content alone.
        stages = self._stream.stages
        return f"Batches({type(stages[0].plan.recipe).__name__}, {self._stream.source_name})"

    def _with(self, stream: Stream) -> "Batches":
        twin = copy.copy(self)
        twin._stream = stream  # noqa: SLF001
        return twin


def with_rows(batches: Batches, host: HostRows) -> Batches:
    """The same steps, with other rows of each. It is no part of the public interface."""
    return batches._with(Stream(stream_of(batches).stages, host))  # noqa: SLF001


def stream_of(batches: Batches) -> Stream:
    """What lies behind batches, for our own packages. It is no part of the public interface."""
    return batches._stream  # noqa: SLF001
