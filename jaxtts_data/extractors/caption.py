"""A T5 encoder's vectors for a text field."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import pretrained
from jaxtts_data.extractors.contract import Extraction, Failure, Record

_CLASSES = {"t5": "T5EncoderModel", "mt5": "MT5EncoderModel", "umt5": "UMT5EncoderModel"}
# With flan-t5-large and 50 tokens a caption, these take 200 MB in each worker.
_REMEMBERED_CAPTIONS = 1024
# Attention takes memory by the square of this.
_MOST_TOKENS = 2048


@dataclass(frozen=True, kw_only=True)
class Caption:
    """A T5 encoder's vectors for each record's caption, of shape `(tokens, width)`.

    Each caption is encoded alone, without padding, and a worker reuses the result for equal ones.

    Attributes:
        model: The T5 model's name on the Hugging Face Hub, or its folder.
        field: The field that holds the captions. "text" encodes the transcripts.
        name: The name of the array.
        float16: Whether to store float16, which takes half the room of float32.
    """

    model: str = "google/flan-t5-large"
    field: str = "caption"
    name: str = "t5"
    float16: bool = False

    def __post_init__(self) -> None:
        check_types(self)
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        if self.field not in corpus.columns:
            raise OptionError(
                f"No record has the field {self.field!r} to encode. Write a CSV file with the "
                f"columns id and {self.field}, and run: jaxtts-data edit CORPUS captions.csv\n"
                "If the captions are in another field, name it with --field."
            )
        model = pretrained.find(self.model, types=_CLASSES, wanted="a T5 model", extra="caption")
        model.tokenizer()  # If it is missing, say so before any worker starts.
        return Extraction(
            reads=[self.field],
            arrays=[self.name],
            load=functools.partial(self._encoder, model),
            extract=lambda encode, records: [encode(str(r[self.field])) for r in records],
            model=model.identity,
        )

    def _encoder(
        self, model: pretrained.Pretrained, device: str
    ) -> Callable[[str], Record | Failure]:
        tokenizer, network = model.tokenizer(), model.network(_CLASSES[model.model_type], device)

        @functools.lru_cache(_REMEMBERED_CAPTIONS)
        def encode(caption: str) -> Record | Failure:
            if not caption.strip():
                return Failure("blank_caption", f"Its {self.field} is blank.")
            ids = tokenizer(caption, return_tensors="pt", verbose=False).input_ids
            if ids.shape[1] > _MOST_TOKENS:
                return Failure(
                    "too_long",
                    f"Its {self.field} has {ids.shape[1]:,} tokens. The most is {_MOST_TOKENS:,}.",
                )
            with pretrained.repeatably():
                vectors = network(input_ids=ids.to(network.device)).last_hidden_state[0]
            return {self.name: (vectors.half() if self.float16 else vectors).cpu().numpy()}

        return encode
