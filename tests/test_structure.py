"""The public names, which must be kept."""

import importlib

import pytest

PUBLIC = {
    "": "Batches Corpus CorpusError DamageError Error InputError OptionError RowFlag Weights "
    "attention_mask compute edit extractors features fit_rows loader precompile recipes "
    "resume_step text transforms",
    "converters": "RejectedError Rejection Summary Utterance attach convert demo dry_run export "
    "from_dataset inspect preview segment synthesize upgrade verify write",
    "extractors": "Alignment Caption Codes Extraction Extractor Failure Phones Pitch Quality Tags "
    "Transcript",
    "features": "CoquiAudio Mel",
    "recipes": "AllRows Axis CapSpeech CodecLM Conjoined Extended F5 Field NaturalSpeech2 "
    "Recipe Row Rows Rule Spans "
    "Spec TextToSpeech TorchForm Vocoder WaveGrad XTTS batch_by_size",
    "text": "CharacterTokenizer DLASTokenizer F5Tokenizer Tokenizer Tokens "
    "UnsupportedTextError XTTSTokenizer",
    "torch": "Loader loader",
    "transforms": "AddNoise AlignFrames Clip Crop InterpolatePitch MelSpectrogram NormalizePeak "
    "NormalizeRMS Pad PadToHop Resample Segment ShortenPhones SlicePrompt SplitReference Tokenize "
    "TrimSilence",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_these(package):
    if package == "torch":
        pytest.importorskip("torch")
    module = importlib.import_module(f"jaxtts_data.{package}".rstrip("."))
    assert sorted(module.__all__) == PUBLIC[package].split()
    for name in module.__all__:
        assert getattr(module, name).__doc__, name
