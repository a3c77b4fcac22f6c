"""`jaxtts-data export`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def export(
    corpus: Annotated[Path, typer.Argument(help="The corpus's folder or URL.")],
    dst: Annotated[Path, typer.Argument(help="A new or empty folder, or its URL.")],
    audio_format: Annotated[str, typer.Option(help="wav or flac.", metavar="NAME")] = "wav",
) -> None:
    """Write a corpus back out as audio files and a manifest."""
    from jaxtts_data import converters

    chosen: Any = audio_format  # The function checks it.
    print(converters.export(corpus, dst, audio_format=chosen, progress=True))
