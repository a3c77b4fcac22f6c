"""`transformers.Trainer` on `Batches`.

Its own loop takes all epochs to be equally long, and finds its place after a resume by dividing the
step by that length. Here the loader knows both, and the loop is told them before each epoch.
"""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch

from jaxtts_data.base.errors import InputError, OptionError, import_extra
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.torch.data_loader import Loader, loader
from jaxtts_data.torch.epochs import Dealer
from jaxtts_data.torch.packing_check import check_ids, check_row, inputs_for, is_packed, shared_row
from jaxtts_data.torch.sampler import Progress

accelerate: Any = import_extra("accelerate", extra="trainer", purpose="jd.torch.Trainer")
transformers: Any = import_extra("transformers", extra="trainer", purpose="jd.torch.Trainer")

_STATE_FILE = "loader_state.json"
_IGNORED_LABEL = -100
# Were one of these private methods renamed, a resume would go wrong without a word.
_OVERRIDDEN = ("_inner_training_loop", "_init_training_state", "_run_epoch", "_save_checkpoint")


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose `train_dataset` and `eval_dataset` are `Batches`.

    The batches' sizes are global, so the `per_device_*_batch_size` arguments are not used. An epoch
    is one of `jd.torch.loader`'s. Each checkpoint holds that loader's state, as loader_state.json,
    and a resume goes on with the next batch, whatever `ignore_data_skip` says.

    `eval_loss` is the mean over all labels, with each record counted once. Predictions come in the
    order of the batches, not of the corpus.

    Args:
        check_packing: Run `jd.torch.check_packing` before the model first gets a packed batch.
    """

    def __init__(self, *args: Any, check_packing: bool = True, **kwargs: Any) -> None:
        if not all(hasattr(transformers.Trainer, name) for name in _OVERRIDDEN):
            raise OptionError(
                f"jd.torch.Trainer does not work with transformers {transformers.__version__}. "
                'Run: pip install "transformers>=5.15,<5.28"'
            )
        if kwargs.get("data_collator") is not None or any(each is not None for each in args[2:3]):
            raise OptionError("The recipe makes whole batches. Leave data_collator out.")
        super().__init__(*args, **kwargs)
        for name in ("auto_find_batch_size", "batch_eval_metrics"):
            if getattr(self.args, name):
                raise OptionError(f"{name} does not work with Batches. Leave it out.")
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise OptionError(
                "jd.torch.Trainer gives each process rows of its own, so it cannot split tensors "
                "or sequences. Use jd.torch.loader, with the data-parallel rank and world_size."
            )
        if self.args.device.type == "cpu":
            # With DDP it is "cpu:0", to which transformers 5.15 cannot load a checkpoint.
            self.args._setup_devices = torch.device("cpu")  # noqa: SLF001
        self._must_check = check_packing
        self._checkpoint: Path | None = None
        self._loader: Loader | None = None
        self._loader_state: dict[str, Any] = {}
        self._evaluated: Batches | None = None
        self._weighted_losses: list[tuple[float, float]] = []
        self.callback_handler.callbacks.insert(0, _AfterStep(self._note_step))
        # A mistake in these should not wait for the first evaluation.
        held_out = self.eval_dataset
        for batches in held_out.values() if isinstance(held_out, dict) else [held_out]:
            if batches is not None:
                self.get_test_dataloader(batches)

    def get_train_dataloader(self) -> Loader:
        """A new loader of `train_dataset`."""
        return self._loader_of(self.train_dataset)

    def get_eval_dataloader(self, eval_dataset: str | Batches | None = None) -> Loader:
        """A new loader of some batches, of `eval_dataset`, or of its entry of that name."""
        if isinstance(eval_dataset, str):
            return self.get_test_dataloader(self.eval_dataset[eval_dataset])
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: Batches) -> Loader:
        """A new loader of batches that hold each record once."""
        made = self._loader_of(test_dataset)
        if [stage.options.epochs for stage in stream_of(test_dataset).stages] != [1]:
            raise OptionError(
                "Evaluation takes each record once. Make its Batches with epochs=1, and no stages."
            )
        self._evaluated = test_dataset
        return made

    def _loader_of(self, batches: Batches) -> Loader:
        if not isinstance(batches, Batches):
            raise OptionError(
                "jd.torch.Trainer's datasets are Batches(corpus, recipe, ...), "
                f"not {type(batches).__name__}."
            )
        if self.args.n_gpu > 1 and is_packed(batches):
            raise OptionError(
                "On several GPUs in one process, a packed batch's boundaries would be cut up. "
                "Start a process for each with torchrun, or choose one with CUDA_VISIBLE_DEVICES."
            )
        return loader(
            batches,
            rank=self.args.process_index,
            world_size=self.args.world_size,
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory and self.args.device.type == "cuda",
        )

    def _check_packing(self, batches: Batches) -> None:
        if self._must_check and (row := shared_row(batches)) is not None:
            check_row(self.model, row)
            self._must_check = False

    def _prepare_inputs(self, inputs: dict[str, Any]) -> Any:
        check_ids(self.model, inputs)
        if self.args.remove_unused_columns:
            # A `compute_loss_func` takes the labels, though the model may not.
            kept = [*self.label_names, *(["labels"] if self.compute_loss_func else [])]
            inputs = inputs_for(self.model, inputs) | {k: inputs[k] for k in kept if k in inputs}
        return super()._prepare_inputs(inputs)

    # Training

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        checkpoint = kwargs["resume_from_checkpoint"]
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        try:
            return super()._inner_training_loop(*args, **kwargs)
        finally:
            if self._loader is not None:
                self._loader.close()

    def set_initial_training_values(self, args: Any, dataloader: Loader) -> tuple[int, ...]:
        """Restores the loader, and counts the run's steps and epochs from its place on."""
        self._loader, step = dataloader, self._restore(dataloader)
        self._loader_state = dataloader.state_dict()
        dealer = Dealer(self.train_dataset, args.process_index, args.world_size, static=False)
        epoch, length = dataloader.epoch, len(dataloader)
        step -= self._updates(length) - self._updates(self._batches_left())
        while step < args.max_steps if args.max_steps > 0 else epoch < args.num_train_epochs:
            share = 1 if args.max_steps > 0 else min(1, args.num_train_epochs - epoch)
            step += math.ceil(round(share * self._updates(dealer.count(epoch)), 6))
            epoch += 1
        steps, updates = args.max_steps if args.max_steps > 0 else step, self._updates(length)
        a_step = dealer.records / updates  # Only the logs use this mean.
        return epoch, updates, dealer.records, round(steps * a_step), round(a_step), length, steps

    def _restore(self, fresh: Loader) -> int:
        """Moves a loader to the checkpoint's place, and returns the checkpoint's step."""
        if self._checkpoint is None:
            return 0
        file = self._checkpoint / _STATE_FILE
        if file.exists():
            try:
                state = json.loads(file.read_bytes())
            except ValueError as error:
                raise InputError(
                    f"{file} is damaged: {error}. Use an earlier checkpoint."
                ) from None
            fresh.load_state_dict(state)
        elif not self.args.ignore_data_skip:
            raise InputError(
                f"{self._checkpoint} has no {_STATE_FILE}, so jd.torch.Trainer did not save it. To "
                "go on from it with the data's first batch, set ignore_data_skip=True."
            )
        saved = transformers.TrainerState.load_from_json(self._checkpoint / "trainer_state.json")
        return int(saved.global_step)

    def _init_training_state(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        super()._init_training_state(*args, **kwargs)
        return cast(Loader, self._loader).epoch, 0  # The loop has no batches to skip.

    def _run_epoch(self, **kwargs: Any) -> None:
        if self.state.global_step >= self.state.max_steps:
            self.control.should_training_stop = True
            return
        self._check_packing(self.train_dataset)
        kwargs["train_dataloader"].set_epoch(kwargs["epoch"])
        left = self._batches_left()
        kwargs |= {"steps_in_epoch": left, "num_update_steps_per_epoch": self._updates(left)}
        super()._run_epoch(**kwargs)

    def _updates(self, batches: int) -> int:
        return math.ceil(batches / int(self.args.gradient_accumulation_steps))

    def _batches_left(self) -> int:
        """In the epoch of the next batch."""
        progress = cast(Progress, cast(Loader, self._loader).sampler)
        return len(progress.rest()) or len(progress)

    def _note_step(self) -> None:
        running = cast(Loader, self._loader)
        self.state.epoch = running.epoch + (1 - self._batches_left() / len(running))
        # A checkpoint on a signal is saved in the middle of a step, whose batches must come again.
        self._loader_state = running.state_dict()

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        # This comes first, so that it is there when older checkpoints are deleted.
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial)) / f"checkpoint-{self.state.global_step}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps(self._loader_state), encoding="utf-8")
        super()._save_checkpoint(model, trial)

    # Evaluation

    def evaluation_loop(
        self,
        dataloader: Loader,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """As in `transformers`, but batches and ranks may differ in their rows and labels."""
        self._weighted_losses, self.gather_function = [], self._gather_rows
        try:
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
        finally:
            dataloader.close()
        if losses := accelerate.utils.gather_object(self._weighted_losses):
            total = math.fsum(loss * weight for loss, weight in losses)
            output.metrics[f"{metric_key_prefix}_loss"] = total / sum(w for _, w in losses)
        return output

    def prediction_step(
        self, model: torch.nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        """As in `transformers`. It also notes what the batch's loss is a mean of."""
        if self._evaluated is not None:  # Only now is the model ready to be called.
            self._check_packing(self._evaluated)
            self._evaluated = None
        real = inputs["record_id"] >= 0
        weight = real.sum()
        if "labels" in inputs:
            if not real.any():  # This rank's records were damaged, and it got filler.
                inputs["labels"].fill_(_IGNORED_LABEL)
            # The loss is scaled by this count where there is one, which may be that of all ranks.
            weight = self._get_num_items_in_batch([inputs], self.args.device)
            weight = inputs["labels"].ne(_IGNORED_LABEL).sum() if weight is None else weight
        loss, logits, labels = super().prediction_step(model, inputs, *args, **kwargs)
        if loss is not None and (count := float(weight.flatten()[0])):
            self._weighted_losses.append((float(loss), count))
        return loss, logits, labels

    def _gather_rows(self, tensors: Any) -> Any:
        """All ranks' rows, of which each may have another number."""

        def gather(rows: torch.Tensor) -> torch.Tensor:
            counts = self.accelerator.gather(torch.tensor([len(rows)], device=rows.device)).tolist()
            padded = self.accelerator.gather(self.accelerator.pad_across_processes(rows))
            parts = zip(padded.split(max(counts)), counts, strict=True)
            return torch.cat([part[:count] for part, count in parts])

        return accelerate.utils.recursively_apply(gather, tensors)


class _AfterStep(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._call()
