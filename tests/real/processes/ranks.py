"""One rank of a real run: `python ranks.py CORPUS FOLDER`, with torchrun's variables set."""

import gc
import json
import os
import sys
from pathlib import Path

import accelerate
import jax
import torch
from torch.nn.parallel import DistributedDataParallel

import jaxtts_data as jd


def train(model, batch, backward, optimizer):
    optimizer.zero_grad()
    backward(model(batch["audio"][:, :8]).square().mean())
    optimizer.step()
    return batch["record_id"].tolist()


def with_ddp(batches):
    loader = jd.torch.loader(batches)
    model = DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    epochs = [[train(model, b, torch.Tensor.backward, optimizer) for b in loader] for _ in range(2)]
    return {"epochs": epochs, "length": len(loader), "weights": model.module.weight.tolist()}


def with_accelerate(batches, folder):
    accelerator = accelerate.Accelerator(cpu=True)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loader = jd.torch.loader(batches, device=accelerator.device)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    accelerator.register_for_checkpointing(loader)
    epoch = []
    for batch in loader:
        epoch.append(train(model, batch, accelerator.backward, optimizer))
        if len(epoch) == 2:
            accelerator.save_state(folder / "checkpoint")
    accelerator.wait_for_everyone()
    accelerator.load_state(folder / "checkpoint")
    return {"epoch": epoch, "resumed": [batch["record_id"].tolist() for batch in loader]}


def with_schedule(batches, *, sized_from_loader=True, prepare_loader=True, **options):
    """The learning rate after each step of an epoch, or the refusal."""
    accelerator = accelerate.Accelerator(cpu=True, **options)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    loader = jd.torch.loader(batches)
    steps = len(loader) if sized_from_loader else 28
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / steps))
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    loader = accelerator.prepare(loader) if prepare_loader else loader
    rates = []
    try:
        # A progress bar asks for the length too.
        for _, batch in zip(range(len(loader)), loader, strict=True):
            train(model, batch, accelerator.backward, optimizer)
            scheduler.step()
            rates += scheduler.get_last_lr()
    except jd.OptionError as error:
        return f"after {len(rates)} steps: {error}"
    return rates


def has_backend():
    """JAX refuses to change its number of devices once a backend has started."""
    try:
        jax.config.update("jax_num_cpu_devices", 7)
    except RuntimeError:
        return True
    return False


def main(corpus, folder):
    corpus = jd.Corpus(corpus).split(3)[0]
    recipe = jd.recipes.TextToSpeech(mel=jd.features.Mel.coqui())
    batches = jd.Batches(corpus, recipe, batch_size=8, max_shapes=1, epochs=1)
    too_early = jd.torch.loader(batches)
    rank = int(os.environ["RANK"])
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    result = {"ddp": with_ddp(batches), "accelerate": with_accelerate(batches, folder)}
    plain = jd.Batches(corpus, jd.recipes.TextToSpeech(), batch_size=8, max_shapes=1, epochs=1)
    split = accelerate.DataLoaderConfiguration(split_batches=True)
    result["schedules"] = {
        "default": with_schedule(plain),
        "loader not prepared": with_schedule(plain, prepare_loader=False),
        "split": with_schedule(plain, dataloader_config=split),
        "unlinked": with_schedule(plain, step_scheduler_with_optimizer=False),
        "fixed length": with_schedule(plain, sized_from_loader=False),
    }
    try:
        iter(too_early)
    except jd.OptionError as error:
        result["too_early"] = str(error)
    result["backends"] = has_backend()
    (folder / f"{rank}.json").write_text(json.dumps(result))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return iter(jd.torch.loader(batches, num_workers=rank))


if __name__ == "__main__":
    gc.freeze()
    # The script ends in the middle of an epoch: of threads on rank 0, and of a worker on rank 1.
    unfinished = main(sys.argv[1], Path(sys.argv[2]))
    next(unfinished)
