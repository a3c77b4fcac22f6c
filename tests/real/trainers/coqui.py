"""Configs of tiny Coqui models with random weights."""

import torch
from TTS.tts.layers.xtts.trainer.gpt_trainer import GPTArgs, GPTTrainerConfig
from TTS.vocoder.configs.wavegrad_config import WavegradArgs, WavegradConfig

from ...text.vocabularies import write_vocabulary

# Two short epochs, with every checkpoint kept.
RUN = {
    "batch_size": 2,
    "eval_batch_size": 2,
    "epochs": 2,
    "save_step": 1,
    "save_n_checkpoints": 10,
    "save_all_best": True,
    "mixed_precision": False,
}


def xtts_config(folder, vocabulary=None, **model_args):
    torch.save({}, folder / "dvae.pth")
    torch.save(torch.ones(80), folder / "mel_stats.pth")
    added = ["[SPACE]", "[START]", "[en]"]
    args = GPTArgs(
        tokenizer_file=str(vocabulary or write_vocabulary(folder / "vocab.json", added)),
        dvae_checkpoint=str(folder / "dvae.pth"),
        mel_norm_file=str(folder / "mel_stats.pth"),
        gpt_layers=1,
        gpt_n_model_channels=32,
        gpt_n_heads=2,
        gpt_num_audio_tokens=66,
        gpt_start_audio_token=64,
        gpt_stop_audio_token=65,
        **model_args,
    )
    return GPTTrainerConfig(
        model_args=args,
        output_path=str(folder / "runs"),
        optimizer="AdamW",
        optimizer_params={"weight_decay": 0.01},
        lr=1e-3,
        **RUN,
    )


def wavegrad_config(folder):
    args = WavegradArgs(
        y_conv_channels=4,
        x_conv_channels=8,
        dblock_out_channels=[8, 8, 8, 8],
        ublock_out_channels=[8, 8, 8, 8, 8],
    )
    return WavegradConfig(
        model_params=args,
        output_path=str(folder / "runs"),
        test_noise_schedule={"min_val": 1e-6, "max_val": 1e-2, "num_steps": 2},
        **RUN,
    )
