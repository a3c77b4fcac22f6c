"""Tiny language models, their batches, and runs of both trainers that note what they saw."""

import re
from pathlib import Path

import numpy as np
import torch
import transformers

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

GUIDE = Path(__file__).parents[3] / "docs/guides/trainers.md"
RECIPE = jd.recipes.CodecLM(
    tokenizer=jd.text.CharacterTokenizer(), layout="flat", codebooks=2, codebook_size=16
)
RECORDS = 23


def block_with(words):
    blocks = re.findall(r"^```py\n(.*?)^```$", GUIDE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    (block,) = [block for block in blocks if words in block]
    return block


def write_codes(folder):
    rng = np.random.default_rng(0)
    utterances = [
        Utterance(f"r{n}", text="a " * (n % 3) + "b.", arrays={"code": rng.integers(16, size=size)})
        for n in range(RECORDS)
        for size in [(2, 3 + n % 9)]
    ]
    jd.converters.write(utterances, folder, workers=0)
    return jd.Corpus(folder)


def tiny(kind="llama", **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    if kind not in ("bloom", "gpt2"):
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 2}
    ids = {"vocab_size": RECIPE.vocab_size, "bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **sizes | ids | options)
    return transformers.AutoModelForCausalLM.from_config(config)


def packed(corpus, **options):
    return jd.Batches(corpus, RECIPE, **{"batch_size": 2, "pack": 64, "epochs": 1} | options)


def padded(corpus, **options):
    return jd.Batches(corpus, RECIPE, **{"batch_size": 5, "epochs": 1, "max_shapes": 2} | options)


def records_of(batch):
    return batch["record_id"][batch["record_id"] >= 0].tolist()


def mean_loss(model, corpus):
    """Over all labels, from each example alone."""
    with torch.no_grad():
        alone = list(jd.torch.loader(padded(corpus, batch_size=1), rank=0, world_size=1))
        losses = [model.eval()(b["input_ids"], labels=b["labels"]).loss.item() for b in alone]
    return np.average(losses, weights=[int(batch["loss_mask"].sum()) for batch in alone])


class NotingTrainer(jd.torch.Trainer):
    """`seen` has the records of each batch, by the step that it belongs to."""

    def __init__(self, folder, train=None, held_out=None, model=None, options=(), **arguments):
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
        often = {"logging_steps": 1, "save_steps": 1, "num_train_epochs": 2, "learning_rate": 0.01}
        args = transformers.TrainingArguments(str(folder), **quiet | often | arguments)
        model = model or tiny(attention_dropout=0.2, initializer_range=0.3)
        super().__init__(model, args, train_dataset=train, eval_dataset=held_out, **dict(options))
        self.remove_callback(transformers.PrinterCallback)
        self.seen = []

    def training_step(self, model, inputs, *others):
        self.seen.append((self.state.global_step, records_of(inputs)))
        return super().training_step(model, inputs, *others)

    def history(self):
        keys = ("step", "epoch", "loss", "learning_rate")
        return [[log[key] for key in keys] for log in self.state.log_history if "loss" in log]


def fit_with_lightning(folder, batches, checkpoint=None, **options):
    """Runs the guide's module. Returns the step, records and loss of each batch."""
    names, seen = {"jd": jd, "torch": torch}, []
    exec(block_with("class Speaker"), names)
    lightning = names["lightning"]

    class Noting(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            seen.append((trainer.current_epoch, records_of(batch), outputs["loss"].item()))

    saving = lightning.pytorch.callbacks.ModelCheckpoint
    trainer = lightning.Trainer(
        callbacks=[
            Noting(),
            saving(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
            saving(folder, "{epoch}", save_top_k=-1),
        ],
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(names["Speaker"](tiny(initializer_range=0.3), batches), ckpt_path=checkpoint)
    return seen
