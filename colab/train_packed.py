"""Trains a small language model over codec tokens on packed rows, with one compiled step.

    pip install ".[examples,codes]"
    jaxtts-data compute data/ljspeech codes
    python colab/train_packed.py data/ljspeech --checkpoints runs/packed

It resumes on any mesh of devices, with the loop of train_flax.py, which must lie beside it. The
model is a toy. What packing changes is in `Transformer.__call__`: the positions and the mask.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh
from train_flax import Batch, OnStep, Steps, Sums, all_devices, fit, run_command, split, steps_for

import jaxtts_data as jd

RECIPE = jd.recipes.CodecLM(tokenizer=jd.text.CharacterTokenizer(), layout="flat", codebooks=1)
HEADS = 2
LAYERS = 2


class Block(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.attention_norm = nnx.LayerNorm(width, rngs=rngs)
        self.attention_in = nnx.Linear(width, 3 * width, rngs=rngs)
        self.attention_out = nnx.Linear(width, width, rngs=rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array | None) -> jax.Array:
        heads = self.attention_in(self.attention_norm(x)).reshape(*x.shape[:2], HEADS, -1)
        query, key, value = jnp.split(heads, 3, axis=-1)
        attended = jax.nn.dot_product_attention(query, key, value, mask=mask, is_causal=True)
        x = x + self.attention_out(attended.reshape(x.shape))
        return x + self.down(nnx.gelu(self.up(self.norm(x))))


class Transformer(nnx.Module):
    def __init__(self, vocab_size: int, width: int, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(vocab_size, width, rngs=rngs)
        self.blocks = nnx.Sequential(*(Block(width, rngs) for _ in range(LAYERS)))
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.project = nnx.Linear(width, vocab_size, rngs=rngs)

    def __call__(self, batch: Batch) -> jax.Array:
        """The logits of each position's next token. It takes packed rows or unpacked ones."""
        x = self.embed(batch["tokens"])
        if "tokens_segment_ids" in batch:
            # Each example counts its positions from 0, and attends to itself alone.
            positions = batch["tokens_positions"]
            mask = jd.attention_mask(batch["tokens_segment_ids"])
        else:
            # Padding comes last, so causal attention never sees it.
            positions, mask = jnp.arange(x.shape[1]), None
        x = x * x.shape[-1] ** 0.5 + sinusoids(positions, x.shape[-1])
        for block in self.blocks.layers:
            x = block(x, mask)
        return self.project(self.norm(x))


def sinusoids(positions: jax.Array, width: int) -> jax.Array:
    angles = positions[..., None] / 10_000 ** jnp.linspace(0, 1, width // 2)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


def token_errors(model: Transformer, batch: Batch) -> Sums:
    """An example's first token is never in `loss_mask`, so the shift joins no two examples."""
    targets, mask = batch["tokens"][:, 1:], batch["loss_mask"][:, 1:]
    error = optax.softmax_cross_entropy_with_integer_labels(model(batch)[:, :-1], targets)
    records = batch["example_mask"].sum()
    return {"error": (error * mask).sum(), "tokens": mask.sum(), "records": records}


def make_steps(mesh: Mesh, width: int, recipe: jd.recipes.CodecLM = RECIPE) -> Steps:
    model = Transformer(recipe.vocab_size, width, nnx.Rngs(0))
    return steps_for(mesh, model, token_errors, per="tokens")


def train(
    corpus: jd.Corpus,
    checkpoints: Path | str,
    *,
    steps: int = 300,
    batch_size: int = 8,
    pack: int = 1024,
    codebook_size: int = 1024,
    width: int = 128,
    save_every: int = 100,
    workers: int = 0,
    mesh: Mesh | None = None,
    on_step: OnStep = lambda step, batch, loss: None,
) -> dict[str, float]:
    """Trains up to `steps`, from the last checkpoint if there is one. Returns the evaluation."""
    mesh, (training, validation) = mesh or all_devices(), split(corpus)
    recipe = dataclasses.replace(RECIPE, codebook_size=codebook_size)
    sizes: dict[str, Any] = {"batch_size": batch_size, "pack": pack}
    total = fit(
        make_steps(mesh, width, recipe),
        jd.Batches(training, recipe, **sizes, seed=0),
        jd.Batches(validation, dataclasses.replace(recipe, train=False), **sizes, epochs=1),
        checkpoints,
        mesh=mesh,
        steps=steps,
        save_every=save_every,
        workers=workers,
        on_step=on_step,
    )
    return {"loss": total["error"] / total["tokens"], "records": total["records"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pack", type=int, default=1024, help="the tokens in a row")
    parser.add_argument("--codebook-size", type=int, default=1024, help="2048 for Mimi")
    run_command(parser, train)


if __name__ == "__main__":
    main()
