"""Coqui's WaveGrad dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtts_data import Corpus, OptionError
from jaxtts_data.features import CoquiAudio, Mel
from jaxtts_data.recipes import (
    AllRows,
    Axis,
    Field,
    Rows,
    Spec,
    TorchForm,
    check_options,
    length_mask,
    pcm_dtype,
    widened,
)
from jaxtts_data.transforms import (
    AddNoise,
    NormalizePeak,
    NormalizeRMS,
    PadToHop,
    Resample,
    Segment,
    TrimSilence,
)


@dataclass(frozen=True, kw_only=True)
class _SpeedOptions:
    """These change no batch, so with `compare=False` they stay out of the fingerprint."""

    use_cache: bool = field(default=True, compare=False)
    cache_bytes: int = field(default=512 * 2**20, compare=False)


@dataclass(frozen=True, kw_only=True)
class WaveGrad(_SpeedOptions):
    """Audio and its mel, for a vocoder. The corpus needs no text.

    A batch of B rows holds float32 `audio` (B, seq_len) and `mel` (B, num_mels, seq_len / hop).
    With `return_segments=False` they are whole clips in buckets, with `audio_lengths` and
    `mel_lengths`.

    Two more options are for speed alone. With `use_cache`, each process keeps trimmed clips in
    memory, up to `cache_bytes`, where that saves work.

    Attributes:
        ap: The rate, trimming, levels and mel. `CoquiAudio.load` reads them from Coqui's config.
        mel: Any other mel in the place of `ap`'s. Its sample rate and hop are then used.
        hop_len: It must be the mel's hop, which is the default.
        pad_short: A short clip is padded with zeros to `seq_len + pad_short` before it is cropped.
        use_noise_augment: Whether training adds noise of one 16-bit step, before the mel.
        segments_per_record: How many rows one read of a record fills, each with its own crop.
        frame_multiple: Whole clips' buckets are multiples of this many frames.
        train: False adds no noise, and gives a record the same crop every time.
    """

    ap: CoquiAudio = CoquiAudio()  # noqa: RUF009 - it is frozen
    mel: Mel | None = None
    seq_len: int = 6144
    hop_len: int | None = None
    pad_short: int = 0
    return_segments: bool = True
    use_noise_augment: bool = False
    segments_per_record: int = 1
    frame_multiple: int = 8
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, may_be_zero=["pad_short", "cache_bytes"])
        if self.hop_len not in (None, self._mel.hop_length):
            owner = "mel" if self.mel else "ap"
            raise OptionError(
                f"hop_len={self.hop_len} differs from {owner}.hop_length={self._mel.hop_length}. "
                f"Leave hop_len out, and set the hop in {owner}."
            )
        if self.return_segments:
            Segment(self.seq_len, self._mel.hop_length, self.pad_short)
        elif self.segments_per_record > 1:
            raise OptionError("segments_per_record needs return_segments=True. Drop one of them.")

    @property
    def _mel(self) -> Mel:
        return self.mel or self.ap.mel

    columns_read = ()

    def spec(self, corpus: Corpus) -> Spec:
        mel = self._mel
        hop, bands, rate = mel.hop_length, mel.num_mels, mel.sample_rate
        segment = Segment(self.seq_len, hop, self.pad_short) if self.return_segments else None
        noise = AddNoise() if self.use_noise_augment and self.train else None
        changed = noise or self.ap.do_sound_norm or self.ap.do_rms_norm
        pcm = None if changed else pcm_dtype(corpus, rate)
        if segment:
            axis = Axis(np.full(len(corpus), self.seq_len), per_second=rate, width=self.seq_len)
            fields = {
                "mel": Field(
                    (bands, self.seq_len // hop),
                    batched=lambda batch: mel.by_hop(batch["audio"]),
                    derived=True,
                ),
                "audio": Field((self.seq_len,), audio=True, compact_dtype=pcm),
            }
        else:
            # Trimming only shortens, so the stored length is enough.
            samples = PadToHop(hop).lengths(corpus.lengths(sample_rate=rate))
            axis = Axis(samples, hop * self.frame_multiple, per_second=rate)
            fields = {
                "mel": Field(
                    (bands, lambda widths: widths["samples"] // hop),
                    lengths="mel_lengths",
                    source=lambda example: mel.by_hop(example["audio"]),
                    derived=True,
                ),
                "audio": Field(
                    ("samples",), lengths="audio_lengths", audio=True, compact_dtype=pcm
                ),
            }

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            clips = rows.spans("audio")
            audio = (
                segment.on_spans(clips, rows.random) if segment else PadToHop(hop).on_spans(clips)
            )
            return {"audio": noise.on_spans(audio, rows.random) if noise else audio}

        return Spec(
            axes={"samples": axis},
            example=example,
            fields=fields,
            sample_rate=rate,
            prepare=self._preparation(),
            examples_per_record=self.segments_per_record,
            pcm=True,
            cache_bytes=self.cache_bytes if self.use_cache else 0,
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = widened(batch, audio=["audio"])
        full["mel"] = self._mel.by_hop(full["audio"], full.get("audio_lengths"))
        if not self.return_segments:
            full["mel_lengths"] = full["audio_lengths"] // self._mel.hop_length
            mask = length_mask(full["mel_lengths"], full["mel"].shape[-1])
            full["mel"] = jnp.where(mask[:, None], full["mel"], 0)
        return full

    def load_test_samples(
        self, corpus: Corpus, num_samples: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The `(mel, audio)` of the corpus's first whole clips, without noise."""
        mel = self._mel
        steps = [Resample(mel.sample_rate), *self._preparation(), PadToHop(mel.hop_length)]
        samples = []
        for position in np.flatnonzero(corpus.lengths())[:num_samples].tolist():
            record = corpus[position]
            for step in steps:
                record = step.map(record)
            samples.append((np.ascontiguousarray(mel.by_hop(record["audio"])), record["audio"]))
        return samples

    def _preparation(self) -> list[Any]:
        ap, steps = self.ap, []
        if ap.do_trim_silence:
            steps.append(TrimSilence(ap.trim_db, ap.win_length, ap.hop_length))
        if ap.do_sound_norm:
            steps.append(NormalizePeak())
        if ap.do_rms_norm and ap.db_level is not None:
            steps.append(NormalizeRMS(ap.db_level))
        return steps

    def torch_form(self, corpus: Corpus) -> TorchForm:
        """Coqui's trainer takes a pair, and asks the dataset for whole clips to test on."""
        return TorchForm(
            as_tuple=["mel", "audio"],
            test_samples=lambda count: self.load_test_samples(corpus, count),
        )
