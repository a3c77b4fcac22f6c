"""One rank of a real run: `python ranks.py CORPUS FOLDER`, with torchrun's variables set."""

import json
import os
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from jax._src import xla_bridge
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
    accelerator = Accelerator(cpu=True)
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


def main(corpus, folder):
    corpus = jd.Corpus(corpus).split(3)[0]
    recipe = jd.recipes.TextToSpeech(mel=jd.features.Mel.coqui())
    batches = jd.Batches(corpus, recipe, batch_size=8, max_shapes=1, epochs=1)
    too_early = jd.torch.loader(batches)
    rank = int(os.environ["RANK"])
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    result = {"ddp": with_ddp(batches), "accelerate": with_accelerate(batches, folder)}
    try:
        iter(too_early)
    except jd.OptionError as error:
        result["too_early"] = str(error)
    result["backends"] = xla_bridge.backends_are_initialized()
    (folder / f"{rank}.json").write_text(json.dumps(result))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return iter(jd.torch.loader(batches, num_workers=rank))


if __name__ == "__main__":
    # The script ends in the middle of an epoch: of threads on rank 0, and of a worker on rank 1.
    unfinished = main(sys.argv[1], Path(sys.argv[2]))
    next(unfinished)
