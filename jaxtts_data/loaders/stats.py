"""How long a training loop has waited for its data."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class LoaderStats:
    """A loop's time since its first batch. Subtract an earlier one for the steps between them.

    Attributes:
        steps: The batches that it has taken after the first.
        seconds: From the first batch to the latest.
        waited_seconds: How much of that it spent in `next`.
        startup_seconds: How long it waited for the first batch, which the others leave out.
    """

    steps: int = 0
    seconds: float = 0.0
    waited_seconds: float = 0.0
    startup_seconds: float = 0.0

    @property
    def waiting(self) -> float:
        """The share of the time that the loop waited for data, from 0 to 1."""
        return self.waited_seconds / self.seconds if self.seconds else 0.0

    def __add__(self, other: "LoaderStats") -> "LoaderStats":
        return LoaderStats(*(value + getattr(other, name) for name, value in vars(self).items()))

    def __sub__(self, earlier: "LoaderStats") -> "LoaderStats":
        return LoaderStats(*(value - getattr(earlier, name) for name, value in vars(self).items()))

    def __repr__(self) -> str:
        return (
            f"Waited for data {self.waiting:.1%} of the time: {self.waited_seconds:,.2f} of "
            f"{self.seconds:,.2f} s, over {self.steps:,} steps"
        )
