"""What happened to a row while it was made."""

import enum


class RowFlag(enum.IntFlag):
    """The bits of a batch's `row_flags`."""

    FILLER = 1
    """The row only fills the shape: `example_mask` is False and `record_id` is -1."""
    UNREADABLE = 2
    """The planned record is damaged, and `on_error="mask"` put filler in its place."""
    SHORTENED = 4
    """A randomly chosen part, such as a prompt, did not fit its bucket, and was shortened."""
    TRUNCATED = 8
    """A record is longer than the recipe's limit, and was cut."""
    STAND_IN = 16
    """A prompt or partner clip is damaged, and `on_error="mask"` used another in its place."""
