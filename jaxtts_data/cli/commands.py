"""One function a command. Its parameters are its arguments and flags, and its docstring its help.

Each imports its work only when it runs, mostly through `jd`, so that `--help` stays quick.
"""

import dataclasses
import itertools
import json
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import getdoc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Argument

import jaxtts_data as jd
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.imports import OWN_NAME, own_object
from jaxtts_data.base.wording import as_lines, one_line

if TYPE_CHECKING:
    from jaxtts_data.converters.options import Described


class MoreFlags(NamedTuple):
    """Flags from the fields of dataclasses. The command gets those that were given as `options`.

    Attributes:
        hidden: Those that `--help` leaves out.
        help: What `--help` says in place of the command's docstring.
    """

    options: Mapping[str, "Described"]
    hidden: Collection[str] = ()
    help: str = ""


def _flag(help: str, metavar: str, *name: str) -> Any:
    return typer.Option(*name, help=help, metavar=metavar)


def _switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Corpus = Annotated[Path, Argument(help="The corpus's folder or URL.")]
Json = Annotated[bool, _switch("--json", "Print JSON instead of text.")]
Language = Annotated[str | None, _flag("Such as en, for records with none.", "CODE")]
Label = Annotated[str | None, _flag("For records with none.", "NAME")]
SampleRate = Annotated[int | None, _flag("Resample to this rate.", "HZ")]
Codec = Annotated[str | None, _flag("pcm16 (the default), flac or float32.", "NAME")]
Workers = Annotated[int | None, _flag("Processes. By default, the cores plus one.", "N")]
Scheduler = Annotated[str | None, _flag("Work on this Dask cluster.", "ADDRESS")]
Overwrite = Annotated[bool, _switch("--overwrite", "Replace the corpus at DST.")]
Append = Annotated[bool, _switch("--append", "Add to the corpus at DST.")]


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("\nStopped. The same command carries on from the finished work.", err=True)
        raise typer.Exit(130) from None


def convert(
    src: Annotated[Path, Argument(help="The corpus's folder or manifest, or its URL.")],
    dst: Annotated[Path | None, Argument(help="The folder or URL to write.")] = None,
    *,
    format: Annotated[str | None, _flag("By default, found from the content.", "NAME")] = None,
    sample_rate: SampleRate = None,
    loudness: Annotated[
        float | None, _flag("Level each record to this, such as -23.", "LUFS")
    ] = None,
    codec: Codec = None,
    language: Language = None,
    speaker: Label = None,
    split: Label = None,
    piece_seconds: Annotated[
        float | None, _flag("Cut audio without text into equal pieces of at most this.", "S")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    strict: Annotated[bool, _switch("--strict", "Fail at the first rejected row.")] = False,
    overwrite: Overwrite = False,
    append: Append = False,
    dry_run: Annotated[
        bool, _switch("--dry-run", "Show the first rows and the expected size; write nothing.")
    ] = False,
    options: dict[str, Any],
) -> None:
    """Convert a corpus, given its folder or its manifest.

    After an interruption, the same command carries on. `jaxtts-data formats` lists the formats,
    and further options for each.
    """
    options |= {"format": format, "sample_rate": sample_rate, "codec": codec, "loudness": loudness}
    options |= {"language": language, "speaker": speaker, "split": split}
    options |= {"piece_seconds": piece_seconds, "workers": workers, "scheduler": scheduler}
    options |= {"strict": strict, "overwrite": overwrite, "append": append}
    if dry_run:
        print(jd.converters.dry_run(src, dst, **options))
    elif dst is None:
        raise typer.BadParameter("Name the folder to write, or pass --dry-run.", param_hint="DST")
    else:
        with _resumable():
            print(jd.converters.convert(src, dst, progress=True, **options))


def _flags_of_the_readers(arguments: Sequence[str]) -> MoreFlags:
    from jaxtts_data.converters.detection import reader_options
    from jaxtts_data.converters.options import describe
    from jaxtts_data.converters.readers import FORMATS
    from jaxtts_data.converters.source import Intake

    own = {name: spec for format in FORMATS[::-1] for name, spec in reader_options(format).items()}
    often_needed = {"columns", "audio_column", "text_column", "speaker_column"}
    return MoreFlags(describe(Intake) | own, hidden=own.keys() - often_needed)


def formats() -> None:
    """List the formats that convert reads, and their options."""
    from jaxtts_data.converters.detection import reader_options, summary_line
    from jaxtts_data.converters.options import flag
    from jaxtts_data.converters.readers import FORMATS

    def show(text: str, title: str = "", hanging: int = 13) -> None:
        line = title.ljust(13) + text
        print(textwrap.fill(line, 100, subsequent_indent=" " * hanging, break_on_hyphens=False))

    explained: set[Described] = set()
    for name in sorted(FORMATS):
        show(summary_line(name), title=name)
        options = reader_options(name).values()
        if known := [flag(option.name) for option in options if option in explained]:
            show(" ".join(known))
        for option in options:
            if option not in explained:
                choices = f" {'|'.join(option.choices)}" if option.choices else ""
                show(f"{flag(option.name)}{choices}: {option.help}", hanging=15)
        explained.update(options)


def inspect(corpus: Corpus, as_json: Json = False) -> None:
    """Show a corpus's hours, speakers, languages, lengths and rejections."""
    found = jd.converters.inspect(corpus)
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)


def verify(corpus: Corpus, as_json: Json = False) -> None:
    """Check every checksum and every record, and name what is damaged."""
    result = jd.converters.verify(corpus, progress=True)
    print(json.dumps(dataclasses.asdict(result), indent=2, default=str) if as_json else result)
    raise typer.Exit(0 if result.ok else 1)


def export(
    corpus: Corpus,
    dst: Annotated[Path, Argument(help="A new or empty folder, or its URL.")],
    format: Annotated[str, _flag("files or parquet.", "NAME")] = "files",
    audio_format: Annotated[str, _flag("wav or flac.", "NAME")] = "wav",
) -> None:
    """Write a corpus back out as audio files and a manifest, or as Parquet."""
    chosen: Any = {"format": format, "audio_format": audio_format}  # The function checks them.
    print(jd.converters.export(corpus, dst, **chosen, progress=True))


def attach(
    corpus: Corpus,
    name: Annotated[str, Argument(help="What to call the array, such as codes.")],
    folder: Annotated[Path, Argument(help="A folder of <id>.npy files, or its URL.")],
    strict: Annotated[bool, _switch("--strict", "Fail at an array that cannot be stored.")] = False,
    overwrite: Annotated[
        bool, _switch("--overwrite", "Replace what is attached under this name.")
    ] = False,
    append: Annotated[bool, _switch("--append", "Add it to the records that lack it.")] = False,
) -> None:
    """Add arrays to a corpus by id, without rewriting its audio."""
    how = {"strict": strict, "overwrite": overwrite, "append": append}
    with _resumable():
        print(jd.converters.attach(corpus, name, folder, **how))


_EXTRACTORS = ("phones", "alignment", "pitch", "codes", "caption", "tags", "transcript", "quality")


def _model(what: str) -> Any:
    return _flag(f"With --for: another {what}, by name or folder.", "MODEL")


def compute(
    corpus: Corpus,
    name: Annotated[str | None, Argument(help="An extractor, or module:Class.")] = None,
    *,
    recipe: Annotated[
        str | None, _flag("All for fastspeech, naturalspeech2 or capspeech.", "RECIPE", "--for")
    ] = None,
    codec_model: Annotated[str | None, _model("codec")] = None,
    caption_model: Annotated[str | None, _model("T5")] = None,
    tag_model: Annotated[str | None, _model("CLAP")] = None,
    workers: Annotated[int | None, _flag("By default one a core, or 1 on a GPU.", "N")] = None,
    scheduler: Scheduler = None,
    device: Annotated[str, _flag("Where models run, such as cuda.", "NAME")] = "cpu",
    batch_seconds: Annotated[
        float | None, _flag("Padded audio in a model's batch. On a GPU, 120 by default.", "SECONDS")
    ] = None,
    overwrite: Annotated[
        bool, _switch("--overwrite", "Compute again, and replace what is there.")
    ] = False,
    options: dict[str, Any],
) -> None:
    """Compute pitch, codes, phones and more, and add them to a corpus.

    It works on the records that lack them, or whose own are stale. After an interruption, the
    same command carries on.
    """
    from jaxtts_data.extractors.presets import check_all, for_recipe

    models = {"codec_model": codec_model, "caption_model": caption_model, "tag_model": tag_model}
    if recipe and not (name or options):
        extractors = for_recipe(recipe, **models)
        check_all(extractors, jd.Corpus(corpus))
    elif not name or recipe:
        raise OptionError("Name one extractor, such as pitch, or else a recipe with --for.")
    elif any(models.values()):
        raise OptionError(f"Those models are for --for. See: jaxtts-data compute {name} --help")
    elif options.keys() - {field.name for field in dataclasses.fields(_extractor(name))}:
        raise OptionError(f"Put {name} straight after the corpus's folder.")
    else:
        extractors = [_extractor(name)(**options)]
    how: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "device": device}
    how |= {"batch_seconds": batch_seconds}
    for extractor in extractors:
        with _resumable():
            done = jd.compute(corpus, extractor, overwrite=overwrite, progress=True, **how)
        print(done, flush=True)
        if done.failures and not done.complete:
            raise InputError("No record could be computed. The reasons are above.")


def _flags_of_the_extractor(arguments: Sequence[str]) -> MoreFlags:
    """Click keeps the lines of a paragraph of help that starts with a backspace."""
    from jaxtts_data.converters.options import describe

    if not (name := _extractor_among(arguments)):
        summaries = (f"{n:<12}{(getdoc(_extractor(n)) or '').splitlines()[0]}" for n in _EXTRACTORS)
        more = "`jaxtts-data compute NAME --help` lists an extractor's flags."
        return MoreFlags({}, help=f"{getdoc(compute)}\n\n\b\n{as_lines(summaries)}\n\n{more}")
    kind = _extractor(name)
    taken = {"for", "help", *(compute.__kwdefaults__ or ())}
    paragraphs = (getdoc(kind) or "").partition("Attributes:")[0].split("\n\n")
    return MoreFlags(
        {name: spec for name, spec in describe(kind).items() if name not in taken},
        help="\n\n".join(f"\b\n{text}" if text[:1] == " " else text for text in paragraphs),
    )


def _extractor_among(arguments: Sequence[str]) -> str | None:
    """The word after the corpus. One that stands alone, as with --help, may name one too."""
    words = []
    for before, word in itertools.pairwise(["", *arguments]):
        is_value = before.startswith("--") and "=" not in before and before != "--overwrite"
        if not (is_value or word.startswith("-")):
            words.append(word)
    if len(words) > 1:
        return words[1]
    return next((word for word in words if word in _EXTRACTORS or OWN_NAME.fullmatch(word)), None)


def _extractor(name: str) -> type:
    if name not in _EXTRACTORS and not OWN_NAME.fullmatch(name):
        raise OptionError(
            f"{name!r} is not an extractor. After the corpus, name one of "
            f"{', '.join(_EXTRACTORS)}, or your own as module:Class. For a recipe, use --for."
        )
    kind = getattr(jd.extractors, name.title()) if name in _EXTRACTORS else own_object(name)
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise OptionError(f"{name} is not an extractor's class, which is a dataclass.")
    return kind


def segment(
    src: Annotated[Path, Argument(help="A converted corpus of recordings.")],
    dst: Annotated[Path, Argument(help="The folder or URL to write.")],
    min_seconds: Annotated[float, _flag("The shortest utterance.", "S")] = 1.0,
    max_seconds: Annotated[float, _flag("The longest utterance.", "S")] = 20.0,
    pause_seconds: Annotated[float, _flag("A pause this long ends an utterance.", "S")] = 0.7,
    keep_text: Annotated[
        bool, _switch("--keep-text", "Give each utterance its words from its recording's text.")
    ] = False,
    model: Annotated[str | None, _flag("The Whisper model for --keep-text.", "NAME")] = None,
    speakers: Annotated[Path | None, _flag("A diarizer's RTTM files.", "FOLDER")] = None,
    sample_rate: SampleRate = None,
    codec: Codec = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    append: Append = False,
) -> None:
    """Cut long recordings into utterances at pauses."""
    options: dict[str, Any] = {"min_seconds": min_seconds, "max_seconds": max_seconds}
    options |= {"keep_text": keep_text, "model": model, "speakers": speakers}
    options |= {"pause_seconds": pause_seconds, "sample_rate": sample_rate, "codec": codec}
    options |= {"workers": workers, "scheduler": scheduler}
    options |= {"overwrite": overwrite, "append": append}
    with _resumable():
        print(jd.converters.segment(src, dst, progress=True, **options))


def edit(
    corpus: Corpus,
    changes: Annotated[
        Path | None,
        Argument(help="A CSV, JSON Lines or Parquet file with `id` and the columns to set."),
    ] = None,
    *,
    language: Language = None,
    speaker: Label = None,
    split: Label = None,
    overwrite: Annotated[bool, _switch("--overwrite", "Give those three to every record.")] = False,
    options: dict[str, Any],
) -> None:
    """Set text, labels and fields by id, without rewriting audio."""
    options |= {"language": language, "speaker": speaker, "split": split}
    print(jd.edit(corpus, changes, overwrite=overwrite, **options))


_OF_A_TABLE = ("encoding", "separator", "quoting", "skip_column", "as_written")


def _flags_of_a_table(arguments: Sequence[str]) -> MoreFlags:
    from jaxtts_data.converters.options import describe
    from jaxtts_data.converters.source import Intake

    return MoreFlags({name: describe(Intake)[name] for name in _OF_A_TABLE})


def upgrade(corpus: Corpus, workers: Workers = None) -> None:
    """Bring a corpus to the newest format, without rewriting its audio."""
    with _resumable():
        print(jd.converters.upgrade(corpus, workers=workers, progress=True))


def history(corpus: Corpus, as_json: Json = False) -> None:
    """List a corpus's versions: when and how each was made, and what it takes to keep."""
    found = jd.converters.history(corpus)
    print(json.dumps(dataclasses.asdict(found), indent=2, default=str) if as_json else found)


def restore(
    corpus: Corpus, version: Annotated[int, Argument(help="One that `history` lists.")]
) -> None:
    """Undo changes, with a new version that equals an earlier one."""
    print(jd.converters.restore(corpus, version))


def prune(corpus: Corpus, keep: Annotated[int, _flag("How many versions to keep.", "N")]) -> None:
    """Delete all but a corpus's newest versions, for good."""
    print(jd.converters.prune(corpus, keep=keep))


def plan(
    corpora: Annotated[list[Path], Argument(help="A corpus's folder or URL. Several are joined.")],
    *,
    save_buckets: Annotated[Path | None, _flag("Save the buckets.", "FILE")] = None,
    reason: Annotated[
        str | None, _flag("Print the ids with this reason.", "REASON", "--list")
    ] = None,
    as_json: Json = False,
    options: dict[str, Any],
) -> None:
    """Show a recipe's buckets, padding and exclusions, without reading any audio."""
    from jaxtts_data.batches.report import COMPARED_SHAPES
    from jaxtts_data.cli.batch_flags import StreamOptions

    batches, advice = StreamOptions(**options).batches(corpora)
    if save_buckets:
        batches.save_buckets(save_buckets)
    if reason is None:
        report = batches.report(COMPARED_SHAPES)
        print(json.dumps(report.to_dict(), indent=2) if as_json else report)
        typer.echo(advice, nl=False, err=True)
    else:
        ids = batches.report().ids(reason)
        print(json.dumps(ids, indent=2) if as_json else as_lines(ids))


def preview(
    corpus: Corpus,
    out: Annotated[Path, Argument(help="The page to write.")] = Path("preview.html"),
    *,
    step: Annotated[int, _flag("Show this step's rows.", "N")] = 0,
    rows: Annotated[int, _flag("The most rows to show.", "N")] = 6,
    sample: Annotated[
        int, _flag("The most records to read in search of clipping and silence.", "N")
    ] = 500,
    options: dict[str, Any],
) -> None:
    """Write a page to look at and listen to a corpus, and find records that look wrong.

    With a recipe or any size option, it also shows the stream that `plan` describes.
    """
    from jaxtts_data.cli.batch_flags import StreamOptions

    source: jd.Batches | jd.Corpus
    if options.keys() - {"split"}:
        source, advice = StreamOptions(**options).batches([corpus])
    else:
        source = StreamOptions(**options).corpus([corpus])
        advice = "Pass --recipe to see buckets, padding and a step's rows too.\n"
    page = jd.converters.preview(source, out, step=step, rows=rows, sample=sample)
    print(f"{page}\nWrote {one_line(out)} ({out.expanduser().stat().st_size / 1e6:.1f} MB).")
    typer.echo(advice, nl=False, err=True)


def _flags_of_a_stream(arguments: Sequence[str]) -> MoreFlags:
    from jaxtts_data.cli.batch_flags import StreamOptions
    from jaxtts_data.converters.options import describe

    return MoreFlags(describe(StreamOptions))


def demo(
    folder: Annotated[
        Path | None, Argument(help="A corpus, or a source to convert. By default, a made-up one.")
    ] = None,
    steps: Annotated[int, _flag("How many steps to run.", "N")] = 200,
) -> None:
    """Run jitted steps on a small corpus, and print what was measured."""
    print(jd.converters.demo(folder, steps=steps))


COMMANDS: tuple[Callable[..., None], ...] = (
    convert,
    formats,
    inspect,
    verify,
    export,
    attach,
    compute,
    segment,
    edit,
    history,
    restore,
    prune,
    upgrade,
    plan,
    preview,
    demo,
)
MORE_FLAGS: dict[Callable[..., None], Callable[[Sequence[str]], MoreFlags]] = {
    convert: _flags_of_the_readers,
    compute: _flags_of_the_extractor,
    edit: _flags_of_a_table,
    plan: _flags_of_a_stream,
    preview: _flags_of_a_stream,
}
"""For the commands that take `options`: a function of the arguments that follow their name."""
