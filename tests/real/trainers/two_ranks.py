"""Runs both trainers on two gloo ranks, and writes what each saw to RANK.json in a folder.

    python -m tests.real.trainers.two_ranks FOLDER

The ranks are forked, so that the libraries are imported once.
"""

import json
import os
import sys
from pathlib import Path

import lightning  # noqa: F401
import torch

import jaxtts_data as jd

from .language_models import NotingTrainer, fit_with_lightning, packed, padded, tiny


def with_trainer(corpus, folder):
    runs = {}
    for name, checkpoint in ("whole", None), ("resumed", str(folder / "checkpoint-1")):
        trainer = NotingTrainer(folder, packed(corpus), gradient_accumulation_steps=2)
        trainer.train(checkpoint)
        runs[name] = {"seen": trainer.seen, "history": trainer.history()}
        torch.distributed.barrier()
    return runs


def without_dropout(corpus, folder):
    """What must not depend on the number of ranks."""

    def count(prediction):
        return {"rows": len(prediction.predictions), "labels": (prediction.label_ids >= 0).sum()}

    model, options = tiny(initializer_range=0.3), {"compute_metrics": count}
    batches = padded(corpus, max_shapes=1)
    trainer = NotingTrainer(
        folder, batches, batches, model, options, max_steps=3, gradient_accumulation_steps=2
    )
    trainer.train()
    metrics = trainer.evaluate() | trainer.evaluate(packed(corpus), metric_key_prefix="packed")
    names = ("eval_loss", "eval_rows", "eval_labels", "packed_loss", "packed_labels")
    losses = {f"step {step}": loss for step, _, loss, _ in trainer.history()}
    return losses | {name: metrics[name] for name in names}


def with_lightning(corpus, folder):
    options = {"max_epochs": 2, "devices": 2, "strategy": "ddp"}
    whole = fit_with_lightning(folder, packed(corpus), **options)
    resumed = fit_with_lightning(folder / "on", packed(corpus), folder / "step=2.ckpt", **options)
    return {"whole": whole, "resumed": resumed}


def run(rank, folder):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank)}
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    corpus, parts = jd.Corpus(folder / "corpus"), (with_trainer, without_dropout, with_lightning)
    results = {part.__name__: part(corpus, folder / part.__name__) for part in parts}
    (folder / f"{rank}.json").write_text(json.dumps(results))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run, (Path(sys.argv[1]),), 2, start_method="fork")
