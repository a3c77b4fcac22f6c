"""The extractors that each recipe needs, which `compute --for` runs."""

from dataclasses import replace

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors.alignment import Alignment
from jaxtts_data.extractors.caption import Caption
from jaxtts_data.extractors.codes import Codes, find_codec
from jaxtts_data.extractors.contract import Extractor
from jaxtts_data.extractors.phones import Phones
from jaxtts_data.extractors.pitch import Pitch
from jaxtts_data.extractors.tags import Tags
from jaxtts_data.features import Mel

# EnCodec at 24 kHz and 12 kbps.
_SAMPLE_RATE, _FRAME_RATE, _CODEBOOKS = 24000, 75.0, 16


def for_recipe(
    name: str,
    *,
    codec_model: str | None = None,
    caption_model: str | None = None,
    tag_model: str | None = None,
) -> list[Extractor]:
    """The extractors for "fastspeech", "naturalspeech2" or "capspeech", in the order to run them.

    Args:
        codec_model: For NaturalSpeech2, a codec in place of EnCodec. Its frame rate is followed.
        caption_model, tag_model: For CapSpeech, a T5 and a CLAP in place of its own.
    """
    if name.lower() == "fastspeech":
        _refuse(name, {"--codec-model": codec_model, "--caption-model": caption_model})
        _refuse(name, {"--tag-model": tag_model})
        rate = Mel.hifigan().frame_rate
        return [Alignment(frame_rate=rate), Pitch(frame_rate=rate)]
    if name.lower() == "naturalspeech2":
        _refuse(name, {"--caption-model": caption_model, "--tag-model": tag_model})
        return _for_naturalspeech2(codec_model)
    if name.lower() == "capspeech":
        _refuse(name, {"--codec-model": codec_model})
        return [
            Phones(word_separator="<BLK>"),
            Caption() if caption_model is None else Caption(model=caption_model),
            Tags() if tag_model is None else Tags(model=tag_model),
        ]
    raise OptionError(
        f"--for must be 'fastspeech', 'naturalspeech2' or 'capspeech', not {name!r}. The other "
        "recipes need only audio and text."
    )


def check_all(extractors: list[Extractor], corpus: Corpus) -> None:
    """Raises now what a later one would raise after hours of the first: say, a missing extra."""
    for one in extractors[1:]:
        # The array whose frames it is to follow is not there yet.
        alone = replace(one, frames_of=None) if isinstance(one, Alignment | Pitch) else one
        alone.extraction(corpus)


def _for_naturalspeech2(codec_model: str | None) -> list[Extractor]:
    codes, rate, frames_of = Codes(codebooks=_CODEBOOKS), _FRAME_RATE, None
    if codec_model is not None:
        codec = find_codec(Codes(model=codec_model).model)
        codes = Codes(model=codec_model, codebooks=min(codec.codebooks, _CODEBOOKS))
        if codec.codebooks < _CODEBOOKS:
            log.warning(f"{codec_model} has {codec.codebooks} codebooks, not {_CODEBOOKS}.")
        if (codec.sample_rate, codec.frame_rate) != (_SAMPLE_RATE, _FRAME_RATE):
            rate, frames_of = codec.frame_rate, codes.name
        if rate != _FRAME_RATE:
            log.warning(
                f"{codec_model} makes {rate:g} frames a second, and so will durations and pitch. "
                f"Train with NaturalSpeech2(frame_rate={rate:g})."
            )
    return [
        codes,
        Alignment(frame_rate=rate, frames_of=frames_of),
        Pitch(frame_rate=rate, frames_of=frames_of, fmin=50.0, fmax=1100.0, interpolate=True),
    ]


def _refuse(recipe: str, unused: dict[str, str | None]) -> None:
    for flag, value in unused.items():
        if value is not None:
            raise OptionError(f"--for {recipe} does not use {flag}. Leave it out.")
