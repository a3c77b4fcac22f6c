"""What a step does with its arguments: some are static, some go unread, and some come back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import jax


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


class _Form(NamedTuple):
    """What an executable is particular about, in one array. Only JAX's arrays have a sharding."""

    shape: Any
    dtype: Any
    sharding: Any

    @staticmethod
    def of(leaf: Any) -> "_Form":
        return _Form(*(getattr(leaf, name, None) for name in _Form._fields))

    def is_like(self, other: "_Form") -> bool:
        if self[:2] != other[:2] or self.sharding is None or other.sharding is None:
            return self == other
        return bool(self.sharding.is_equivalent_to(other.sharding, len(self.shape)))


class Forms(NamedTuple):
    """All about some arguments but their values."""

    tree: Any
    by_path: dict[str, _Form]

    @staticmethod
    def of(arguments: Sequence[Any]) -> "Forms":
        leaves, tree = jax.tree.flatten_with_path(arguments)
        return Forms(tree, {jax.tree_util.keystr(path): _Form.of(leaf) for path, leaf in leaves})

    def came_back(self, first: "Forms", executables: Iterable[Any]) -> str | None:
        """Names an array that is no longer as at first, but like a result of the step."""
        results = {_Form.of(r) for e in executables for r in jax.tree.leaves(_inside(e).out_info)}
        for path, form in self.by_path.items():
            is_new = self.tree != first.tree or not form.is_like(first.by_path[path])
            if is_new and any(map(form.is_like, results)):
                spec = getattr(form.sharding, "spec", form.sharding)
                return f"arguments{path} as {form.dtype}{list(form.shape)} with {spec}"
        return None


def unread_bytes(executable: Any, arguments: Sequence[Any]) -> Iterator[int]:
    """A device's bytes of each array that the step does not read. The compiler drops these."""
    # NNX lays its arguments out anew, so they are found by their shapes and not by their paths.
    given = (_Form.of(leaf) for leaf in jax.tree.leaves(arguments) if hasattr(leaf, "sharding"))
    shardings = {(form.shape, form.dtype): form.sharding for form in given}
    read = dict(jax.tree.leaves_with_path(_inside(executable).input_shardings))
    for path, leaf in jax.tree.leaves_with_path(_inside(executable).args_info):
        if path not in read and (form := (leaf.shape, leaf.dtype)) in shardings:
            sizes = shardings[form].shard_shape(leaf.shape) if shardings[form] else leaf.shape
            yield math.prod(sizes) * leaf.dtype.itemsize


def reads_its_batch(executable: Any) -> bool:
    return bool(jax.tree.leaves(_inside(executable).input_shardings[0][-1]))


def _inside(executable: Any) -> Any:
    """JAX's own executable, which NNX wraps."""
    return getattr(executable, "compiled", executable)
