"""A loader's state: a step, and what the stream was made from."""

from collections.abc import Mapping
from typing import Any

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.batches.batches import Batches, stream_of

_FORMAT = "jaxtts_data loader"
_VERSION = 1


def make_state(batches: Batches, step: int) -> dict[str, Any]:
    """The state after `step` batches were consumed, as JSON values. Every host's is the same."""
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "step": step,
        "fingerprint": batches.fingerprint,
        "parts": dict(stream_of(batches).fingerprint_parts),
    }


def resume_step(batches: Batches, state: Any, *, allow_changes: bool = False) -> int:
    """The `start_step` at which `batches` goes on from a loader's saved `state`.

    The numbers of hosts and workers may have changed. Anything else that did is an error that
    names it, since the run would not see what it would have seen.

    Args:
        allow_changes: Log such changes instead, and go on with the new stream at the same step.
    """
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise InputError("This is not the state of a jaxtts_data loader.")
    if state.get("version") != _VERSION:
        raise InputError(
            f"The loader's state has format {state.get('version')!r}, but this release of "
            f"jaxtts_data reads format {_VERSION}. Upgrade jaxtts_data."
        )
    step, parts = state.get("step"), state.get("parts")
    if not isinstance(step, int) or step < 0 or not isinstance(parts, Mapping):
        raise InputError("The loader's state is damaged: it has no step, or no fingerprint.")
    if stream_of(batches).plan.schedule.epochs and (state.get("epoch") or state.get("merged")):
        raise InputError("This state is a torch loader's, in an epoch that only it can resume.")
    if changes := differences(parts, stream_of(batches).fingerprint_parts):
        if not allow_changes:
            raise OptionError(
                f"The loader's state is of another stream. What changed: {changes}. Undo that to "
                "resume exactly, or go on with the new stream through "
                "resume_step(batches, state, allow_changes=True)."
            )
        log.warning("Resuming another stream at step %d. What changed: %s.", step, changes)
    return step


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """The parts in which two fingerprints differ, in words."""
    return ", ".join(
        f"{name} ({old.get(name)} to {new.get(name)})"
        if name in ("seed", "epochs", "plan version", "step")
        else name
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    )
