"""For each recipe, a small source in its original's layout, converted.

Each source has a row that conversion rejects, and a record that the recipe excludes.
"""

import dataclasses

import numpy as np
import soundfile

import jaxtts_data as jd

from .. import layouts
from ..support import CHARACTERS, clip, noise, xtts

ROWS = 31
SECONDS = np.random.default_rng(1).uniform(0.6, 2, ROWS)


@dataclasses.dataclass
class Case:
    corpus: jd.Corpus
    recipe: object
    rows: int = ROWS


def write_clips(folder, rate=22050):
    """Writes `ROWS` clips but the last, and returns their names. The first is very short."""
    folder.mkdir(parents=True)
    for n, seconds in enumerate([0.01, *SECONDS[1:-1]]):
        soundfile.write(folder / f"c{n}.wav", noise(n, int(seconds * rate)), rate)
    return [f"c{n}" for n in range(ROWS)]


def sentence(n):
    return "some words " * (1 + n % 5) + "end."


def converted(source, folder, **options):
    jd.converters.convert(source, folder / "corpus", workers=0, **options)
    return jd.Corpus(folder / "corpus")


def xtts_case(folder):
    names = write_clips(folder / "source/wavs")
    lines = [f"wavs/{name}.wav|{sentence(n)}|voice-{n % 3}" for n, name in enumerate(names)]
    (folder / "source/metadata.csv").write_text("\n".join(["audio_file|text|speaker_name", *lines]))
    return Case(converted(folder / "source", folder, language="en"), xtts(prompt="speaker"))


def naturalspeech2_case(folder):
    layout = layouts.amphion(folder / "source", ROWS)
    next(layout.path.glob("code/*/*0030.npy")).unlink()
    pitch = next(layout.path.glob("pitch/*/*0003.npy"))
    np.save(pitch, np.load(pitch) * 0)
    return Case(converted(layout.path, folder), jd.recipes.NaturalSpeech2(clip_mode="mid"))


def wavegrad_case(folder):
    write_clips(folder / "source")
    (folder / "source/broken.wav").write_text("not audio")
    converted(folder / "source", folder)
    # Any clip suits this recipe, so only a record without audio is excluded.
    words = [jd.converters.Utterance("words", text="no sound")]
    jd.converters.write(words, folder / "corpus", append=True)
    recipe = jd.recipes.WaveGrad(pad_short=2000, use_noise_augment=True)
    return Case(jd.Corpus(folder / "corpus"), recipe, ROWS + 1)


def vocoder_case(folder):
    corpus = wavegrad_case(folder).corpus
    mel = jd.features.Mel.coqui()
    recipe = jd.recipes.Vocoder(sample_rate=22050, segment=4096, mel=mel, gain_db=(-6, 0))
    return Case(corpus, recipe, ROWS + 1)


def capspeech_case(folder):
    layout = layouts.capspeech(folder / "source", ROWS)
    (layout.path / "t5/clip_0030.npz").unlink()
    soundfile.write(layout.path / "wavs/clip_0003.wav", noise(0, 300), 24000)
    return Case(converted(layout.path, folder), jd.recipes.CapSpeech())


def conjoined_case(folder):
    paired = layouts.dlas(folder / "paired", ROWS, similar=2)
    paired.rows[30]["path"].unlink()
    soundfile.write(paired.rows[3]["path"], noise(99, 50_000), 22050)
    speech = layouts.dlas(folder / "speech", 7, seed=1, mode="unpaired", similar=2)
    text = layouts.text(folder / "text", 200)
    recipe = jd.recipes.Conjoined(
        tokenizer=CHARACTERS,
        speech=converted(speech.path, folder / "s", **speech.options),
        text=converted(text.path, folder / "t", **text.options),
        max_paired_audio_length=44_100,
        max_paired_text_length=80,
        max_solo_audio_length=30_000,
        max_solo_text_length=100,
        num_conditioning_candidates=2,
        conditioning_length=20_000,
    )
    return Case(converted(paired.path, folder, **paired.options), recipe)


def text_to_speech_case(folder):
    names = write_clips(folder / "source/wavs")
    lines = [f"{name}|{sentence(n)}|{sentence(n)}\n" for n, name in enumerate(names)]
    (folder / "source/metadata.csv").write_text("".join(lines))
    mel = jd.features.Mel.coqui()
    recipe = jd.recipes.TextToSpeech(tokenizer=CHARACTERS, mel=mel, min_seconds=0.5)
    return Case(converted(folder / "source", folder), recipe)


PHONES = {name: n for n, name in enumerate(["sil", "sp", "AA1", "AH0", "M", "S", "SH", "T"])}


def aligned(n, seconds):
    """Noise with made-up phones, durations and pitch, at the frames of `Mel.hifigan()`."""
    rng, frames = np.random.default_rng(n), int(np.ceil(seconds * 22050 / 256))
    durations = np.diff(np.linspace(0, frames, frames // 8 + 2).astype(np.int32))
    arrays = {
        "phone_id": rng.integers(len(PHONES), size=len(durations)),
        "durations": durations,
        "pitch": rng.choice(np.float32([0, 120, 200]), frames),
    }
    return clip(n, seconds, arrays=arrays)


def fastspeech_case(folder):
    """One record has no frame, and one id is taken."""
    records = [aligned(n % (ROWS - 1), s) for n, s in enumerate([0.01, *SECONDS[1:]])]
    jd.converters.write(
        records, folder / "corpus", workers=0, metadata={"phone_vocabulary": PHONES}
    )
    return Case(jd.Corpus(folder / "corpus"), jd.recipes.FastSpeech())


def codec_lm_case(folder):
    """Codes without audio. One record has none, and one id is taken."""
    rng = np.random.default_rng(2)
    utterances = [
        jd.converters.Utterance(
            f"c{n % (ROWS - 1)}",
            text=sentence(n),
            speaker=f"voice-{n % 3}",
            arrays={"code": rng.integers(1024, size=(3, int(75 * s)), dtype=np.int16)} if n else {},
            fields={"description": "a calm voice, " * (1 + n % 3)},
        )
        for n, s in enumerate(SECONDS)
    ]
    jd.converters.write(utterances, folder / "corpus", workers=0)
    recipe = jd.recipes.CodecLM(
        tokenizer=CHARACTERS,
        layout="delayed",
        prompt="speaker",
        description="description",
        frame_rate=75,
    )
    return Case(jd.Corpus(folder / "corpus"), recipe)


def f5_case(folder):
    return Case(text_to_speech_case(folder).corpus, jd.recipes.F5(tokenizer=CHARACTERS))


def random_gain(record, rng):
    return record | {"audio": record["audio"] * rng.uniform(0.5, 0.9)}


def extended_case(folder):
    base = xtts_case(folder)
    recipe = jd.recipes.Extended(base.recipe, fields=["duration"], transform=random_gain)
    return Case(base.corpus, recipe)


def with_options(recipe, **options):
    if isinstance(recipe, jd.recipes.Extended):
        return dataclasses.replace(recipe, recipe=with_options(recipe.recipe, **options))
    return dataclasses.replace(recipe, **options)


CASES = {
    "XTTS": xtts_case,
    "NaturalSpeech2": naturalspeech2_case,
    "WaveGrad": wavegrad_case,
    "Vocoder": vocoder_case,
    "CapSpeech": capspeech_case,
    "CodecLM": codec_lm_case,
    "Conjoined": conjoined_case,
    "TextToSpeech": text_to_speech_case,
    "FastSpeech": fastspeech_case,
    "F5": f5_case,
    "Extended": extended_case,
}
