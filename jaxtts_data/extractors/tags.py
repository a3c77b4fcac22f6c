"""CLAP's vectors for the tags of sound events."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.wording import some_of
from jaxtts_data.converters.arrays import as_float, load_npz, numbers
from jaxtts_data.converters.folders import listing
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
        model: The CLAP model's name on the Hugging Face Hub, or its folder. Or a folder with a
            TAG.npz for each tag. CapSpeech's checkpoints need that: their own clap_embs.
    """

    model: str = "laion/clap-htsat-unfused"

    def __post_init__(self) -> None:
        pretrained.check_model_option(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        tags, has_tags = {_NO_EVENT}, "tag" in corpus.columns
        if has_tags:
            tags.update(filter(None, corpus.column("tag").cast(pa.string()).unique().to_pylist()))
        extraction = Extraction(reads=["tag"] * has_tags, metadata={"default_tag": _NO_EVENT})
        folder = Path(self.model)
        if any(folder.glob("*.npz")) and not (folder / "config.json").exists():
            return _from_files(extraction, folder, sorted(tags))
        return _from_a_model(extraction, self.model, sorted(tags))


def _from_a_model(extraction: Extraction, name: str, tags: list[str]) -> Extraction:
    types = ("clap", "clap_text_model")
    model = pretrained.find(name, types=types, wanted="a CLAP model", extra="tags")
    tokenizer = model.tokenizer()
    return replace(
        extraction,
        load=lambda device: model.network("ClapTextModelWithProjection", device),
        shared=lambda network: {f"clap/{tag}": _vector(network, tokenizer, tag) for tag in tags},
        model=model.identity,
    )


def _from_files(extraction: Extraction, folder: Path, tags: list[str]) -> Extraction:
    files = [file for file in listing(folder).files if file.suffix == ".npz"]
    paths = {_words(file.stem): file for file in files}
    if missing := [tag for tag in tags if _words(tag) not in paths]:
        raise InputError(
            f"{folder} has no vector for {some_of(missing)}. Save one there as TAG.npz, from the "
            "model that made the others, or give those records another tag with `jaxtts-data edit`."
        )
    stored = {words: _stored_vector(path) for words, path in sorted(paths.items())}
    for words, vector in stored.items():
        if vector.shape != stored[_NO_EVENT].shape:
            raise InputError(
                f"{paths[words]} has shape {vector.shape}, and {paths[_NO_EVENT].name} has "
                f"{stored[_NO_EVENT].shape}. Keep the vectors of one model only in this folder."
            )
    vectors = {f"clap/{tag}": stored[_words(tag)] for tag in tags}
    # Any one vector tells the model that made it, so files for new tags can be added.
    model = f"stored vectors {digest(stored[_NO_EVENT])[:16]}"
    return replace(extraction, shared=lambda _: vectors, model=model)


def _stored_vector(path: Path) -> Array:
    name = f"CLAP vector {path}"
    return as_float(numbers(load_npz(path), name, 1), name, "float32")


def _words(tag: str) -> str:
    return tag.lower().replace("_", " ")


def _vector(network: Any, tokenizer: Any, tag: str) -> Array:
    import torch

    tokens = tokenizer(_words(tag), truncation=True, return_tensors="pt")
    with pretrained.repeatably():
        vector = network(input_ids=tokens.input_ids.to(network.device)).text_embeds
        normalized: Array = torch.nn.functional.normalize(vector, dim=-1)[0].cpu().numpy()
    return normalized
