"""`write`: a corpus from any iterable of utterances."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxtts_data.base.audio import Array
from jaxtts_data.converters.pipeline.run import Utterances, run_conversion
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary
from jaxtts_data.converters.utterance import Extras, Item
from jaxtts_data.corpus.record import Codec
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.urls import locate


def write(
    utterances: Iterable[Item],
    dst: StrPath,
    *,
    sample_rate: int | None = None,
    loudness: float | None = None,
    codec: Codec = "pcm16",
    language: str | None = None,
    piece_seconds: float | None = None,
    metadata: Mapping[str, Any] | None = None,
    shared: Mapping[str, Array] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
) -> Summary:
    """Writes a corpus, in the order of `utterances`, which are read once and not held in memory.

    The corpus is the same, byte for byte, with any number of workers. After an interruption, the
    same call keeps the shards that were finished.

    Args:
        utterances: `Utterance`s, and a `Rejection` for each row that should be listed as lost.
        dst: A new or empty folder, or a corpus to overwrite or append to. It may be a URL.
        sample_rate: Resample to this rate. By default each clip keeps its own.
        loudness: Give each record one gain that brings it to this many LUFS, or as near as keeps
            its peak at -1 dBFS. Silence stays as it is.
        codec: "pcm16", "flac" (the same samples; smaller, and slower to read) or "float32".
        language: For utterances that name none.
        piece_seconds: Cut audio that has no text and no arrays into equal pieces of at most this.
        metadata: JSON values for `corpus.metadata`.
        shared: Arrays for `corpus.shared`.
        workers: How many processes decode. By default one a core, plus one; 0 uses this process.
        scheduler: The address of a Dask scheduler, whose workers then decode instead.
        strict: Fail at the first rejection.
        overwrite: Replace a corpus at `dst`, once the new one is complete.
        append: Add to a corpus at `dst`.
        progress: Show a progress bar on standard error.

    Raises:
        OptionError: if an option is wrong.
        InputError: if nothing is usable, or at a rejection with `strict`.
        CorpusError: if `dst` is taken, or writing fails.
    """
    settings = Settings(sample_rate, codec, piece_seconds, language, loudness=loudness)
    run = Run(workers, strict, overwrite, append, progress, scheduler)
    extras = Extras(dict(metadata or {}), dict(shared or {}))
    extras.check()
    return run_conversion(Utterances(utterances, extras, "write"), locate(dst), settings, run)
