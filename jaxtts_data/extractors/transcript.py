"""Text for the records that have none, by Whisper."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import listener, pretrained
from jaxtts_data.extractors.contract import Extraction, Failure, Record
from jaxtts_data.extractors.listener import Listener
from jaxtts_data.extractors.whisper import DEFAULT_MODEL, MOST_WINDOWS, SAMPLE_RATE


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """Whisper's `text` for each record without one, marked as model-labelled.

    Whisper is told the record's language, or detects it if the record has none. A record fails
    if it holds no speech, is in another language, or gets text that is cut short or unlikely.

    Attributes:
        model: The Whisper model's name on the Hugging Face Hub, or its folder. With a GPU,
            openai/whisper-large-v3-turbo makes fewer mistakes.
    """

    model: str = DEFAULT_MODEL

    def __post_init__(self) -> None:
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        model = listener.find(self.model)
        return Extraction(
            reads=["audio", "language"],
            fields=["text"],
            only=np.asarray(pc.equal(corpus.column("text").fill_null(""), "")),
            load=lambda device: Listener(model, device),
            extract=_extract,
            sample_rate=SAMPLE_RATE,
            model=model.identity,
            batch_records=MOST_WINDOWS,
            pads=True,
        )


def _extract(loaded: Listener, records: list[Record]) -> list[Record | Failure]:
    heard = loaded.hear_all((record["audio"], record.get("language") or "") for record in records)
    return [doubt or {"text": text} for text, doubt in heard]
