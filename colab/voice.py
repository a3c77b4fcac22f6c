"""A small FastSpeech in Flax NNX: each phone gets a duration and a pitch, and each frame a mel."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from loop import Batch, Sums

import jaxtts_data as jd
from jaxtts_data.recipes import length_mask

MEL = jd.features.Mel.hifigan()
DROPOUT = 0.2
USUAL_FRAMES, CAREFUL_FRAMES, USUAL_HZ = 7, 9, 180
LOG_PITCHES = np.linspace(np.log(60), np.log(500), 96, dtype=np.float32)
# Sounds that are made in a like way, or at a like place. A rare one learns from its relatives.
FAMILIES = (
    *("P T K CH", "B D G JH", "P T K B D G CH JH", "F TH S SH HH CH", "V DH Z ZH JH", "M N NG"),
    *("P B M", "F V", "TH DH", "T D N", "S Z", "SH ZH CH JH", "K G NG", "R ER", "sil sp"),
    *("IY IH Y EY", "EH AE EY", "AA AO AY AW AH", "UW UH W OW", "AO OW OY L"),
    "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW",
)


def without_stress(phone: str) -> str:
    """ARPAbet's "AH0" and "AH1" are one sound. So a few clips are enough to teach both."""
    return phone.rstrip("012") if phone.isupper() else phone


class Convolution(nnx.Module):
    """It never sees padding, so a row's result is the same in any bucket."""

    def __init__(self, width: int, size: int, rngs: nnx.Rngs) -> None:
        self.size = size
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.linear = nnx.Linear(size * width, width, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        reach = self.size // 2
        padded = jnp.pad(self.norm(x) * mask[..., None], ((0, 0), (reach, reach), (0, 0)))
        near = [padded[:, start : start + x.shape[1]] for start in range(self.size)]
        return nnx.relu(self.linear(jnp.concatenate(near, axis=-1)))


class Voice(nnx.Module):
    """A frame depends only on the phones beside it, which is all that minutes of speech teach.

    Args:
        vocabulary: Each phone's id.
        mean, deviation: Those of each of the mel's bands. The model starts from them.
    """

    def __init__(
        self,
        vocabulary: Mapping[str, int],
        mean: np.ndarray,
        deviation: np.ndarray,
        width: int,
        rngs: nnx.Rngs,
    ) -> None:
        by_id = {number: name for name, number in vocabulary.items()}
        names = [by_id.get(number, "") for number in range(max(by_id) + 1)]
        sounds = list(map(without_stress, names))
        kinds = [[sound] for sound in dict.fromkeys(sounds)] + [f.split() for f in FAMILIES]
        self.traits = tuple(
            (*(sound in kind for kind in kinds), *(name == sound + stress for stress in "012"))
            for name, sound in zip(names, sounds, strict=True)
        )

        def from_zero(inputs: int, outputs: int, **options: bool) -> nnx.Linear:
            zeros = nnx.initializers.zeros
            return nnx.Linear(inputs, outputs, kernel_init=zeros, rngs=rngs, **options)

        large = nnx.initializers.normal(0.25)
        self.embed = nnx.Linear(len(self.traits[0]), width, kernel_init=large, rngs=rngs)
        self.encoder = Convolution(width, 3, rngs)
        self.prosody = from_zero(width, 2)
        self.places = nnx.Linear(3, width, rngs=rngs)
        self.first, self.second = Convolution(width, 5, rngs), Convolution(width, 5, rngs)
        self.project = from_zero(width, 2 * MEL.num_mels)
        self.harmonics = from_zero(len(LOG_PITCHES), MEL.num_mels, use_bias=False)
        self.mean, self.deviation = nnx.Param(jnp.float32(mean)), nnx.Param(jnp.float32(deviation))

    def encode(
        self, ids: jax.Array, mask: jax.Array, kept: jax.Array | float = 1.0
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each phone's vector, and the logarithms of its frames and of its pitch."""
        x = self.embed(jnp.array(self.traits, np.float32))[ids] * kept
        prosody = self.prosody(x + self.encoder(x, mask) * kept)
        return x, prosody[..., 0] + np.log(USUAL_FRAMES), prosody[..., 1] + np.log(USUAL_HZ)

    def decode(self, x: jax.Array, durations: jax.Array, log_pitch: jax.Array) -> jax.Array:
        """The mel, (rows, bands, frames), given each phone's frames and each frame's pitch."""
        frames, ends = log_pitch.shape[1], jnp.cumsum(durations, axis=1)
        length = jnp.maximum(by_frame(durations, durations, frames), 1)
        through = 1 - 2 * (by_frame(ends, durations, frames) - jnp.arange(frames) - 0.5) / length
        places = jnp.stack([through, through**2, jnp.log(length / USUAL_FRAMES)], axis=-1)
        mask = length_mask(ends[:, -1], frames)
        x = by_frame(x, durations, frames) + self.places(places * mask[..., None])
        x += self.first(x, mask)
        x += self.second(x, mask)
        # The phones shape the spectrum, and say how much of the pitch's harmonics shows in it.
        envelope, voicing = jnp.split(self.project(x), 2, axis=-1)
        distances = (log_pitch[..., None] - LOG_PITCHES) / (LOG_PITCHES[1] - LOG_PITCHES[0])
        harmonics = self.harmonics(jnp.exp(-jnp.minimum(distances**2, 20)))
        bands = envelope + 4 * nnx.sigmoid(voicing) * harmonics
        return (bands * self.deviation[...] + self.mean[...]).swapaxes(1, 2)

    def speak(self, ids: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The mel of new phones, (bands, frames), and each phone's frames."""
        row = np.array([ids])
        x, log_frames, log_pitches = nnx.jit(Voice.encode)(self, row, row >= 0)
        # It speaks with care: at an even pace, the shortest phones last long enough to be heard.
        log_frames = 0.7 * log_frames + 0.3 * np.log(CAREFUL_FRAMES)
        durations = np.rint(np.exp(log_frames)).clip(1, MEL.frame_rate).astype(np.int32)
        middles = durations[0].cumsum() - durations[0] / 2
        log_pitch = np.interp(np.arange(durations.sum()), middles, log_pitches[0])
        mel = nnx.jit(Voice.decode)(self, x, durations, log_pitch[None])
        return np.asarray(mel[0]), durations[0]


def by_frame(values: jax.Array, durations: jax.Array, frames: int) -> jax.Array:
    """Repeats each phone's value for its frames."""
    passed = jnp.cumsum(durations, axis=1)[:, None] <= jnp.arange(frames)[:, None]
    phone = jnp.minimum(passed.sum(axis=-1), durations.shape[1] - 1)
    return jax.vmap(lambda row, places: row[places])(values, phone)


def dropout(batch: Batch, step: jax.Array, width: int) -> jax.Array:
    """It depends on the step and the record alone, so a run is the same on any mesh."""

    def of(record: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(step), record)
        return jax.random.bernoulli(key, 1 - DROPOUT, (batch["phone_id"].shape[1], width))

    return jax.vmap(of)(batch["record_id"]) / (1 - DROPOUT)


def errors(model: Voice, batch: Batch, step: jax.Array | None) -> Sums:
    """Sums, not means: padding and filler rows must count for nothing."""
    ids, durations, pitch = batch["phone_id"], batch["durations"], batch["pitch"]
    real = batch["example_mask"][:, None]
    phones = length_mask(batch["phone_id_lengths"], ids.shape[1]) & real
    frames = length_mask(batch["mel_lengths"], pitch.shape[1]) & real
    kept = 1.0 if step is None else dropout(batch, step, model.embed.out_features)

    x, log_frames, log_pitches = model.encode(ids, phones, kept)
    guess = by_frame(log_pitches, durations, pitch.shape[1])
    # An unvoiced frame gets the model's own pitch, as it will in `speak`, and so has no error.
    log_pitch = jnp.where(pitch > 0, jnp.log(pitch), jax.lax.stop_gradient(guess))
    mel = model.decode(x, durations, log_pitch)
    # Poisson's deviance is least at the mean. An error in the logarithm would hurry the speech.
    ratio = jnp.log(jnp.maximum(durations, 1)) - log_frames
    deviance = durations * (ratio - 1) + jnp.exp(log_frames)
    return {
        "mel": (jnp.abs(mel - batch["mel"]).mean(axis=1) * frames).sum(),
        "pitch": (jnp.abs(guess - log_pitch) * (frames & (pitch > 0))).sum(),
        "durations": (deviance * phones).sum(),
        "frames": frames.sum(),
        "records": real.sum(),
    }


def loss_of(sums: Sums) -> jax.Array:
    error = sums["mel"] + 0.3 * (sums["pitch"] + sums["durations"])
    return error / jnp.maximum(sums["frames"], 1)
