"""`jaxtts-data compute`."""


def compute() -> None:
    """Placeholder."""
