"""A loader's state: a step, and what each stage of the stream before it was made from."""

from collections.abc import Mapping
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.fingerprint import differences, fingerprint_parts, first_parts
from jaxtts_data.batches.planner import Plan
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.spec.contract import columns_read

_FORMAT = "jaxtts_data loader"
_VERSION = 2


def make_state(batches: Batches, step: int, reach: int | None = None) -> dict[str, Any]:
    """The state after `step` batches were consumed, as JSON values. Every host's is the same.

    It leaves out the stages that have not begun, so those can still change.

    Args:
        reach: The step after the furthest that was consumed, if that is not `step`.
    """
    stages = [
        {"at": at, "corpus_versions": _versions(plan), "parts": fingerprint_parts(plan)}
        for at, plan in _begun(batches, reach or step)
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
    if stream_of(batches).plan.schedule.epochs and (state.get("epoch") or state.get("merged")):
        raise InputError("This state is a torch loader's, in an epoch that only it can resume.")
    is_same_run(batches, state, step, allow_changes)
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
        and isinstance(stage.get("parts"), Mapping)
        for stage in stages
    )
    if not isinstance(step, int) or step < 0 or not is_whole or not stages:
        raise InputError("The loader's state is damaged: it has no step, or no fingerprint.")
    return step


def is_same_run(batches: Batches, state: Mapping[str, Any], reach: int, allow: bool) -> bool:
    """Whether the steps before `reach` are the saved run's. If not, it raises or logs."""
    saved, begun = _saved_stages(state), _begun(batches, reach)
    steps = [[stage["at"] for stage in saved], [at for at, _ in begun]]
    changes = advice = ""
    if steps[0] != steps[1]:
        changes = f"the steps at which its stages began ({steps[0]} to {steps[1]})"
        advice = f"Keep the stages that have run, and begin a new one at step {reach} or later."
    for stage, (at, plan) in zip(saved, begun, strict=False):
        if not changes and (changes := _changes(stage["parts"], plan, state["version"])):
            advice = _advice(stage, plan, changes, reach)
            changes += f", in the stage from step {at}" * (len(stream_of(batches).stages) > 1)
    if changes and not allow:
        raise OptionError(
            f"The loader's state is of another stream. What changed: {changes}. {advice}"
        )
    if changes:
        log.warning("Resuming another stream at step %d. What changed: %s.", state["step"], changes)
    return not changes


def _begun(batches: Batches, reach: int) -> list[tuple[int, Plan]]:
    return [(at, plan) for at, plan in stream_of(batches).stages if at < max(1, reach)]


def _saved_stages(state: Mapping[str, Any]) -> Any:
    if state["version"] == 1:
        return [{"at": 0, "parts": state.get("parts")}]
    return state.get("stages")


def _versions(plan: Plan) -> list[int]:
    folders = (part.folder for part in view_of(plan.corpus).parts)
    return [version for _, version in {(f.location, f.manifest.version): None for f in folders}]


def _changes(saved: Mapping[str, str], plan: Plan, version: int) -> str:
    if version == 1:
        return differences(saved, first_parts(plan))
    if (read := columns_read(plan.recipe)) is not None:
        # The recipe may have said only since then which columns it reads.
        saved = {
            name: value
            for name, value in saved.items()
            if not name.startswith("column ") or name.removeprefix("column ") in read
        }
    return differences(saved, fingerprint_parts(plan))


def _advice(stage: Mapping[str, Any], plan: Plan, changes: str, step: int) -> str:
    """The two ways on: as the run was, or with a new stage."""
    then = stage.get("corpus_versions")
    undo = "undo that"
    if then is None and "corpus" in changes:
        undo = "open the corpus as it was, with Corpus(path, version=N): see `jaxtts-data history`"
    elif then and list(then) != _versions(plan):
        opened = " and ".join(f"Corpus(path, version={number})" for number in then)
        undo = f"open the corpus as it was, with {opened}, and undo any other change"
    advice = (
        f"To resume exactly, {undo}. To go on with the change, call those batches `first`, and "
        f"resume first.then(later, at={step}): docs/guides/changing.md shows how."
    )
    if "column " in changes and columns_read(plan.recipe) is None:
        advice += (
            " If your recipe or transform does not read that column, list those that it does in "
            "its attribute columns_read."
        )
    return advice
