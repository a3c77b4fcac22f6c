"""What each original trainer expects of a batch, beyond its recipe's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.recipes import XTTS, CapSpeech, Conjoined, WaveGrad
from jaxtts_data.recipes.capspeech import _HOP
from jaxtts_data.stream.batches import Batches
from jaxtts_data.stream.filling import Batch
from jaxtts_data.torch.trimming import join, longest

# Losses and indexing want int64, and few of torch's operations take wide unsigned integers.
_WIDENED = (np.int32, np.uint16, np.uint32)
_STILL_INT32 = {XTTS: ("padded_text",), Conjoined: ("paired_text_tokens", "text_tokens")}


def key_set_to_none(recipe: object, set_to_none: str | None) -> str | None:
    """Which key of the recipe's batches is None, given the loader's `set_to_none`."""
    one_of("set_to_none", set_to_none, ("cond_lens", "cond_idxs", None))
    if not isinstance(recipe, XTTS):
        if set_to_none:
            raise OptionError("set_to_none is for the XTTS recipe alone. Leave it out.")
        return None
    if recipe.prompt == "self":
        return set_to_none
    if set_to_none == "cond_lens":
        raise OptionError(
            'set_to_none="cond_lens" makes Coqui leave the span cond_idxs out of the target\'s '
            f'loss, but with prompt="{recipe.prompt}" that span is in another clip. Leave '
            'set_to_none out, or use prompt="self".'
        )
    return "cond_idxs"


def trainer_batch(
    batches: Batches, parts: Sequence[Batch], static: bool, set_to_none: str | None
) -> Any:
    """A trainer's batch, from rows that were filled for it alone."""
    recipe, corpus = batches.stream.plan.recipe, batches.stream.plan.corpus
    arrays = parts[0] if static else _trimmed(batches, parts)
    kept = next((keys for kind, keys in _STILL_INT32.items() if isinstance(recipe, kind)), ())
    batch: dict[str, Any] = {
        key: torch.from_numpy(
            array.astype(np.int64) if array.dtype in _WIDENED and key not in kept else array
        )
        for key, array in arrays.items()
    }
    if isinstance(recipe, XTTS):
        rows = zip(arrays["padded_text"], arrays["text_lengths"], strict=True)
        batch["text"] = [torch.from_numpy(row[:length].copy()) for row, length in rows]
        batch["filenames"] = _strings(corpus, "id", batch["record_id"])
        if set_to_none:
            batch[set_to_none] = None
    elif isinstance(recipe, Conjoined):
        speech, text = (corpus, corpus) if recipe.only_paired else (recipe.speech, recipe.text)
        assert speech is not None
        assert text is not None
        batch["paired_text"] = _strings(corpus, "text", batch["record_id"])
        batch["paired_file"] = _strings(corpus, "id", batch["record_id"])
        batch["speech_file"] = _strings(speech, "id", batch["speech_record_id"])
        batch["text_text"] = _strings(text, "text", batch["text_record_id"])
    elif isinstance(recipe, WaveGrad) and not static:
        return batch["mel"], batch["audio"]
    return batch


def _trimmed(batches: Batches, parts: Sequence[Batch]) -> Batch:
    """The real rows, or one row of filler if there are none: DDP hangs on a skipped step."""
    real = [_rows(part, part["example_mask"]) for part in parts if part["example_mask"].any()]
    parts = real or [{key: array[:1] for key, array in parts[0].items()}]
    widths = longest(batches.stream.plan.spec, parts)
    if isinstance(batches.stream.plan.recipe, CapSpeech):
        # The model needs a frame for each phone, and one for the tag before them.
        widths["y"] = max(widths["y"], (widths["x"] + 1) * _HOP)
    batch = join(batches.stream.plan.spec, parts, widths)
    del batch["example_mask"]
    return batch


def _rows(batch: Batch, mask: Any) -> Batch:
    return batch if mask.all() else {key: array[mask] for key, array in batch.items()}


def _strings(corpus: Corpus, label: str, positions: torch.Tensor) -> list[str]:
    """A label of some records, from the index. Filler's is empty."""
    return ["" if at == FILLER else corpus.view.cell(label, at) for at in positions.tolist()]
