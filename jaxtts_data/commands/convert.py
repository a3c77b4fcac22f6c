"""`convert` and its `dry_run`: a corpus from files that a reader knows, or from another corpus."""

import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted, log
from jaxtts_data.converters.detection import choose
from jaxtts_data.converters.manifests.unread import Coverage
from jaxtts_data.converters.options import flag
from jaxtts_data.converters.pipeline.destination import check_destination, check_is_apart
from jaxtts_data.converters.pipeline.estimate import Estimate, estimate
from jaxtts_data.converters.pipeline.rewrite import (
    POSITION,
    Rewriting,
    codec_of,
    fields_of,
    whole_record,
)
from jaxtts_data.converters.pipeline.run import Utterances, run_conversion
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary
from jaxtts_data.converters.utterance import Utterance
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.manifest import INDEX, MANIFEST
from jaxtts_data.corpus.record import Codec
from jaxtts_data.corpus.scope import opened
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.urls import locate


def convert(
    src: Corpus | StrPath,
    dst: StrPath,
    *,
    format: str | None = None,
    sample_rate: int | None = None,
    loudness: float | None = None,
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
            corpus, a `Corpus` or a view, to be stored again with another rate, loudness or codec.
        format: A reader's name. By default it is found from the content.
        codec: By default "pcm16", or "float32" for a corpus that has it, and for its export.
        language, speaker, split: For rows that name none.
        options: `audio_root`, `encoding`, `separator`, `quoting`, and the format's own options.
            `jaxtts-data formats` lists them.
    """
    options |= {"format": format, "sample_rate": sample_rate, "codec": codec, "loudness": loudness}
    options |= {"language": language, "speaker": speaker, "split": split}
    options |= {"piece_seconds": piece_seconds, "workers": workers, "scheduler": scheduler}
    options |= {"strict": strict, "overwrite": overwrite, "append": append, "progress": progress}
    source, settings, run = _prepared(src, dst, options)
    if progress and isinstance(source, _Files):
        print(source.reading, file=sys.stderr)
    summary = run_conversion(source.origin, locate(dst), settings, run)
    warnings = source.warnings()
    for warning in () if progress else warnings:  # The command prints them with its summary.
        log.warning("%s", warning)
    return replace(
        summary, format=source.format, inputs=source.inputs, others=source.others, warnings=warnings
    )


def dry_run(src: Corpus | StrPath, dst: StrPath | None = None, **options: Any) -> Estimate:
    """Reads every row, decodes a few, and writes nothing.

    It takes all of `convert`'s arguments, and makes the same checks. So with a `dst`, it refuses a
    folder that `convert` would, and with `append=True` it counts the ids that are taken there.
    """
    source, settings, run = _prepared(src, dst, options)
    base = None if dst is None else check_destination(locate(dst), run)
    found = estimate(source.origin, base, settings, run)
    return replace(
        found,
        format=source.format,
        reading=source.reading,
        first=tuple(map(source.shown, found.first)),
        warnings=source.warnings(),
    )


def _prepared(
    src: Corpus | StrPath, dst: StrPath | None, options: dict[str, Any]
) -> tuple["_Files | _Records", Settings, Run]:
    """Shares the options out, checks them, and finds what to read."""

    def taken_by(kind: type) -> dict[str, Any]:
        given = {field.name: options.pop(field.name, None) for field in fields(kind)}
        return {name: value for name, value in given.items() if value is not None}

    stored, format = taken_by(Settings), options.pop("format", None)
    settings, run = Settings(**stored), Run(**taken_by(Run))
    if isinstance(src, Corpus) or all((locate(src) / name).exists() for name in (MANIFEST, INDEX)):
        source: _Files | _Records = _Records(opened(src), dst, format, options, settings)
    else:
        source = _Files(src, dst, format, options)
    return source, replace(settings, codec=stored.get("codec", source.codec)), run


class _Files:
    """A source in the format of one of the readers."""

    def __init__(
        self, src: StrPath, dst: StrPath | None, format: str | None, options: Mapping[str, Any]
    ) -> None:
        check_is_apart([src], dst)
        self._choice = choice = choose(src, format, options)
        self._coverage = Coverage(choice.source) if choice.may_leave_audio else None
        items = self._coverage.watch(choice.read()) if self._coverage else choice.read()
        job = repr((choice.format, choice.match.inputs, choice.source.intake, choice.options))
        self.origin, self.codec = Utterances(items, choice.source.extras, job), choice.match.codec
        self.format, self.reading = choice.format, str(choice)
        self.inputs, self.others = choice.inputs, choice.others

    def warnings(self) -> tuple[str, ...]:
        """On what was left behind, once every row has been read."""
        return (*self._choice.warnings, *(self._coverage.warnings() if self._coverage else ()))

    def shown(self, row: Utterance) -> Utterance:
        return row


class _Records:
    """A source that is a corpus already."""

    def __init__(
        self,
        corpus: Corpus,
        dst: StrPath | None,
        format: str | None,
        options: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        given = {"format": None if format == "corpus" else format, **options}
        if unused := ", ".join(flag(name) for name, value in given.items() if value is not None):
            raise OptionError(f"The source is a converted corpus, so leave out {unused}.")
        for name, output in corpus.computed.items():
            for label in {"language", "speaker", "split"}.intersection(output.reads):
                if getattr(settings, label) and "" in corpus.column(label).unique().to_pylist():
                    raise OptionError(
                        f"{name!r} was computed from the {label}, which --{label} would change. "
                        "Leave it out, and set it afterwards with `jaxtts-data edit`."
                    )
        self.origin, self.codec = (
            Rewriting(view_of(corpus), "convert", whole_record),
            codec_of(corpus),
        )
        self.format, self.inputs, self.others = "corpus", self.origin.inputs, ()
        self.reading = f"Reading a converted corpus of {counted(len(corpus), 'record')}."
        check_is_apart(self.inputs, dst)

    def warnings(self) -> tuple[str, ...]:
        return ()

    def shown(self, outline: Utterance) -> Utterance:
        return outline.replace(fields=fields_of(self.origin.source, outline.fields[POSITION]))
