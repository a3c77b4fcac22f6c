"""Trains a small language model over codec tokens on packed rows, with one compiled step.

    pip install ".[examples,codes]"
    jaxtts-data compute data/ljspeech codes
    python colab/train_packed.py data/ljspeech --checkpoints runs/packed

On a few short clips it learns them by heart, and can say one back:

    jaxtts-data compute data/few codes --model kyutai/mimi
    python colab/train_packed.py data/few --checkpoints runs/few --codebook-size 2048 \\
        --codebooks 8 --batch-size 2 --say "The text of a clip."

It resumes on any mesh of devices, with the loop of loop.py, which must lie beside it. The model
is a toy. What packing changes is in `Transformer.__call__`: the positions and the mask.
"""

import dataclasses
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import loop
import numpy as np
import optax
import soundfile
from flax import nnx
from jax.sharding import Mesh
from loop import Batch, OnStep, Steps, Sums, all_devices

import jaxtts_data as jd

RECIPE = jd.recipes.CodecLM(tokenizer=jd.text.CharacterTokenizer(), layout="flat", codebooks=1)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1), optax.adamw(3e-3))
MIMI = "kyutai/mimi"
TEMPERATURE = 0.5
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


def token_errors(model: Transformer, batch: Batch, step: jax.Array | None = None) -> Sums:
    """An example's first token is never in `loss_mask`, so the shift joins no two examples."""
    targets, mask = batch["tokens"][:, 1:], batch["loss_mask"][:, 1:]
    error = optax.softmax_cross_entropy_with_integer_labels(model(batch)[:, :-1], targets)
    records = batch["example_mask"].sum()
    return {"error": (error * mask).sum(), "tokens": mask.sum(), "records": records}


def loss_of(sums: Sums) -> jax.Array:
    return sums["error"] / jnp.maximum(sums["tokens"], 1)


def make_model(width: int, recipe: jd.recipes.CodecLM = RECIPE) -> Transformer:
    return Transformer(recipe.vocab_size, width, nnx.Rngs(0))


def make_steps(mesh: Mesh, model: Transformer) -> Steps:
    return loop.steps_for(mesh, model, token_errors, loss_of, OPTIMIZER)


def generate(model: Transformer, recipe: jd.recipes.CodecLM, text: str, frames: int) -> np.ndarray:
    """Samples the codes of a text, (codebooks, frames), up to the speech's end or to `frames`."""
    start, rng = recipe.to_tokens(text), np.random.default_rng(0)
    tokens = np.pad(start, (0, frames * recipe.codebooks))  # One shape, so one compilation.
    graph, params = nnx.split(model)

    @jax.jit
    def logits_at(params: Any, tokens: jax.Array, place: int) -> jax.Array:
        return nnx.merge(graph, params)({"tokens": tokens[None]})[0, place - 1]

    for place in range(len(start), len(tokens)):
        if not len(ids := recipe.next_ids(tokens[:place])):
            return recipe.to_codes(tokens[:place])
        logits = np.asarray(logits_at(params, tokens, place))[ids]
        tokens[place] = ids[np.argmax(logits / TEMPERATURE + rng.gumbel(size=len(ids)))]
    return recipe.to_codes(tokens)


def decode(codes: np.ndarray) -> np.ndarray:
    """Mimi's samples for its codes, at 24 kHz."""
    import torch
    import transformers

    with torch.no_grad():
        decoded = transformers.MimiModel.from_pretrained(MIMI).decode(
            torch.tensor(codes[None]).long()
        )
    return decoded.audio_values[0, 0].numpy()


def train(
    corpus: jd.Corpus,
    checkpoints: Path | str,
    *,
    steps: int = 300,
    batch_size: int = 8,
    pack: int = 1024,
    recipe: jd.recipes.CodecLM = RECIPE,
    width: int = 128,
    save_every: int = 100,
    workers: int = 0,
    mesh: Mesh | None = None,
    on_step: OnStep = lambda step, batch, loss: None,
) -> tuple[Transformer, dict[str, float]]:
    """Trains up to `steps`, from the last checkpoint if there is one, and evaluates the model."""
    mesh, (training, validation) = mesh or all_devices(), loop.split(corpus)
    model = make_model(width, recipe)
    sizes: dict[str, Any] = {"batch_size": batch_size, "pack": pack}
    params, total = loop.fit(
        make_steps(mesh, model),
        jd.Batches(training, recipe, **sizes, seed=0),
        jd.Batches(validation, dataclasses.replace(recipe, train=False), **sizes, epochs=1),
        checkpoints,
        mesh=mesh,
        steps=steps,
        save_every=save_every,
        workers=workers,
        on_step=on_step,
    )
    nnx.update(model, jax.device_put(params))
    return model, {"loss": float(loss_of(total)), "records": total["records"]}


def main() -> None:
    parser = loop.command_line(__doc__, steps=300, batch_size=8)
    parser.add_argument("--pack", type=int, default=1024, help="the tokens in a row")
    parser.add_argument("--codebook-size", type=int, default=1024, help="2048 for Mimi")
    parser.add_argument("--codebooks", type=int, default=1, help="how many to train on")
    parser.add_argument("--width", type=int, default=128, help="of the model")
    with loop.options_of(parser) as options:
        corpus, text, wav = jd.Corpus(options.pop("corpus")), options.pop("say"), options.pop("wav")
        sizes = {name: options.pop(name) for name in ("codebooks", "codebook_size")}
        recipe = dataclasses.replace(RECIPE, **sizes)
        if text and jd.recipes.ArrayInfo(corpus, "code").frame_rates != [12.5]:
            parser.error(f"--say needs Mimi's codes. Compute them with --model {MIMI}.")
        if text and not (find_spec("torch") and find_spec("transformers")):
            parser.error('--say needs torch and transformers. Run: pip install ".[codes]"')
        model, result = train(corpus, **options, recipe=recipe, on_step=loop.log_every(25))
        if text and jax.process_index() == 0:
            codes = generate(model, recipe, text, frames=options["pack"] // recipe.codebooks)
            soundfile.write(wav, decode(codes), 24000, format="WAV")
            print(f"Said it in {wav}.")
    print(f"evaluation on {result['records']} records: loss {result['loss']:.3f}")


if __name__ == "__main__":
    main()
