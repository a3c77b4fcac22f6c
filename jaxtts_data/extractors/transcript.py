"""Text for the records that have none."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.computing.extraction import Extraction, Failure, Record
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import pretrained, whisper


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """Whisper's `text` for each record without one, marked as model-labelled.

    Whisper is told the record's language, or detects it if the record has none.

    Attributes:
        model: The Whisper model's name on the Hugging Face Hub, or its folder. With a GPU,
            openai/whisper-large-v3-turbo makes fewer mistakes.
    """

    model: str = whisper.DEFAULT_MODEL

    def __post_init__(self) -> None:
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        model = whisper.find(self.model, extra="transcript")
        return Extraction(
            reads=["audio", "language"],
            fields=["text"],
            only=np.asarray(pc.equal(corpus.column("text").fill_null(""), "")),
            load=lambda device: whisper.Whisper(model, device),
            extract=lambda listener, records: [_result(listener, record) for record in records],
            sample_rate=whisper.SAMPLE_RATE,
            model=model.identity,
            batch_records=4,
        )


def _result(listener: whisper.Whisper, record: Record) -> Record | Failure:
    text = listener.transcribe(record["audio"], record.get("language") or "")
    if isinstance(text, Failure):
        return text
    if whisper.repeats_itself(text):
        return Failure("repeating_text", f"Whisper repeated itself: {text[-80:]!r}")
    return {"text": text}
