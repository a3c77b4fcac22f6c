"""What a step does with the arguments before its batch: some are static, and some come back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from jaxtts_data.base.errors import OptionError


class _FlattenedError(Exception):
    pass


class _Probe:
    """JAX hashes static arguments and flattens the others. This one fails at both, in two ways."""

    __hash__ = None  # type: ignore[assignment]

    def flatten(self) -> NoReturn:
        raise _FlattenedError


jax.tree_util.register_pytree_node(_Probe, _Probe.flatten, lambda *_: _Probe())


def static_places(jitted: Any, arguments: Sequence[Any]) -> list[int]:
    """Which arguments are static. JAX has no public way to ask, and nothing is traced here."""
    inner = getattr(jitted, "jitted_fn", jitted)  # NNX flattens all before JAX sees them.
    places = []
    for place, argument in enumerate(arguments):
        try:
            hash(argument)
            inner.lower(*arguments[:place], _Probe(), *arguments[place + 1 :], {})
        except (_FlattenedError, TypeError):
            continue
        except ValueError:
            places.append(place)
    return places


class _Leaf(NamedTuple):
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: Any
    sharding: Any

    def takes(self, result: "_Leaf") -> bool:
        """An array that the step never reads has no sharding."""
        unread = self.sharding is None or result.sharding is None
        return self.dtype == result.dtype and (
            unread or self.sharding.is_equivalent_to(result.sharding, len(self.shape))
        )

    def in_words(self) -> str:
        return f"{self.dtype} with {getattr(self.sharding, 'spec', self.sharding)}"


def check_state_comes_back(executable: Any, widest: Any) -> None:
    """Raises if one of these executables would refuse the state that `executable` returns.

    A state is an argument that some part of the result matches in its keys and shapes.
    """
    results = _leaves(inside(executable).out_info, inside(executable).output_shardings)
    for taker in map(inside, (executable, widest)):
        arguments = zip(taker.args_info[0][:-1], taker.input_shardings[0], strict=False)
        if change := _first_change([_leaves(*each) for each in arguments], results):
            old, new = change
            name = jax.tree_util.keystr(old.path) or f"an argument of shape {old.shape}"
            raise OptionError(
                f"The step takes {name} as {old.in_words()}, but returns it as {new.in_words()}, "
                "so its second call would fail. Pass the state as the step returns it, or make the "
                "step return it as it came, with jit's out_shardings or with astype."
            )


def _first_change(arguments: list[list[_Leaf]], results: list[_Leaf]) -> tuple[_Leaf, _Leaf] | None:
    """Each part of the result follows one argument at most: an optimizer has the weights' keys."""
    unmatched = []
    for state in sorted(filter(None, arguments), key=len, reverse=True):
        same = (part for part in _parts_like(state, results) if all(map(_Leaf.takes, state, part)))
        if taken := {leaf.path for leaf in next(same, [])}:
            results = [leaf for leaf in results if leaf.path not in taken]
        else:
            unmatched.append(state)
    pairs = (zip(s, part, strict=True) for s in unmatched for part in _parts_like(s, results))
    return next(((old, new) for each in pairs for old, new in each if not old.takes(new)), None)


def inside(executable: Any) -> Any:
    """JAX's own executable, which NNX wraps."""
    return getattr(executable, "compiled", executable)


def _leaves(info: Any, shardings: Any) -> list[_Leaf]:
    by_path = dict(jax.tree.leaves_with_path(shardings))
    leaves = jax.tree.leaves_with_path(info)
    return [_Leaf(path, leaf.shape, leaf.dtype, by_path.get(path)) for path, leaf in leaves]


def _parts_like(state: list[_Leaf], results: list[_Leaf]) -> Iterator[list[_Leaf]]:
    for start in range(len(results) - len(state) + 1):
        part = results[start : start + len(state)]
        above = part[0].path[: len(part[0].path) - len(state[0].path)]
        pairs = zip(state, part, strict=True)
        if all(
            (*above, *old.path) == new.path and old.shape == new.shape for old, new in pairs
        ) and (state[0].path or _may_follow(state[0], part[0])):
            yield part


def _may_follow(old: _Leaf, new: _Leaf) -> bool:
    """A bare array has no keys to go by. A step's number is not followed by its loss."""
    floats = all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in (old, new))
    return old.dtype == new.dtype or (floats and bool(old.shape))
