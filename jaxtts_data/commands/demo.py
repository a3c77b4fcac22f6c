"""The main path from end to end, measured: convert, plan, load, and run a jitted step."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxtts_data as jd
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, one_line
from jaxtts_data.batches.report import Report
from jaxtts_data.commands.convert import convert
from jaxtts_data.commands.synthesize import synthesize
from jaxtts_data.corpus.manifest import MANIFEST, UNFINISHED
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.urls import locate


@dataclass(frozen=True, repr=False)
class Demo:
    """What `demo` measured.

    Attributes:
        shapes: The shapes of `wav` and `padded_text` that the step saw.
        dynamic_shapes: How many shapes the same batches would have, if padded to their longest row.
        padding: The share of the audio samples that were padding.
        clips_per_second: Of the loader alone, over the same steps.
    """

    source: str
    report: Report
    steps: int
    device: str
    shapes: list[tuple[tuple[int, ...], tuple[int, ...]]]
    compilations: int
    dynamic_shapes: int
    padding: float
    clips_per_second: float
    audio_seconds_per_second: float

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"{one_line(self.source)}\n\n{self.report}\n",
                f"Ran {counted(self.steps, 'jitted step')} on {self.device}, with these shapes:",
                *(f"  wav {wav}, padded_text {text}" for wav, text in self.shapes),
                f"\nCompilations: {self.compilations} "
                f"(padding each batch to its longest row would have taken {self.dynamic_shapes})",
                f"Audio padding: {self.padding:.1%}",
                f"Loading speed: {self.clips_per_second:,.0f} clips a second, "
                f"{self.audio_seconds_per_second:,.0f} times real time",
            ]
        )


def demo(folder: StrPath | None = None, *, steps: int = 200) -> Demo:
    """Feeds XTTS batches to a jitted step, and returns what it measured.

    Args:
        folder: A corpus, or a source that `convert` can read. By default it makes one up.
    """
    whole("steps", steps)
    with tempfile.TemporaryDirectory(prefix="jaxtts-demo-") as scratch:
        path = synthesize(Path(scratch, "source")) if folder is None else locate(folder).for_users()
        name = "a made-up corpus" if folder is None else str(folder)
        if (path / MANIFEST).exists() or (path / UNFINISHED).exists():
            return _run(jd.Corpus(path), f"Opened {name}.", steps)
        convert(path, Path(scratch, "corpus"))
        return _run(jd.Corpus(Path(scratch, "corpus")), f"Converted {name}.", steps)


def _run(corpus: jd.Corpus, source: str, steps: int) -> Demo:
    # Characters stand in for a vocabulary file. There are about twice as many as XTTS's tokens.
    texts = corpus.column("text").slice(0, 100_000).to_pylist()
    tokenizer = jd.text.CharacterTokenizer.from_texts(texts)
    recipe = jd.recipes.XTTS(tokenizer=tokenizer, max_text_length=400)
    batches = jd.Batches(corpus, recipe, batch_size=max(1, min(8, len(corpus) // 4)))
    shapes = []

    @jax.jit
    def step(batch: dict[str, jax.Array]) -> jax.Array:
        shapes.append((batch["wav"].shape, batch["padded_text"].shape))  # Runs only when tracing.
        return jnp.sqrt(jnp.sum(batch["wav"] ** 2) / jnp.sum(batch["wav_lengths"]))

    real_samples = padded_samples = clips = 0
    longest = set()
    with iter(jd.loader(batches)) as stream:
        for _, batch in zip(range(steps), stream, strict=False):
            step(batch).block_until_ready()
            real_samples += int(batch["wav_lengths"].sum())
            padded_samples += batch["wav"].size
            clips += len(batch["wav"])
            longest.add((batch["wav_lengths"].max(), batch["text_lengths"].max()))
    with iter(jd.loader(batches)) as stream:
        start = time.perf_counter()
        for _ in range(steps):
            next(stream)
        seconds = time.perf_counter() - start
    return Demo(
        source=source,
        report=batches.report(),
        steps=steps,
        device=jax.devices()[0].device_kind,
        shapes=sorted(shapes),
        compilations=len(shapes),
        dynamic_shapes=len(longest),
        padding=1 - real_samples / padded_samples,
        clips_per_second=clips / seconds,
        audio_seconds_per_second=real_samples / recipe.sample_rate / seconds,
    )
