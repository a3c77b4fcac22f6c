"""Phones with their durations, and words with their times."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jaxtts_data.amphion import PHONES
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types, positive
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import phone_ids, sphinx
from jaxtts_data.extractors.contract import Extraction, Failure, Record
from jaxtts_data.extractors.pronunciation import lexicon
from jaxtts_data.extractors.pronunciation.reader import Reader
from jaxtts_data.extractors.textgrids import TextGrids
from jaxtts_data.extractors.times import Timing, count_frames, in_frames

Align = Callable[[Record], Timing | Failure]


class _Aligner(NamedTuple):
    """One source of alignments. `phones` are the ones that it may give, in the order of ids."""

    model: str
    reads: Sequence[str]
    phones: Sequence[str]
    load: Callable[[str], Align]


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """Writes `phone_id`, their `durations` in frames, and the field `words`.

    The durations sum to the clip's frames. `words` is a list of `[word, start, end]` in seconds.

    Attributes:
        frame_rate: Frames a second.
        textgrids: A folder of TextGrids in any language, such as the Montreal Forced Aligner
            writes. Without it, the built-in aligner for English is used.
        vocab_file: The ids to use, in place of Amphion's. It has lines such as "7 AH0", or is a
            .json file that maps each phone to its id.
        frames_of: A stored array, such as code, whose number of frames to match exactly.
        lexicon: For the built-in aligner, a pronunciation dictionary in ARPAbet, as MFA and CMUdict
            write them. Its words come first.
    """

    frame_rate: float = 75.0
    textgrids: str | Path | None = None
    vocab_file: str | Path | None = None
    frames_of: str | None = None
    lexicon: str | Path | None = None

    def __post_init__(self) -> None:
        check_types(self)
        positive("frame_rate", self.frame_rate)
        if self.textgrids and self.lexicon:
            raise OptionError(
                "TextGrids bring their own phones. Give the lexicon to their aligner."
            )

    def extraction(self, corpus: Corpus) -> Extraction:
        if self.textgrids:
            aligner = _from_textgrids(self.textgrids, corpus)
        else:
            aligner = _built_in(self.lexicon, corpus)
        model, ids = aligner.model, phone_ids.numbered(aligner.phones)
        if self.vocab_file:
            ids = phone_ids.read(self.vocab_file)
            model += f", vocabulary {digest(ids)[:16]}"
        return Extraction(
            reads=[*aligner.reads, self.frames_of] if self.frames_of else aligner.reads,
            arrays=["phone_id", "durations"],
            fields=["words"],
            load=aligner.load,
            extract=lambda align, records: [self._aligned(one, align, ids) for one in records],
            model=model,
            metadata={phone_ids.METADATA_KEY: ids},
            cpu_only=True,
        )

    def _aligned(self, record: Record, align: Align, ids: Mapping[str, int]) -> Record | Failure:
        frames = count_frames(record, self.frame_rate, self.frames_of)
        if isinstance(frames, Failure):
            return frames
        if isinstance(timing := align(record), Failure):
            return timing
        phones, durations = in_frames(timing.phones, self.frame_rate, frames)
        if isinstance(phone_id := phone_ids.encode(phones, ids), Failure):
            return phone_id
        words = [list(word) for word in timing.words]
        return {"phone_id": phone_id, "durations": durations, "words": words}


def _built_in(lexicon_file: str | Path | None, corpus: Corpus) -> _Aligner:
    sphinx.pocketsphinx()
    words = lexicon.read(lexicon_file)
    reader = Reader(words, ipa=False)
    reader.check_lexicon(["en"])
    phone_ids.languages(corpus)
    version = importlib.metadata.version("pocketsphinx")
    return _Aligner(
        model=f"pocketsphinx {version}, {reader.model('alignment')}",
        reads=["audio", "text", "language"],
        phones=PHONES,
        load=lambda device: partial(sphinx.align, lexicon=words.arpabet),
    )


def _from_textgrids(folder: str | Path, corpus: Corpus) -> _Aligner:
    path, speakers = Path(folder).expanduser().absolute(), corpus.speakers
    survey = TextGrids(path, speakers).survey()
    # Phones beyond Amphion's keep the ids that an earlier alignment of this corpus gave them.
    stored = corpus.metadata.get(phone_ids.METADATA_KEY, {})
    earlier = sorted(stored, key=stored.get)
    known = earlier if tuple(earlier[: len(PHONES)]) == PHONES else PHONES
    return _Aligner(
        model=f"TextGrids {survey.digest}",
        reads=["audio", "speaker", "text", "language"],
        phones=[*known, *survey.phones],
        load=lambda device: TextGrids(path, speakers).align,
    )
