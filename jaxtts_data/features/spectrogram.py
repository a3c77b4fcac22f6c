"""The arithmetic of a `Mel`.

The steps are written once, over `xp`, which is NumPy or `jax.numpy`. The two differ only in how
they lay out frames and apply the filters: a loader thread wants views and a sparse product, and an
accelerator wants static shapes and a dense one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from jaxtts_data.base.audio import PCM_SCALE

if TYPE_CHECKING:
    from jaxtts_data.features.mel import Mel


# NumPy transforms this many windowed samples at a time: few enough to stay in the cache, and
# enough that threads seldom wait for each other between two calls.
_BLOCK_SAMPLES = 1 << 18
# SciPy transforms several frames at once, and any that are left over with other code, which may
# round differently. So it always gets a multiple of this many frames.
_LANES = 16
# Slaney's scale is linear up to the knee, and then takes 27 mels for a factor of 6.4.
_KNEE_HZ, _KNEE_MEL = 1000.0, 15.0
_LOG_STEP = float(np.log(6.4)) / 27


def margin(mel: Mel) -> int:
    """Returns the samples that are added at each end of a clip."""
    return mel.fft_size // 2 if mel.center else (mel.fft_size - mel.hop_length) // 2


def on_numpy(mel: Mel, audio: np.ndarray, lengths: np.ndarray | None, linear: bool) -> np.ndarray:
    """Uses no BLAS, whose rounding would depend on the batch's size and the threads.

    With `linear`, it stops before the filters.
    """
    rows, width = audio.shape[:-1], audio.shape[-1]
    if lengths is None:
        bands = _numpy_rows(mel, audio.reshape(math.prod(rows), width), linear)
        return bands.reshape(*rows, *bands.shape[1:])
    lengths = np.broadcast_to(lengths, rows)
    out = np.zeros((*rows, _height(mel, linear), mel.frames(width)), np.float32)
    for row in np.ndindex(rows):
        bands = _numpy_rows(mel, audio[row][None, : lengths[row]], linear)[0]
        out[row][:, : bands.shape[1]] = bands
    return out


@functools.cache
def on_jax() -> Callable[[Mel, Any, Any, bool], Any]:
    """Returns the counterpart of `on_numpy`. It is jitted, so that a bare call is quick too."""
    import jax

    return jax.jit(jax.numpy_rank_promotion("allow")(_jax_rows), static_argnums=(0, 3))


def _height(mel: Mel, linear: bool) -> int:
    return mel.fft_size // 2 + 1 if linear else mel.num_mels


class Constants(NamedTuple):
    window: np.ndarray  # (fft_size,)
    filters: Any  # sparse (num_mels, bins), without the bins above fmax
    gain: np.ndarray  # (num_mels or 1, 1)
    offset: np.ndarray  # (num_mels or 1, 1)
    rfft: Callable[..., np.ndarray]


@functools.lru_cache(maxsize=32)
def constants_of(mel: Mel) -> Constants:
    # Imported here, so that a recipe without mels does not wait for SciPy.
    from scipy import fft, sparse  # type: ignore[import-untyped, unused-ignore]

    filters = mel_filters(
        sample_rate=mel.sample_rate,
        fft_size=mel.fft_size,
        num_mels=mel.num_mels,
        fmin=mel.fmin,
        fmax=mel.fmax or mel.sample_rate / 2,
        scale=mel.scale,
        normalize_filters=mel.normalize_filters,
    )
    bins = np.flatnonzero(filters.any(axis=0)).max(initial=0) + 1
    return Constants(
        window=_hann_window(mel.win_length, mel.fft_size).astype(np.float32),
        filters=sparse.csr_array(filters[:, :bins].astype(np.float32)),
        gain=np.array(mel.gain, np.float32).reshape(-1, 1),
        offset=np.array(mel.offset, np.float32).reshape(-1, 1),
        rfft=fft.rfft,
    )


def _hann_window(win_length: int, fft_size: int) -> np.ndarray:
    """Returns a periodic Hann window, centred in zeros of shape `(fft_size,)`."""
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(win_length) / win_length)
    left = (fft_size - win_length) // 2
    return np.pad(window, (left, fft_size - win_length - left))


def mel_filters(
    *,
    sample_rate: int,
    fft_size: int,
    num_mels: int,
    fmin: float,
    fmax: float,
    scale: Literal["slaney", "htk"],
    normalize_filters: bool = True,
) -> np.ndarray:
    """Returns `(num_mels, fft_size // 2 + 1)`: triangles of unit area in Hz, or of unit height."""
    if scale == "htk":  # Even steps in mels are even ratios of 700 + Hz.
        corners = np.geomspace(700 + fmin, 700 + fmax, num_mels + 2) - 700
    else:
        mels = np.linspace(_slaney_mel(fmin), _slaney_mel(fmax), num_mels + 2)
        above = np.exp(_LOG_STEP * (mels - _KNEE_MEL))
        corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above)
    low, peak, high = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    bins = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak))
    filters: np.ndarray = np.maximum(triangles, 0)
    return filters * 2 / (high - low) if normalize_filters else filters


def _slaney_mel(hz: float) -> float:
    if hz < _KNEE_HZ:
        return _KNEE_MEL * hz / _KNEE_HZ
    return _KNEE_MEL + float(np.log(hz / _KNEE_HZ)) / _LOG_STEP


def _floats(audio: Any) -> Any:
    signal = audio.astype(np.float32, copy=False)
    return signal * PCM_SCALE if audio.dtype == np.int16 else signal


def _signal(xp: ModuleType, mel: Mel, audio: Any) -> Any:
    """Returns the float32 samples after pre-emphasis."""
    signal = _floats(audio)
    if mel.preemphasis:
        changes = signal[..., 1:] - mel.preemphasis * signal[..., :-1]
        signal = xp.concatenate([signal[..., :1], changes], axis=-1)
    return signal


def _energy(xp: ModuleType, mel: Mel, spectrum: Any) -> Any:
    magnitude = xp.abs(spectrum)
    if mel.epsilon:
        magnitude = xp.sqrt(magnitude * magnitude + mel.epsilon)
    return magnitude if mel.power == 1 else magnitude * magnitude


def _compress(xp: ModuleType, mel: Mel, constants: Constants, bands: Any) -> Any:
    if mel.log_floor is not None:
        bands = xp.log(xp.maximum(bands, mel.log_floor))
    if mel.gain != 1 or mel.offset != 0:
        bands = bands * constants.gain + constants.offset
    return bands if mel.clip is None else bands.clip(*mel.clip)


def _numpy_rows(mel: Mel, audio: np.ndarray, linear: bool) -> np.ndarray:
    """Clips of one length: `(rows, samples)` to `(rows, num_mels, frames)`."""
    (rows, samples), size = audio.shape, mel.fft_size
    constants, pad, count = constants_of(mel), margin(mel), mel.frames(samples)
    bands = np.empty((rows, _height(mel, linear), count), np.float32)
    if not bands.size:
        return bands
    # Samples become floats a block at a time: each whole copy of a clip costs page faults.
    signal = _signal(np, mel, audio) if mel.preemphasis else audio
    if mel.pad_mode == "reflect" and samples > pad:  # np.pad gives the same, more slowly.
        padded = np.concatenate([signal[:, pad:0:-1], signal, signal[:, -2 : -2 - pad : -1]], 1)
    else:
        padded = np.pad(signal, ((0, 0), (pad, pad)), mel.pad_mode if samples else "constant")

    # A block is several short rows, or part of a long one.
    span, hop = min(count, max(1, _BLOCK_SAMPLES // size)), mel.hop_length
    height, bins = min(rows, max(1, _BLOCK_SAMPLES // size // count)), constants.filters.shape[1]
    windowed = np.zeros((-(-height * span // _LANES) * _LANES, size), np.float32)
    for row in range(0, rows, height):
        for start in range(0, count, span):
            out = bands[row : row + height, :, start : start + span]
            shape, used = (len(out), out.shape[2], size), len(out) * out.shape[2]
            part = padded[row : row + height, start * hop : (start + span - 1) * hop + size]
            part = np.ascontiguousarray(_floats(part))
            block = np.ndarray(shape, np.float32, part, strides=(part.strides[0], 4 * hop, 4))
            np.multiply(block, constants.window, out=windowed[:used].reshape(shape))
            spectrum = constants.rfft(windowed[: -(-used // _LANES) * _LANES], workers=1)
            made = _energy(np, mel, spectrum)[:used].T
            if not linear:
                made = _compress(np, mel, constants, constants.filters @ made[:bins])
            out[...] = made.reshape(-1, *shape[:2]).swapaxes(0, 1)
    return bands


def _jax_rows(mel: Mel, audio: Any, lengths: Any, linear: bool) -> Any:
    import jax.numpy as jnp

    width, constants = audio.shape[-1], constants_of(mel)
    count, hop = mel.frames(width), mel.hop_length
    if count == 0:
        return jnp.zeros((*audio.shape[:-1], _height(mel, linear), 0), np.float32)
    signal = _signal(jnp, mel, audio)
    # Adding zeros gives every row a length, sharded as the rows are.
    zeros = jnp.zeros_like(signal.sum(axis=-1), np.int32)
    lengths = zeros + (width if lengths is None else lengths.astype(np.int32).clip(0, width))

    # A frame is `reach` neighbouring hops end to end: slices, where a gather would be slow. Its
    # samples go on the first axis, so that no product below has to transpose its input.
    reach = -(-mel.fft_size // hop)
    padded = _jax_pad(mel, signal, lengths[..., None], (count + reach - 1) * hop)
    hops = jnp.moveaxis(padded.reshape(*padded.shape[:-1], count + reach - 1, hop), -1, 0)
    frames = jnp.concatenate([hops[..., i : i + count] for i in range(reach)])[: mel.fft_size]
    spectrum = _jax_rfft(frames * constants.window.reshape(-1, *[1] * audio.ndim))
    if linear:
        made = jnp.moveaxis(_energy(jnp, mel, spectrum), 0, -2)
    else:
        filters = constants.filters.toarray()
        bands = _product("mb,b...->m...", filters, _energy(jnp, mel, spectrum[: filters.shape[1]]))
        made = _compress(jnp, mel, constants, jnp.moveaxis(bands, 0, -2))
    return jnp.where(jnp.arange(count) < mel.frames(lengths)[..., None, None], made, 0)


def _product(subscripts: str, constant: np.ndarray, array: Any) -> Any:
    import jax

    return jax.numpy.einsum(subscripts, constant, array, precision=jax.lax.Precision.HIGHEST)


def _jax_rfft(frames: Any) -> Any:
    """The FFT of the first axis, up to its phases' signs, by one round of Cooley and Tukey.

    XLA cannot split its own FFT by rows, so each device would get the whole batch. Products split.
    """
    import jax

    size, rest = len(frames), frames.shape[1:]
    parts = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)

    def waves(turns: np.ndarray) -> np.ndarray:
        return np.array([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)], np.float32)

    # Sample `b` of part `a` goes to bin `k + parts * h`. `p` and `q` are real or imaginary.
    low, within = np.arange(parts // 2 + 1), np.arange(size // parts)
    bins = low[:, None] + parts * within
    first = waves(np.outer(low, np.arange(parts)) / parts).swapaxes(0, 1)
    cos, sin = waves(bins[..., None] * within / size)
    second = np.block([[cos, -sin], [sin, cos]])
    halfway = _product("kpa,a...->kp...", first, frames.reshape(parts, len(within), *rest))
    made = _product("kij,kj...->ki...", second, halfway.reshape(len(low), 2 * len(within), *rest))
    made = jax.lax.complex(made[:, : len(within)], made[:, len(within) :])
    # Those are the bins with a low `k`. A real signal's others mirror them.
    made = jax.numpy.concatenate([made, jax.lax.rev(made[1 : parts - len(low) + 1], (0, 1))])
    return made.swapaxes(0, 1).reshape(size, *rest)[: size // 2 + 1]


def _jax_pad(mel: Mel, signal: Any, lengths: Any, width: int) -> Any:
    """Returns `(..., width)`: each row's margin, its true samples, and its other margin.

    The second margin is repeated to the end. Tiling it, rotated to start at the row's length,
    puts it in place without a scatter, which would make sharded rows leave their devices.
    """
    import jax.numpy as jnp

    pad = margin(mel)
    tile = max(pad, 1)
    repeats = max(width, signal.shape[-1]) // tile + 1
    signal = jnp.pad(
        signal, [(0, 0)] * (signal.ndim - 1) + [(0, repeats * tile - signal.shape[-1])]
    )

    def outside(positions: Any) -> Any:
        """The samples at positions before or after a clip: its mirror image, or zeros."""
        period = jnp.maximum(2 * (lengths - 1), 1)
        phase = positions % period
        values = jnp.take_along_axis(signal, jnp.minimum(phase, period - phase), axis=-1)
        return jnp.where((lengths > 0) & (mel.pad_mode == "reflect"), values, 0)

    tail = outside(lengths + (jnp.arange(tile) - lengths) % tile)
    # Not `jnp.tile`, which older JAX cannot shard over explicit axes.
    tiled = jnp.broadcast_to(tail[..., None, :], (*tail.shape[:-1], repeats, tile))
    body = jnp.where(jnp.arange(repeats * tile) < lengths, signal, tiled.reshape(signal.shape))
    head = outside(jnp.arange(-tile, 0))[..., :pad]
    return jnp.concatenate([head, body], axis=-1)[..., :width]
