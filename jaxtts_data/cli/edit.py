"""`jaxtts-data edit`."""


def edit() -> None:
    """Placeholder."""
