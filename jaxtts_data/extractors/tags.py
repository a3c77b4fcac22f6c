"""CLAP's vectors for the tags of sound events."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import pretrained
from jaxtts_data.extractors.contract import Extraction

_NO_EVENT = "none"


@dataclass(frozen=True, kw_only=True)
class Tags:
    """A CLAP vector of length 1 for each value of the field `tag`, as `shared["clap/<tag>"]`.

    As in CapSpeech's own data, the tag "Door_knock" is read as the words "door knock", and a record
    without a tag counts as having the tag "none".

    Attributes:
        model: The CLAP model's name on the Hugging Face Hub, or its folder.
    """

    model: str = "laion/clap-htsat-unfused"

    def __post_init__(self) -> None:
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        model = pretrained.find(
            self.model, types=("clap", "clap_text_model"), wanted="a CLAP model", extra="tags"
        )
        tokenizer = model.tokenizer()
        tags, has_tags = {_NO_EVENT}, "tag" in corpus.columns
        if has_tags:
            tags.update(filter(None, corpus.column("tag").cast(pa.string()).unique().to_pylist()))

        def vectors(network: Any) -> dict[str, Array]:
            return {f"clap/{tag}": _vector(network, tokenizer, tag) for tag in sorted(tags)}

        return Extraction(
            reads=["tag"] if has_tags else [],
            load=lambda device: model.network("ClapTextModelWithProjection", device),
            shared=vectors,
            metadata={"default_tag": _NO_EVENT},
            model=model.identity,
        )


def _vector(network: Any, tokenizer: Any, tag: str) -> Array:
    import torch

    tokens = tokenizer(tag.lower().replace("_", " "), truncation=True, return_tensors="pt")
    with pretrained.repeatably():
        vector = network(input_ids=tokens.input_ids.to(network.device)).text_embeds
        normalized: Array = torch.nn.functional.normalize(vector, dim=-1)[0].cpu().numpy()
    return normalized
