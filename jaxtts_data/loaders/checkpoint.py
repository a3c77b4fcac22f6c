"""A loader's state: a step, and what each stage of the stream before it was made from."""

from collections.abc import Mapping
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.fingerprint import differences, fingerprint_parts, first_parts
from jaxtts_data.batches.planner import Plan
from jaxtts_data.batches.stage import place_name
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.corpus.provenance import Computed, computed
from jaxtts_data.spec.contract import columns_read, innermost

_FORMAT = "jaxtts_data loader"
_VERSION = 2

Reach = tuple[int, int]
"""The epoch as a `Stage` counts it, and in it the step after the furthest that was consumed."""


def make_state(batches: Batches, step: int, reach: Reach | None = None) -> dict[str, Any]:
    """The state after `step` batches were consumed, as JSON values. Every host's is the same.

    It leaves out the stages that have not begun, so those can still change.
    """
    stages = [
        {
            "at": stage.start,
            "epoch": stage.epoch,
            "corpus_versions": _versions(stage.plan),
            "parts": fingerprint_parts(stage.plan),
        }
        for stage in stream_of(batches).begun(*reach or (0, step))
    ]
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "step": step,
        "fingerprint": batches.fingerprint,
        "stages": stages,
    }


def resume_step(batches: Batches, state: Any, *, allow_changes: bool = False) -> int:
    """The `start_step` at which `batches` goes on from a loader's saved `state`.

    Hosts, workers, columns that the recipe does not read and stages that had not begun may have
    changed. Anything else that did is an error that names it, since the run would not see what it
    would have seen.

    Args:
        allow_changes: Log such changes instead, and go on with the new stream at the same step.
            Records then repeat or are missed, which `Batches.then` avoids.
    """
    step = saved_step(state)
    if state.get("merged") or (state.get("epoch") and not stream_of(batches).endless):
        raise InputError("This state is a torch loader's, in an epoch that only it can resume.")
    is_same_run(batches, state, (0, step), allow_changes)
    return step


def saved_step(state: Any) -> int:
    """The step of a state, which is checked to be one that this release can read."""
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise InputError("This is not the state of a jaxtts_data loader.")
    if state.get("version") not in range(1, _VERSION + 1):
        raise InputError(
            f"The loader's state has format {state.get('version')!r}, but this release of "
            f"jaxtts_data reads formats up to {_VERSION}. Upgrade jaxtts_data."
        )
    step, stages = state.get("step"), _saved_stages(state)
    is_whole = isinstance(stages, list | tuple) and all(
        isinstance(stage, Mapping)
        and isinstance(stage.get("at"), int)
        and isinstance(stage.get("epoch"), int)
        and isinstance(stage.get("parts"), Mapping)
        for stage in stages
    )
    if not isinstance(step, int) or step < 0 or not is_whole or not stages:
        raise InputError("The loader's state is damaged: it has no step, or no fingerprint.")
    return step


def is_same_run(batches: Batches, state: Mapping[str, Any], reach: Reach, allow: bool) -> bool:
    """Whether the steps before `reach` are the saved run's. If not, it raises or logs."""
    saved, begun = _saved_stages(state), stream_of(batches).begun(*reach)
    old = ", ".join(place_name(stage["epoch"], stage["at"]) for stage in saved)
    new = ", ".join(stage.place for stage in begun)
    changes = advice = ""
    if old != new:
        changes = f"where its stages began (it was {old}, and is {new})"
        calls = (f".then(..., {_arguments(stage['epoch'], stage['at'])})" for stage in saved[1:])
        advice = (
            f"The saved run was `first{''.join(calls)}`. Keep that, and begin a new stage no "
            f"earlier than {_arguments(*reach)}."
        )
    for stored, stage in zip(saved, begun, strict=False):
        if not changes and (changes := _changes(stored["parts"], stage.plan, state["version"])):
            advice = _advice(stored, stage.plan, changes, reach)
            changes += f", in the stage from {stage.place}" * (len(stream_of(batches).stages) > 1)
    if changes and not allow:
        raise OptionError(
            f"The loader's state is of another stream. What changed: {changes}. {advice}"
        )
    if changes:
        log.warning("Resuming another stream at step %d. What changed: %s.", state["step"], changes)
    return not changes


def refuse_outdated(batches: Batches, reach: Reach) -> None:
    """Only a run that has trained on values by since corrected code may go on reading them."""
    stream = stream_of(batches)
    begun = stream.begun(*reach) if any(reach) else []
    for stage in stream.stages[len(begun) :]:
        for name, output in _outdated(stage.plan).items():
            if not any(name in _outdated(earlier.plan) for earlier in begun):
                raise InputError(
                    f"Training cannot begin at {stage.place}: {name!r} was made by code that has "
                    "since been corrected, and may be wrong. To resume a run, restore its state "
                    "first. To evaluate, give the recipe train=False. Otherwise renew it with: "
                    f"{output.command}"
                )


def _outdated(plan: Plan) -> dict[str, Computed]:
    """Those that it trains on."""
    columns = columns_read(plan.recipe) or columns_read(innermost(plan.recipe)) or ()
    read = (*plan.spec.arrays, *columns) if plan.train else ()
    return {
        name: output
        for name, output in computed(view_of(plan.corpus)).items()
        if name in read and output.outdated[plan.bucket_of >= 0].any()
    }


def _saved_stages(state: Mapping[str, Any]) -> Any:
    if state["version"] == 1:
        return [{"at": 0, "epoch": 0, "parts": state.get("parts")}]
    return state.get("stages")


def _versions(plan: Plan) -> list[int]:
    version = plan.corpus.version
    return list(version) if isinstance(version, tuple) else [version]


def _changes(saved: Mapping[str, str], plan: Plan, version: int) -> str:
    if version == 1:
        return differences(saved, first_parts(plan), plan.spec.depends_on)
    if (read := columns_read(plan.recipe)) is not None:
        # The recipe may have said only since then which columns it reads.
        saved = {
            name: value
            for name, value in saved.items()
            if not name.startswith("column ") or name.removeprefix("column ") in read
        }
    return differences(saved, fingerprint_parts(plan))


def _advice(stage: Mapping[str, Any], plan: Plan, changes: str, reach: Reach) -> str:
    """The two ways on: as the run was, or with a new stage."""
    then = stage.get("corpus_versions")
    undo = "undo that"
    if then is None and "corpus" in changes:
        undo = "open the corpus as it was, with Corpus(path, version=N): see `jaxtts-data history`"
    elif then and list(then) != _versions(plan):
        opened = " and ".join(f"Corpus(path, version={number})" for number in then)
        undo = f"open the corpus as it was, with {opened}, and undo any other change"
        if "corpus" not in changes:
            undo = f"undo that (if it comes from the corpus, which has changed too, use {opened})"
    advice = (
        f"To resume exactly, {undo}. To go on with the change, make the batches as they were, "
        "`first`, and as you want them, `later`, and resume "
        f"first.then(later, {_arguments(*reach)}): docs/guides/changing.md shows how."
    )
    if "column " in changes and columns_read(plan.recipe) is None:
        advice += (
            " If your recipe or transform does not read that column, list those that it does in "
            "its attribute columns_read."
        )
    return advice


def _arguments(epoch: int, step: int) -> str:
    return f"at={step}" + f", epoch={epoch}" * (epoch > 0)
