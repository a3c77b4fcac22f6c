"""`jd.torch.Trainer`, the check of packing and Lightning, with tiny models of `transformers`."""

import json
from unittest import mock

import pytest
import torch
import transformers

import jaxtts_data as jd

from ...support import first, flip_bit
from .language_models import (
    RECORDS,
    NotingTrainer,
    block_with,
    fit_with_lightning,
    mean_loss,
    packed,
    padded,
    tiny,
    write_codes,
)

# The trainers warn of much that is not ours to mend.
pytestmark = pytest.mark.filterwarnings("ignore", "error:::jaxtts_data")

STREAMS = {
    "packed": packed,
    "endless": lambda corpus: padded(corpus, epochs=None),
    "growing": lambda corpus: padded(first(corpus, 10)).then(packed(corpus), at=1, epoch=1),
    "shrinking": lambda corpus: packed(corpus, epochs=None).then(
        padded(first(corpus, 10), epochs=None), at=3
    ),
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_codes(tmp_path_factory.mktemp("codes") / "corpus")


def epochs_of(batches, count):
    loader = jd.torch.loader(batches)
    return [[b["record_id"][b["record_id"] >= 0].tolist() for b in loader] for _ in range(count)]


@pytest.mark.parametrize(
    ("stream", "accumulated"), [("packed", 2), ("endless", 3), ("growing", 2), ("shrinking", 1)]
)
def test_a_run_resumes_from_every_step_with_the_same_losses(corpus, tmp_path, stream, accumulated):
    batches = STREAMS[stream](corpus)
    options = {"gradient_accumulation_steps": accumulated, "num_train_epochs": 3}
    whole = NotingTrainer(tmp_path, batches, **options)
    whole.train()
    epochs = epochs_of(batches, 3)
    assert [ids for _, ids in whole.seen] == [ids for epoch in epochs for ids in epoch]
    steps = sum(-(-len(epoch) // accumulated) for epoch in epochs)
    assert (whole.state.global_step, whole.state.max_steps, whole.state.epoch) == (steps, steps, 3)
    for step in range(1, steps + 1):
        # The usual way around a slow resume must not start the data again.
        options |= {"save_strategy": "no", "ignore_data_skip": step % 2 == 0}
        resumed = NotingTrainer(tmp_path, batches, **options)
        resumed.train(str(tmp_path / f"checkpoint-{step}"))
        assert resumed.seen == [seen for seen in whole.seen if seen[0] >= step]
        assert resumed.history() == whole.history()


@pytest.mark.parametrize("stream", [packed, padded])
def test_a_model_that_cannot_embed_the_ids_is_refused(corpus, tmp_path, stream):
    with pytest.raises(jd.OptionError, match="resize_token_embeddings"):
        NotingTrainer(tmp_path, stream(corpus), model=tiny(vocab_size=100)).train()
    stacked = jd.recipes.CodecLM(tokenizer=jd.text.CharacterTokenizer(), layout="stacked")
    batches = jd.Batches(corpus, stacked, batch_size=2, pack=64 if stream is packed else None)
    with pytest.raises(jd.OptionError, match='layout="flat"'):
        NotingTrainer(tmp_path, batches).train()


def test_a_run_goes_on_with_a_new_stage_and_refuses_other_changes(corpus, tmp_path):
    start = padded(first(corpus, 15), batch_size=3)
    before = NotingTrainer(tmp_path, start, max_steps=2, gradient_accumulation_steps=2)
    before.train()
    with pytest.raises(jd.OptionError, match="another stream"):
        NotingTrainer(tmp_path, packed(corpus)).train(True)
    state = json.loads((tmp_path / "checkpoint-2/loader_state.json").read_text())
    both = start.then(packed(corpus), at=state["step"], epoch=state["epoch"])
    after = NotingTrainer(tmp_path, both, num_train_epochs=1)
    after.train(True)
    assert sorted(n for _, ids in before.seen + after.seen for n in ids) == list(range(RECORDS))
    assert after.state.global_step == after.state.max_steps


@pytest.mark.parametrize(
    ("length", "steps"), [({"max_steps": 7}, 7), ({"num_train_epochs": 1.5}, 6)]
)
def test_a_run_can_end_in_the_middle_of_an_epoch(corpus, tmp_path, length, steps):
    batches = padded(first(corpus, 20), max_shapes=1)
    for checkpoint in (None, True):  # A finished run takes no more steps.
        trainer = NotingTrainer(tmp_path, batches, **length)
        trainer.train(checkpoint)
        assert len(trainer.seen) == (0 if checkpoint else steps)
        assert trainer.state.epoch == steps / 4


def test_a_checkpoint_without_a_readable_place_is_refused(corpus, tmp_path):
    NotingTrainer(tmp_path, packed(corpus), max_steps=1).train()
    file = tmp_path / "checkpoint-1/loader_state.json"
    file.write_text("{")
    with pytest.raises(jd.InputError, match=r"loader_state\.json is damaged"):
        NotingTrainer(tmp_path, packed(corpus)).train(True)
    file.unlink()
    with pytest.raises(jd.InputError, match="set ignore_data_skip=True"):
        NotingTrainer(tmp_path, packed(corpus)).train(True)
    anew = NotingTrainer(tmp_path, packed(corpus), max_steps=2, ignore_data_skip=True)
    anew.train(True)
    assert anew.seen == [(1, epochs_of(packed(corpus), 1)[0][0])]


def test_the_evaluation_loss_is_the_mean_over_all_labels(corpus, tmp_path):
    held_out = {"packed": packed(corpus), "padded": padded(corpus)}
    trainer = NotingTrainer(tmp_path, packed(corpus), held_out, max_steps=2, eval_strategy="steps")
    trainer.train()
    logs = {key: value for log in trainer.state.log_history for key, value in log.items()}
    wanted = pytest.approx(mean_loss(trainer.model, corpus), rel=1e-6)
    assert logs["eval_packed_loss"] == wanted
    assert logs["eval_padded_loss"] == wanted
    assert len(trainer.predict(padded(corpus)).predictions) == RECORDS


def test_the_filler_for_a_damaged_record_is_not_evaluated(tmp_path):
    corpus = write_codes(tmp_path / "corpus")
    flip_bit(tmp_path / "corpus", corpus[8]["code"].tobytes())
    corpus = jd.Corpus(tmp_path / "corpus")
    trainer = NotingTrainer(tmp_path, held_out=padded(corpus, batch_size=1, on_error="mask"))
    wanted = mean_loss(trainer.model, corpus.select(positions=[*range(8), *range(9, RECORDS)]))
    assert trainer.evaluate()["eval_loss"] == pytest.approx(wanted, rel=1e-6)


def test_epochs_of_different_lengths_each_end_with_an_evaluation_and_a_checkpoint(corpus, tmp_path):
    batches, by_epoch = STREAMS["growing"](corpus), {"eval_strategy": "epoch"}
    whole = NotingTrainer(tmp_path, batches, packed(corpus), save_strategy="epoch", **by_epoch)
    whole.train()
    ends = [(log["epoch"], log["step"]) for log in whole.state.log_history if "eval_loss" in log]
    one, two = map(len, epochs_of(batches, 2))
    assert ends == [(1, one), (2, one + two)]
    resumed = NotingTrainer(tmp_path, batches)
    resumed.train(str(tmp_path / f"checkpoint-{one}"))
    assert resumed.history() == whole.history()


def test_mistakes_are_refused_before_training(corpus, tmp_path):
    for arguments, message in [
        ({"held_out": packed(corpus, epochs=None)}, "epochs=1"),
        ({"held_out": packed(corpus, epochs=2)}, "epochs=1"),
        ({"held_out": corpus}, "are Batches.*not Corpus"),
        ({"options": {"data_collator": list}}, "Leave data_collator out"),
        ({"auto_find_batch_size": True}, "auto_find_batch_size"),
    ]:
        with pytest.raises(jd.OptionError, match=message):
            NotingTrainer(tmp_path, packed(corpus), **arguments)


SAFE = {
    "llama": {},
    "qwen3": {"head_dim": 8},
    "gemma3_text": {"head_dim": 8},
    "gpt2": {},
    "mixtral": {"num_local_experts": 4},
}


@pytest.mark.parametrize("kind", SAFE)
@torch.no_grad()
def test_a_packed_batch_is_safe_as_it_is(corpus, kind):
    model = tiny(kind, initializer_range=0.3, **SAFE[kind])
    random_state = torch.get_rng_state()
    jd.torch.check_packing(model, packed(corpus))
    assert model.training
    assert torch.equal(torch.get_rng_state(), random_state)
    (batch,) = jd.torch.loader(packed(corpus, batch_size=16))
    assert model.eval()(**batch).loss.item() == pytest.approx(mean_loss(model, corpus), rel=1e-5)
    jd.torch.check_packing(model.bfloat16(), packed(corpus))


class Faulty(torch.nn.Module):
    """A Llama whose every position gets a little of the token before it, or of its own place."""

    def __init__(self, before=0.0, place=0.0):
        super().__init__()
        self.llama, self.before, self.place = tiny(), before, place

    def forward(self, input_ids, position_ids):
        x = self.llama.get_input_embeddings()(input_ids)
        x = x + self.before * torch.nn.functional.pad(x, (0, 0, 1, -1))
        x = x + self.place * torch.arange(x[0].numel()).view_as(x[0]).sin()
        return self.llama(inputs_embeds=x, position_ids=position_ids, use_cache=False).logits


def test_a_faint_leak_and_positions_that_run_on_are_found(corpus):
    jd.torch.check_packing(Faulty(), packed(corpus))
    with pytest.raises(jd.OptionError, match="when the example before changed"):
        jd.torch.check_packing(Faulty(before=1e-3), packed(corpus))
    with pytest.raises(jd.OptionError, match="differ from those of the example alone"):
        jd.torch.check_packing(Faulty(place=0.02), packed(corpus))


def test_what_cannot_be_checked_is_refused_unless_the_check_is_left_out(corpus, tmp_path):
    class LossAlone(Faulty):
        def forward(self, tokens, position_ids):
            return {"loss": super().forward(tokens, position_ids).square().mean()}

    class Unlabelled(jd.recipes.CodecLM):
        def torch_form(self, corpus):
            return jd.recipes.TorchForm()

    with pytest.raises(jd.OptionError, match="LossAlone must return logits"):
        jd.torch.check_packing(LossAlone(), packed(corpus))
    batches = jd.Batches(corpus, Unlabelled(layout="flat", codebook_size=16), batch_size=2, pack=64)
    options = {"model": LossAlone(), "max_steps": 1, "save_strategy": "no"}
    with pytest.raises(jd.OptionError, match=r"have no labels.*check_packing=False"):
        NotingTrainer(tmp_path, batches, **options).train()
    for each in (batches, packed(corpus)):  # The model is not given what it does not take.
        unchecked = NotingTrainer(tmp_path, each, options={"check_packing": False}, **options)
        assert unchecked.train().global_step == 1


def test_a_model_that_leaks_is_refused_before_its_first_step(corpus, tmp_path):
    for batches in (packed(corpus), STREAMS["growing"](corpus)):
        trainer = NotingTrainer(tmp_path, batches, model=tiny("bloom"))
        with pytest.raises(jd.OptionError, match=r"BloomForCausalLM does not keep.*Leave pack out"):
            trainer.train()
        assert not trainer.seen
    trainer = NotingTrainer(tmp_path, padded(corpus), model=tiny("bloom"), max_steps=1)
    trainer.train()
    assert trainer.seen
    with pytest.raises(jd.OptionError, match="does not keep"):
        trainer.evaluate(packed(corpus))


def test_a_step_that_a_signal_cut_short_gets_its_batches_again(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # The tests keep their own handlers.

    class Signal(transformers.TrainerCallback):
        def on_substep_end(self, args, state, control, **_):
            if state.global_step == 1:
                on_signal.jit_manager.is_checkpoint_requested = True

    options = {"gradient_accumulation_steps": 2, "save_strategy": "no"}
    whole = NotingTrainer(tmp_path, packed(corpus), enable_jit_checkpoint=True, **options)
    (on_signal,) = [c for c in whole.callback_handler.callbacks if hasattr(c, "jit_manager")]
    whole.add_callback(Signal())
    whole.train()
    resumed = NotingTrainer(tmp_path, packed(corpus), max_steps=2, **options)
    resumed.train(str(tmp_path / "checkpoint-1"))
    assert resumed.seen == whole.seen[2:4]


@pytest.mark.parametrize(
    ("stream", "accumulated"), [("packed", 2), ("growing", 1), ("shrinking", 1)]
)
def test_lightning_resumes_from_every_checkpoint(corpus, tmp_path, stream, accumulated):
    batches = STREAMS[stream](corpus)
    options = {"max_epochs": 3, "accumulate_grad_batches": accumulated}
    whole, epochs = fit_with_lightning(tmp_path, batches, **options), epochs_of(batches, 3)
    assert [ids for _, ids, _ in whole] == [ids for epoch in epochs for ids in epoch]
    done, step, places = 0, 0, {}
    for number, epoch in enumerate(epochs[:2]):
        for start in range(0, len(epoch), accumulated):
            step, done = step + 1, done + len(epoch[start : start + accumulated])
            places[f"step={step}"] = done
        places[f"epoch={number}"] = done
    for name, done in places.items():
        checkpoint = tmp_path / f"{name}.ckpt"
        resumed = fit_with_lightning(tmp_path / name, batches, checkpoint, **options)
        assert resumed == whole[done:], name


def test_lightning_is_stopped_if_it_cuts_short_a_plain_loaders_longer_epoch(corpus, tmp_path):
    batches = STREAMS["growing"](corpus)
    plain = mock.patch("jaxtts_data.torch.lightning_loader", lambda _, b: jd.torch.loader(b))
    with plain, pytest.raises(jd.OptionError, match=r"return jd\.torch\.lightning_loader"):
        fit_with_lightning(tmp_path, batches, max_epochs=4)


def test_the_guides_lightning_run_trains_and_refuses_a_leak(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = block_with("class Speaker") + block_with("lightning.Trainer(")
    names = {"jd": jd, "torch": torch, "model": tiny(), "train": packed(corpus)}
    exec(program, names)
    assert names["trainer"].global_step == 3
    with pytest.raises(jd.OptionError, match="does not keep"):
        exec(program, names | {"model": tiny("bloom")})
