"""`convert`: a corpus from files in a format that a reader knows, or from another corpus."""

import sys
from dataclasses import replace
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.locating import locate
from jaxtts_data.files.remote_path import source_path
from jaxtts_data.store.record import Codec

from .detection import choose
from .from_corpus import codec_of, convert_corpus, source_corpus
from .intake.unread import Coverage
from .pipeline.run import Run, run_conversion
from .pipeline.settings import Settings
from .summary import Summary


def convert(
    src: StrPath | Corpus,
    dst: StrPath,
    *,
    format: str | None = None,
    sample_rate: int | None = None,
    codec: Codec | None = None,
    language: str | None = None,
    speaker: str | None = None,
    split: str | None = None,
    piece_seconds: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Converts a corpus, as `jaxtts-data convert` does. `write` describes the other arguments.

    Args:
        src: The corpus's folder or its manifest, as a path or a URL. It may also be a converted
            corpus, a `Corpus` or a view, to be stored again at another rate or with another codec.
        format: A reader's name. By default it is found from the content.
        codec: By default "pcm16", or "float32" for a corpus that has it, and for its export.
        language, speaker, split: For rows that name none.
        options: `audio_root`, `encoding`, `separator`, `quoting`, and the format's own options.
            `jaxtts-data formats` lists them.
    """
    settings = Settings(sample_rate, codec or "pcm16", piece_seconds, language, speaker, split)
    run = Run(workers, strict, overwrite, append, progress, scheduler)
    folder = locate(dst)
    if (corpus := source_corpus(src, format, options)) is not None:
        return convert_corpus(
            corpus, folder, replace(settings, codec=codec or codec_of(corpus)), run
        )
    assert not isinstance(src, Corpus)
    if source_path(src).resolve().is_relative_to(source_path(folder).resolve()):
        raise OptionError(
            f"The source {locate(src)} is, or is inside, the destination. Pass another DST."
        )
    choice = choose(src, format, options)
    settings = replace(settings, codec=codec or choice.match.codec)
    if progress:
        print(choice, file=sys.stderr)
    job = repr((choice.format, choice.match.inputs, choice.source.intake, choice.options))
    coverage = Coverage(choice.source)
    items = coverage.watch(choice.read()) if choice.may_leave_audio else choice.read()
    summary = run_conversion(items, folder, settings, run, choice.source.extras, job)
    warnings = choice.warnings + (coverage.warnings() if choice.may_leave_audio else [])
    for warning in () if progress else warnings:  # The command prints them with its summary.
        log.warning("%s", warning)
    return replace(
        summary,
        format=choice.format,
        inputs=choice.inputs,
        others=choice.others,
        warnings=tuple(warnings),
    )
