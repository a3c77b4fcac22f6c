"""XTTS's tensors and loss from our loader, against those from Coqui's own dataset."""

import types

import pytest
import soundfile
import torch
import torchaudio
from TTS.config.shared_configs import BaseDatasetConfig
from TTS.tts.configs.shared_configs import BaseTTSConfig
from TTS.tts.datasets import load_tts_samples
from TTS.tts.layers.xtts.trainer import dataset as coqui_dataset
from TTS.tts.layers.xtts.trainer.gpt_trainer import GPTTrainer

import jaxtts_data as jd

from ...torch.support import assert_equal
from .coqui import xtts_config

pytestmark = pytest.mark.filterwarnings("ignore", "error:::jaxtts_data")

TENSORS = ("padded_text", "text", "text_lengths", "wav", "wav_lengths", "conditioning", "cond_idxs")


@pytest.fixture(autouse=True)
def soundfile_reads_for_torchaudio(monkeypatch):
    """torchaudio's own reader needs FFmpeg and a CUDA build of torch."""

    def load(path):
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        return torch.from_numpy(audio.T), rate

    monkeypatch.setattr(torchaudio, "load", load)


@pytest.fixture(scope="module")
def speech(reference, tmp_path_factory):
    """LJSpeech's clips as a corpus, and as Coqui reads them, by id."""
    source, folder = reference / "data/ljspeech", tmp_path_factory.mktemp("speech") / "corpus"
    jd.converters.convert(source / "metadata.csv", folder, language="en", workers=0)
    listing = BaseDatasetConfig(
        formatter="ljspeech", path=str(source), meta_file_train="metadata.csv", language="en"
    )
    samples, _ = load_tts_samples(BaseTTSConfig(datasets=[listing]), eval_split=False)
    by_id = {sample["audio_unique_name"].rpartition("/")[2]: sample for sample in samples}
    return jd.Corpus(folder), by_id


@pytest.fixture(scope="module")
def model(reference, tmp_path_factory):
    vocabulary = reference / "data/tokenizers/xtts_vocab.json"
    torch.manual_seed(0)
    return GPTTrainer(xtts_config(tmp_path_factory.mktemp("xtts"), vocabulary)).eval()


def losses(model, batch):
    with torch.no_grad():
        return model.train_step(model.format_batch_on_device(dict(batch)), None)[1]


def coquis_batch(model, samples, spans, monkeypatch):
    """What Coqui's dataset makes of some samples. In training, it draws the given prompt spans."""
    dataset = coqui_dataset.XTTSDataset(
        model.config, list(samples), model.xtts.tokenizer, 22050, is_eval=spans is None
    )
    if spans is None:
        return dataset.collate_fn([dataset[n] for n in range(len(samples))])
    items = []
    for sample, (start, end) in zip(samples, spans.tolist(), strict=True):
        # Half of a clip stands in for a length that does not fit it.
        prompt_frames = soundfile.info(sample.get("reference_path") or sample["audio_file"]).frames
        length = 132300 if end - start == prompt_frames // 2 < 66150 else end - start
        draws = iter([dataset.samples["en"].index(sample), length, start])

        def randint(low, high, draws=draws):
            drawn = next(draws)
            assert low <= drawn <= high
            return drawn

        with monkeypatch.context() as patch:
            scripted = types.SimpleNamespace(choice=lambda items: items[0], randint=randint)
            patch.setattr(coqui_dataset, "random", scripted)
            items.append(dataset[0])
    return dataset.collate_fn(items)


@pytest.mark.parametrize(
    ("prompt", "train"), [("self", True), ("self", False), ("reference", True)]
)
def test_tensors_and_losses_equal_those_from_coquis_dataset(
    model, speech, prompt, train, monkeypatch, tmp_path
):
    corpus, samples = speech
    if prompt == "reference":
        corpus, samples = with_references(corpus, samples, tmp_path)
    monkeypatch.setattr(model.args, "gpt_use_masking_gt_prompt_approach", prompt == "self")
    tokenizer = jd.text.XTTSTokenizer(model.args.tokenizer_file)
    recipe = jd.recipes.XTTS(tokenizer=tokenizer, prompt=prompt, train=train)
    batches = jd.Batches(corpus, recipe, batch_size=4, max_shapes=1, epochs=1)
    loader = jd.torch.loader(batches, set_to_none="cond_lens" if prompt == "self" else None)
    assert len(loader.dataset) == len(samples) == 8
    for ours, arrays in zip(loader, batches, strict=True):
        rows = [samples[name] for name in ours["filenames"]]
        theirs = coquis_batch(model, rows, arrays["cond_idxs"] if train else None, monkeypatch)
        assert_equal({key: ours[key] for key in TENSORS}, {key: theirs[key] for key in TENSORS})
        assert (ours["cond_lens"] is None) == (theirs["cond_lens"] is None)
        wanted = losses(model, theirs)
        assert wanted["loss"].isfinite()
        assert_equal(losses(model, ours), wanted)
        if prompt == "reference":
            # The reference's span, if it were passed on, would be cut from the target's loss.
            with_span = ours | {"cond_idxs": torch.tensor(arrays["cond_idxs"], dtype=torch.int64)}
            assert losses(model, with_span)["loss"] != wanted["loss"]


def with_references(corpus, samples, folder):
    """The same clips, each of which names the one before it as its reference."""
    names = list(samples)
    named = {name: names[n - 1] for n, name in enumerate(names)}
    utterances = [
        jd.converters.Utterance(
            record["id"],
            text=record["text"],
            audio=record["audio"],
            sample_rate=22050,
            fields={"reference": named[record["id"]]},
        )
        for record in corpus
    ]
    jd.converters.write(utterances, folder / "corpus", language="en", workers=0)
    paths = {name: {"reference_path": samples[named[name]]["audio_file"]} for name in names}
    return jd.Corpus(folder / "corpus"), {name: samples[name] | paths[name] for name in names}
