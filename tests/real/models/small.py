"""Small models of the real classes, with random weights, each saved to a folder."""

import torch
import transformers

T5 = "google/flan-t5-small"
WHISPER = "openai/whisper-tiny"


def encodec(folder, **settings):
    """It has the rates and the 32 codebooks of facebook/encodec_24khz."""
    torch.manual_seed(0)
    small = {"hidden_size": 16, "num_filters": 2, "num_lstm_layers": 1}
    model = transformers.EncodecModel(transformers.EncodecConfig(**small, **settings))
    _without_biases(model)
    with torch.no_grad():
        spread = float(
            model.encoder(0.05 * torch.randn(1, model.config.audio_channels, 3200)).std()
        )
    for number, layer in enumerate(model.quantizer.layers):
        layer.codebook.embed.normal_(std=spread * 0.85**number)
    transformers.EncodecFeatureExtractor().save_pretrained(folder)
    return _saved(model, folder)


def dac(folder, codebooks=4):
    torch.manual_seed(0)
    config = transformers.DacConfig(
        encoder_hidden_size=2, decoder_hidden_size=16, n_codebooks=codebooks, sampling_rate=44100
    )
    model = transformers.DacModel(config)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv1d):
            torch.nn.init.kaiming_normal_(layer.weight)
    _without_biases(model)
    transformers.DacFeatureExtractor(sampling_rate=44100, hop_length=512).save_pretrained(folder)
    return _saved(model, folder)


def mimi(folder, codebooks=6):
    torch.manual_seed(0)
    config = transformers.MimiConfig(
        hidden_size=16,
        num_filters=2,
        num_hidden_layers=1,
        intermediate_size=16,
        num_attention_heads=2,
        num_key_value_heads=2,
        upsample_groups=16,
        codebook_dim=8,
        vector_quantization_hidden_dimension=8,
        num_quantizers=codebooks,
    )
    model = transformers.MimiModel(config)
    _without_biases(model)
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.3)
    transformers.EncodecFeatureExtractor().save_pretrained(folder)
    return _saved(model, folder)


def clap(folder, seed=0):
    """Both towers, as the published ones have."""
    torch.manual_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    config = transformers.ClapConfig(
        text_config={
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "intermediate_size": 16,
        },
        audio_config={
            "hidden_size": 16,
            "patch_embeds_hidden_size": 8,
            "depths": [1, 1],
            "num_attention_heads": [1, 1],
        },
        initializer_factor=10.0,
    )
    tokenizer.save_pretrained(folder)
    return _saved(transformers.ClapModel(config), folder)


def _without_biases(model):
    """In so narrow a model they drown the audio, and every frame would get the same code."""
    for name, parameter in model.named_parameters():
        if "bias" in name:
            parameter.data.zero_()


def _saved(model, folder):
    model.save_pretrained(folder)
    return folder
