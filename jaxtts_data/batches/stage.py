"""`Stage`: the steps of a stream that one plan gives, and how they follow on from the stage before.

All that a stage takes over is worked out from the earlier plans and the step of the change. For a
large corpus it is cached, as a plan is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.bucket_choice import part_of
from jaxtts_data.batches.hosts import HostRows
from jaxtts_data.batches.maker import BatchMaker
from jaxtts_data.batches.matching import Some, match, renumbered
from jaxtts_data.batches.packed_axes import packed_lengths
from jaxtts_data.batches.packed_maker import PackedMaker
from jaxtts_data.batches.planner import Options, Plan, make_plan
from jaxtts_data.batches.slots import Slots
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.plan import owed
from jaxtts_data.plan.randomness import at, derive, shuffled
from jaxtts_data.plan.schedule import PLAN_VERSION, Schedule
from jaxtts_data.plan.templates import SEGMENTS, PackedOrder, Templates, make_templates
from jaxtts_data.storage.cache import Values, cached_if_large, quick_hash

_KEYS_OF_IDS = {"speaker": {"speaker_id", "spkid"}, "language": {"language_id"}}


@dataclass(frozen=True, eq=False)
class Past:
    """What the records had behind them when a stage began.

    Attributes:
        earlier: The stage before.
        levels, turns: For each record of the corpus, its level (see `plan.owed`), and how often it
            had come.
        absent: The same for records of earlier stages that this one lacks, since they may come
            back. Their "stages" count back from `earlier`, and their "positions" are in those.
        counts: How many records were "added" and "dropped", and how many are "owed".
    """

    earlier: "Stage"
    levels: Array
    turns: Array
    absent: dict[str, Array]
    counts: dict[str, int]


@dataclass(frozen=True, eq=False)
class Stage:
    """Its methods take the stream's steps. `schedule` counts its own from `start`.

    Attributes:
        plan: The one that `options` give by themselves.
        epoch: In which run of a finite stream it is. Only the torch loader makes more than one.
        first_number: That of its first example, which seeds the example's draws.
    """

    options: Options
    plan: Plan
    maker: BatchMaker | PackedMaker
    schedule: Schedule
    leads: Sequence[Templates] = ()
    epoch: int = 0
    start: int = 0
    first_number: int = 0
    past: Past | None = None

    @staticmethod
    def of(options: Options) -> "Stage":
        plan = make_plan(options)
        # Arrow keeps what reading the index took, which for a large corpus is hundreds of MB.
        pa.default_memory_pool().release_unused()
        maker = (
            PackedMaker(plan, options.mask_damage)
            if plan.templates
            else BatchMaker(plan, options.mask_damage, options.compact)
        )
        return Stage(options, plan, maker, plan.schedule)

    @property
    def endless(self) -> bool:
        return self.options.epochs is None

    @property
    def stop(self) -> int:
        """Where it ends, unless another stage cuts it short."""
        return self.schedule.steps + (0 if self.endless else self.start)

    @property
    def place(self) -> str:
        """Where it begins, in words."""
        return place_name(self.epoch, self.start)

    def slots(self, step: int, host: HostRows, rows: Sequence[int] | None) -> Slots:
        plan, schedule, step = self.plan, self.schedule, step - self.start
        bucket, earlier_batches = schedule.locate(step)
        rows = host.rows(plan.rows(bucket)) if rows is None else list(rows)
        if self._packed:
            counts, records, numbers = self._packed.rows(earlier_batches, rows)
            places = np.arange(plan.buckets[0].widths[SEGMENTS]) < counts[:, None]
            rows = np.repeat(rows, counts).tolist()
        else:
            repeats, places = plan.spec.examples_per_record, None
            records = schedule.records(bucket, earlier_batches, (n // repeats for n in rows))
            first = schedule.rows_before(step) * repeats
            numbers = [first + row for row in rows]
        if not plan.train:
            keys = np.zeros(len(rows), np.uint64)
            return Slots(bucket, records, rows, [None] * len(rows), keys, places)
        numbers = [self.first_number + number for number in numbers]
        keys = at(self._draws_key, np.array([number % 2**64 for number in numbers], np.uint64))
        return Slots(bucket, records, rows, [*numbers], keys, places)

    def turns_before(self, step: int) -> Array:
        """How often each record of its corpus has come in this stage."""
        order = self._packed or self.schedule
        return order.turns_before(step - self.start, len(self.plan.corpus))

    def rerun(self, epoch: int) -> "Stage":
        """All of its plan again, as a later epoch: reshuffled, and with new draws."""
        whole = Stage(self.options, self.plan, self.maker, self.plan.schedule, epoch=epoch)
        if not epoch or not self.plan.train:
            return whole
        seed = derive(self.plan.seed, f"run {epoch}")
        schedule = Schedule(self.plan.schedule.decks, self.options.epochs, seed)
        first_number = epoch * whole.numbers_before(whole.stop)
        return replace(whole, schedule=schedule, first_number=first_number)

    def after(self, earlier: "Stage", step: int) -> "Stage":
        """Its plan as the stage that takes over from `earlier` at a step."""
        plan, epoch = self.plan, earlier.epoch
        _check_ids(earlier.plan, plan)
        # With the plan's own seed, unchanged records would come in batches that have been before.
        seed = derive(plan.seed, f"stage at {epoch}, {step}") if epoch or step else plan.seed
        values = cached_if_large(
            "stage",
            max(len(plan.corpus), len(earlier.plan.corpus)),
            lambda: [earlier.key, step, self._plan_key],
            lambda: _taken_over(earlier, step, plan, derive(seed, "owed")),
        )
        decks = [
            deck.with_lead(**part_of(values, f"deck {n}"))
            for n, deck in enumerate(plan.schedule.decks)
        ]
        leads = [Templates(**part_of(values, f"lead {n}")) for n in range(values["leads"])]
        absent = part_of(values, "absent")
        return replace(
            self,
            schedule=Schedule(decks, values["passes"], seed),
            leads=leads,
            epoch=epoch,
            start=step,
            first_number=earlier.first_number + earlier.numbers_before(step),
            past=Past(earlier, values["levels"], values["turns"], absent, values["counts"]),
        )

    @cached_property
    def _draws_key(self) -> int:
        return derive(self.plan.seed, "examples")

    @cached_property
    def _packed(self) -> PackedOrder | None:
        templates = self.plan.templates
        return PackedOrder(templates, self.schedule, self.leads) if templates else None

    def numbers_before(self, step: int) -> int:
        """How many examples' numbers it has used up."""
        if self._packed:
            return self._packed.numbers_before(step - self.start)
        return self.schedule.rows_before(step - self.start) * self.plan.spec.examples_per_record

    @cached_property
    def key(self) -> str:
        """A hash of all that decides which records it gives."""
        earlier = self.past and self.past.earlier.key
        return quick_hash(earlier, self.epoch, self.start, self.schedule.seed, self._plan_key)

    @cached_property
    def _plan_key(self) -> str:
        return quick_hash(*_inputs(self.plan))


def place_name(epoch: int, step: int) -> str:
    """Fingerprints hold these words, so they must not change."""
    return f"step {step}" + f" of epoch {epoch}" * (epoch > 0)


def _check_ids(earlier: Plan, later: Plan) -> None:
    """A model's embedding of a speaker or a language must not pass to another."""
    for label, keys in _KEYS_OF_IDS.items():
        if all(keys & plan.spec.fields.keys() for plan in (earlier, later)) and (
            moved := renumbered(view_of(earlier.corpus), view_of(later.corpus), label)
        ):
            raise OptionError(
                f"The {label} {moved[0]!r} has the id {moved[1]} before the change and {moved[2]} "
                "after it, so the model would take it for another. To keep the ids, make the later "
                "batches from Corpus.concat([...], ids_of=the_earlier_corpus)."
            )


def _inputs(plan: Plan) -> Iterator[Any]:
    yield from (PLAN_VERSION, plan.seed, plan.schedule.epochs, plan.bucket_of)
    yield [(bucket.rows, bucket.widths) for bucket in plan.buckets]
    for part in view_of(plan.corpus).parts:
        yield from (part.name, part.folder.key, part.positions)
    if plan.groups:
        yield from (plan.groups.of_record, plan.groups.record_mass)
    if plan.templates:
        yield from (plan.templates.members, plan.templates.strata, plan.templates.starts)
        yield from packed_lengths(plan.spec).values()
    else:
        yield from (np.asarray(axis.lengths) for axis in plan.spec.axes.values())


def _taken_over(earlier: Stage, step: int, plan: Plan, key: int) -> Values:
    """A stage's `Past`, and the leads with which it begins."""
    members, epochs = np.flatnonzero(plan.bucket_of >= 0), plan.schedule.epochs
    values, levels = _past(earlier, step, plan, members)
    group_of, passes = _groups(plan, members), None
    if epochs is None:
        due = owed.behind(levels, group_of)
    else:
        due = np.maximum(0, epochs - levels)
        due -= (passes := int(due.min()))
    values["passes"] = passes
    if plan.templates:
        return values | _packed_leads(plan, members, due, levels <= 0, key)

    def holds(bucket: int, records: Array) -> Array:
        fitting = np.ones(len(records), bool)
        for name, axis in plan.spec.axes.items():
            if axis.width is None:
                fitting &= np.take(axis.lengths, records) <= plan.buckets[bucket].widths[name]
        return fitting

    leads = owed.leads(plan.schedule.decks, holds, plan.groups, _spread(due, members, plan), key)
    for number, lead in enumerate(leads):
        values |= {f"deck {number}: {name}": array for name, array in lead.items()}
    return values | {"leads": 0}


def _known(earlier: Stage, step: int, epochs: int | None) -> tuple[dict[str, Array], int]:
    """All the records of the stages so far, as in `Past.absent`, and the level of a new one."""
    present, past = np.flatnonzero(earlier.plan.bucket_of >= 0), earlier.past
    levels = turns = earlier.turns_before(step)[present]
    absent = dict.fromkeys(("stages", "positions", "levels", "turns"), np.zeros(0, np.int16))
    if past:
        levels, turns = levels + past.levels[present], turns + past.turns[present]
        absent = past.absent | {"stages": past.absent["stages"] + 1}

    # A new record joins in the pass under way. So does one that comes back, unless it was in it.
    if earlier.endless or epochs is None:
        new_level, away = 0, np.clip(absent["levels"] - np.floor(levels.mean()), 0, 1)
        levels = owed.from_pass_under_way(levels, _groups(earlier.plan, present))
        levels = levels if epochs is None else np.maximum(levels, 0)
    else:
        new_level = int(levels.min())
        away = np.maximum(absent["levels"], new_level)

    known = {
        "stages": np.concatenate([np.zeros(len(present), np.int16), absent["stages"]]),
        "positions": np.concatenate([present, absent["positions"]], dtype=np.int32),
        "levels": np.concatenate([levels, away.astype(np.int32)], dtype=np.int32),
        "turns": np.concatenate([turns, absent["turns"]]),
    }
    return known, new_level


def _past(earlier: Stage, step: int, plan: Plan, members: Array) -> tuple[Values, Array]:
    """The values of `Past`, and the levels of `members`."""
    known, new_level = _known(earlier, step, plan.schedule.epochs)
    found = match([*_by_stage(earlier, known)], Some(view_of(plan.corpus), members))
    left = np.ones(len(known["levels"]), bool)
    left[found[found >= 0]] = False
    levels = np.where(found >= 0, known["levels"][found], new_level)
    present = int(np.count_nonzero(known["stages"] == 0))
    dropped = int(np.count_nonzero(left[:present]))
    values: Values = {
        "levels": _spread(levels, members, plan),
        "turns": _spread(np.where(found >= 0, known["turns"][found], 0), members, plan),
        "counts": {
            "added": len(members) - present + dropped,
            "dropped": dropped,
            "owed": int((levels <= min(new_level, (plan.schedule.epochs or 1) - 1)).sum()),
        },
    }
    return values | {f"absent: {name}": each[left] for name, each in known.items()}, levels


def _by_stage(stage: Stage, known: dict[str, Array]) -> Iterator[Some]:
    """Records whose "stages" count back from this one, in ascending order."""
    for back in range(known["stages"][-1] + 1):
        if len(positions := known["positions"][known["stages"] == back]):
            yield Some(view_of(stage.plan.corpus), positions)
        stage = stage.past.earlier if stage.past else stage


def _groups(plan: Plan, members: Array) -> Array:
    return plan.groups.of_record[members] if plan.groups else np.zeros(len(members), np.int32)


def _spread(values: Array, members: Array, plan: Plan) -> Array:
    """The members' values by their positions, in as few bytes as hold them."""
    spread = np.zeros(len(plan.corpus), np.min_scalar_type(-1 - int(values.max())))
    spread[members] = values
    return spread


def _packed_leads(plan: Plan, members: Array, due: Array, is_owed: Array, key: int) -> Values:
    """Each round gets templates of its own, within the plan's one shape."""
    if plan.groups:
        rounds = owed.weighted_rounds(is_owed, _groups(plan, members), plan.groups.record_mass, key)
    else:
        rounds = (np.flatnonzero(due >= turns) for turns in range(due.max(), 0, -1))
    lengths, values, rows = packed_lengths(plan.spec), Values(), [np.zeros(0, np.int32)]
    for number, some in enumerate(rounds):
        positions = members[some]
        theirs = {name: each[positions] for name, each in lengths.items()}
        made, _ = make_templates(positions, theirs, plan.buckets[0].widths, None)
        values |= {f"lead {number}: {f.name}": getattr(made, f.name) for f in fields(made)}
        rows.append(shuffled(at(key, number), np.arange(made.rows, dtype=np.int32)))
    lead = np.concatenate(rows)
    deck = {"lead": lead, "starts": np.array([0, len(lead)]), "points": np.zeros(0, np.int64)}
    return values | {f"deck 0: {name}": a for name, a in deck.items()} | {"leads": len(rows) - 1}
