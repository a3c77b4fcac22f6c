"""Makes the corpus and the batches that the flags of `plan` and `preview` name.

`--help` imports this module, so it reaches the rest of the package through `jd`, which is lazy.
"""

import dataclasses
import math
from pathlib import Path

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import one_of
from jaxtts_data.commands.naming_recipes import named_recipe, stand_in_tokenizer


@dataclasses.dataclass(frozen=True)
class StreamChoice:
    """A recipe, and the sizes of its batches. cli/stream_options.py explains each field."""

    recipe: str | None = None
    vocab: Path | None = None
    settings: list[str] | None = None
    split: str | None = None
    batch_size: int | None = None
    batch_seconds: float | None = None
    batch_tokens: int | None = None
    batch_frames: int | None = None
    pack: int | None = None
    max_segments: int | None = None
    batch_multiple: int = 1
    max_shapes: int | None = None
    buckets: Path | None = None
    weights: str = "auto"
    temperature: float | None = None
    weight_unit: str | None = None
    epochs: int | None = None
    seed: int = 0

    @property
    def asks_for_batches(self) -> bool:
        """Whether any option goes beyond choosing records."""
        # Typer may give a repeatable option that was left out as an empty list.
        return self != StreamChoice(split=self.split, settings=[] if self.settings == [] else None)

    def corpus(self, paths: list[Path]) -> "jd.Corpus":
        parts = [jd.Corpus(path) for path in paths]
        corpus = parts[0] if len(parts) == 1 else jd.Corpus.concat(parts)
        return corpus if self.split is None else corpus.select(split=self.split)

    def batches(self, paths: list[Path]) -> "jd.Batches":
        corpus, weights = self.corpus(paths), self._weights()
        sizes = (self.batch_size, self.batch_seconds, self.batch_tokens, self.batch_frames)
        unsized = all(size is None for size in (*sizes, self.buckets))
        return jd.Batches(
            corpus,
            named_recipe(self.recipe or "xtts", self.vocab, self.settings or ()),
            batch_size=32 if unsized else self.batch_size,
            batch_seconds=self.batch_seconds,
            batch_tokens=self.batch_tokens,
            batch_frames=self.batch_frames,
            pack=self.pack,
            max_segments=self.max_segments,
            batch_multiple=self.batch_multiple,
            max_shapes=8 if self.max_shapes is None else self.max_shapes,
            buckets=self.buckets,
            weights=weights,
            epochs=self.epochs,
            seed=self.seed,
        )

    def advice(self, batches: "jd.Batches") -> str:
        """A line for the user if characters stand in for tokens, and otherwise nothing."""
        if getattr(batches.stream.plan.recipe, "tokenizer", None) is stand_in_tokenizer():
            return "\nTokens are characters here. Pass --vocab to count real ones.\n"
        return ""

    def _weights(self) -> "jd.Weights | str | None":
        if self.weights not in ("auto", "none"):
            temperature = math.inf if self.temperature is None else self.temperature
            unit = one_of("--weight-unit", self.weight_unit or "rows", ("rows", "seconds"))
            return jd.Weights(self.weights, temperature, unit=unit)
        if self.temperature is not None or self.weight_unit is not None:
            flag = "--weight-unit" if self.temperature is None else "--temperature"
            raise OptionError(f"{flag} needs --weights with a column, such as --weights language.")
        return None if self.weights == "none" else "auto"
