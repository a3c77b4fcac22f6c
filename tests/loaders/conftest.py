import jax
import pytest


@pytest.fixture
def quick_compiling():
    """A tiny model takes far longer to optimise than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
