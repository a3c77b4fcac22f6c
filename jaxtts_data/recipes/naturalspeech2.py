"""Amphion's NaturalSpeech2 dataset."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxtts_data import Corpus, OptionError
from jaxtts_data.recipes import (
    AllRows,
    ArrayInfo,
    Axis,
    Field,
    Rows,
    Rule,
    SameSpeaker,
    Spec,
    check_options,
    eligible,
    length_mask,
    widened,
)
from jaxtts_data.transforms import AlignFrames, InterpolatePitch, ShortenPhones, SplitReference

_ARRAYS = ("code", "pitch", "durations", "phone_id")
_FIX = (
    "NaturalSpeech2 needs it. Convert the source with --format amphion, or compute it from the "
    "audio: jaxtts-data compute CORPUS --for naturalspeech2"
)
_PITCH_PAD = 50.0
# The deviation of a phone's duration, over its mean.
_SPREAD = 0.58


@dataclass(frozen=True, kw_only=True)
class NaturalSpeech2:
    """Codec codes, pitch and phones, split into a prompt and a target.

    A batch of B rows holds, with float32 masks in which 1 is real:

        code      (B, codebooks, frames) int32       mask (B, frames)          frame_nums (B,)
        ref_code  (B, codebooks, ref_frames) int32   ref_mask (B, ref_frames)  ref_frame_nums (B,)
        phone_id  (B, phones) int32                  phone_mask (B, phones)    phone_nums (B,)
        duration  (B, phones) int32                  phone_id_frame (B, frames) int32
        pitch     (B, frames) float32, padded with 50

    Attributes:
        clip_mode: Where the prompt comes from: see `SplitReference`.
        use_cross_reference: Whether the prompt comes from another record of the same speaker, and
            the target is the whole record. A speaker's only record is split as usual.
        zero_pitch: The model takes the pitch's logarithm, so a zero makes its loss infinite.
            Records with one are excluded, interpolated, or kept as they are.
        return_ref_fields: Whether to add `ref_pitch`, `ref_duration`, `ref_phone_id`,
            `ref_phone_id_frame`, `ref_phone_nums` and `spkid`, which Amphion's collator drops.
        frame_rate: Frames a second, which `batch_seconds` needs. An array that `compute` did not
            make is taken to have this rate.
        width_margin: Extra width in each bucket. A prompt or target that happens to get slow phones
            may not fit, and then loses its last ones. Raise this to shorten fewer rows, and pad
            more. Its unit is the standard deviation of that chance variation in length.
        frame_multiple, phone_multiple: Buckets' widths are multiples of these.
        any_phones: Whether to accept the phones of `compute phones`, with durations of your own.
        train: False splits a record in the same place every time.
    """

    clip_mode: Literal["start", "mid"] = "start"
    use_cross_reference: bool = False
    zero_pitch: Literal["exclude", "interpolate", "keep"] = "exclude"
    return_ref_fields: bool = False
    frame_rate: float = 75.0
    width_margin: float = 0.5
    frame_multiple: int = 8
    phone_multiple: int = 8
    any_phones: bool = field(default=False, compare=False)
    train: bool = True

    def __post_init__(self) -> None:
        check_options(self, above_zero=["frame_rate"])

    @property
    def columns_read(self) -> tuple[str, ...]:
        return ("speaker",) if self.return_ref_fields else ()

    def spec(self, corpus: Corpus) -> Spec:
        made = corpus.computed.get("phone_id")
        if made and made.extractor == "phones" and not self.any_phones:
            raise OptionError(
                "These phones are those of `compute phones`, which no durations belong to. Run "
                "`jaxtts-data compute CORPUS alignment --overwrite`, on a copy of the corpus if "
                "another model needs them. If you made the durations, pass any_phones=True."
            )
        stored = {name: ArrayInfo(corpus, name, _FIX) for name in _ARRAYS}
        self._check_frame_rates(stored)
        code_shape, odd_codes = stored["code"].padded_shape(-1, "frames", rank=2)
        exclude = [odd_codes, *self._rules(corpus)]
        partner, count = None, []
        whole_target = np.zeros(len(corpus), bool)
        if self.use_cross_reference:
            usable, _ = eligible("NaturalSpeech2", corpus, exclude, _ARRAYS)
            partner = SameSpeaker(corpus, usable)
            whole_target, count = ~partner.alone.mask, [partner.alone]
        if self.zero_pitch != "exclude":
            why = "with zero pitch, " + ("kept" if self.zero_pitch == "keep" else "interpolated")
            count.append(Rule("zero_pitch", _has_zero_pitch(corpus), why))
        speaker_ids = corpus.column("speaker_id").to_numpy()
        split, prepare = SplitReference(self.clip_mode), list[Any]()
        if self.zero_pitch == "interpolate":
            prepare.append(InterpolatePitch())
        frames = _statistic(corpus, "durations", "sum")
        if any((corpus.lengths(key) != frames).any() for key in ("code", "pitch")):
            prepare.append(AlignFrames())

        @AllRows
        def example(rows: Rows) -> dict[str, Any]:
            records = rows.arrays()
            if partner:
                for record, other in zip(
                    records, rows.other_arrays(partner.draw(rows)), strict=True
                ):
                    record["reference_record"] = other
            parts = _shortened(split.on_rows(records, rows.random), rows.room())
            return parts | {"spkid": speaker_ids[rows.positions]}

        return Spec(
            axes=self._axes(corpus, whole_target),
            example=example,
            fields=self._fields(code_shape[0], np.can_cast(stored["code"].dtype, np.int16)),
            arrays=_ARRAYS,
            exclude=exclude,
            count=count,
            prepare=prepare,
            depends_on={"speaker ids": speaker_ids} if self.return_ref_fields else {},
        )

    def expand(self, batch: Mapping[str, Any]) -> dict[str, jax.Array]:
        """The ordinary batch from a compact one. Call it in the jitted step."""
        full = widened(batch, arrays=["code", "ref_code"])
        for ref in ("", "ref_"):
            width = full[f"{ref}code"].shape[-1]
            full[f"{ref}mask"] = length_mask(full[f"{ref}frame_nums"], width).astype(np.float32)
            if f"{ref}phone_id" in full:
                phones = (full[f"{ref}phone_id"], full[f"{ref}duration"])
                full[f"{ref}phone_id_frame"] = _repeated(*phones, width)
        mask = length_mask(full["phone_nums"], full["phone_id"].shape[1])
        return full | {"phone_mask": mask.astype(np.float32)}

    def _check_frame_rates(self, stored: Mapping[str, ArrayInfo]) -> None:
        """`AlignFrames` cuts arrays to one length, which would hide that their rates differ."""
        found = dict.fromkeys(
            (name, rate or self.frame_rate)
            for name in ("code", "pitch", "durations")
            for rate in stored[name].frame_rates
        )
        rates = [rate for _, rate in found]
        if not math.isclose(min(rates), max(rates), rel_tol=1e-4):
            listed = ", ".join(f"{name!r} has {rate:g}" for name, rate in found)
            raise OptionError(
                f"NaturalSpeech2 needs one frame rate, but {listed} frames a second. Compute pitch "
                "and alignment with the codes' --frame-rate, and --overwrite. An array whose rate "
                f"was not recorded is taken to have the recipe's frame_rate={self.frame_rate:g}."
            )

    def _rules(self, corpus: Corpus) -> list[Rule]:
        unaligned = corpus.lengths("phone_id") != corpus.lengths("durations")
        unaligned |= _statistic(corpus, "durations", "sum") > corpus.lengths("code")
        unaligned |= corpus.lengths("pitch") == 0
        found = [
            Rule(
                "unaligned",
                unaligned,
                "whose durations do not match their phones, or run past their codes",
                "Convert them with --format amphion, which aligns what can be aligned.",
            ),
            Rule(
                "too_few_phones",
                _statistic(corpus, "durations", "nonzero") < 2,
                "without two phones that have frames",
            ),
        ]
        if self.zero_pitch == "exclude":
            why = "with zero pitch, which makes the loss infinite"
            fix = 'Pass zero_pitch="interpolate".'
            found.append(Rule("zero_pitch", _has_zero_pitch(corpus), why, fix))
        elif self.zero_pitch == "interpolate":
            unvoiced = _statistic(corpus, "pitch", "nonzero") == 0
            found.append(Rule("unvoiced", unvoiced, "with no pitch at all"))
        return found

    def _axes(self, corpus: Corpus, whole_target: np.ndarray) -> dict[str, Axis]:
        """Widths for the most extreme number of phones, and a margin for their durations."""
        frames = _statistic(corpus, "durations", "sum")
        phones = np.maximum(corpus.lengths("durations"), 2)
        least, most = np.maximum(1, phones // 10), phones // 2
        mean = np.maximum(1, (phones // 10 + most) / 2)
        each = frames / phones

        def room(count: np.ndarray) -> np.ndarray:
            # A record's own phones add up to its frames, which narrows the spread of a part.
            variance = count * np.where(whole_target, 2, 1 - count / phones)
            wanted = each * (count + self.width_margin * _SPREAD * np.sqrt(variance))
            return np.asarray(np.ceil(np.minimum(wanted, frames)), np.int64)

        removed, usually_removed = least * ~whole_target, mean * ~whole_target
        axes = {
            "frames": Axis(
                room(phones - removed),
                self.frame_multiple,
                per_second=self.frame_rate,
                typical=each * (phones - usually_removed),
            ),
            "ref_frames": Axis(room(most), self.frame_multiple, typical=each * mean),
            "phones": Axis(phones - removed, self.phone_multiple, typical=phones - usually_removed),
        }
        if self.return_ref_fields:
            axes["ref_phones"] = Axis(most, self.phone_multiple, typical=mean)
        return axes

    def _fields(self, codebooks: object, small_codes: bool) -> dict[str, Field]:
        assert isinstance(codebooks, int)
        fields = {}
        for ref in ("", "ref_"):
            frames, phones = (f"{ref}frames",), (f"{ref}phones",)
            fields[f"{ref}code"] = Field(
                (codebooks, *frames),
                "int32",
                lengths=f"{ref}frame_nums",
                mask=f"{ref}mask",
                compact_dtype="int16" if small_codes else None,
            )
            if not ref or self.return_ref_fields:
                mask = None if ref else "phone_mask"
                fields |= {
                    f"{ref}pitch": Field(frames, pad=_PITCH_PAD),
                    f"{ref}duration": Field(phones, "int32", source=f"{ref}durations"),
                    f"{ref}phone_id": Field(phones, "int32", lengths=f"{ref}phone_nums", mask=mask),
                    f"{ref}phone_id_frame": Field(frames, "int32", derived=True),
                }
        return fields | ({"spkid": Field((), "int32")} if self.return_ref_fields else {})


def _shortened(parts: dict[str, Any], rooms: list[Mapping[str, int]]) -> dict[str, Any]:
    """Shortens the few rows that do not fit their room, in place."""
    parts["row_flags"] = [0] * len(rooms)
    for ref in ("", "ref_"):
        frames, phones = ref + "frames", ref + "phones"
        rows = zip(rooms, parts[ref + "pitch"], parts[ref + "durations"], strict=True)
        for row, (room, pitch, durations) in enumerate(rows):
            if len(pitch) > room[frames] or len(durations) > room.get(phones, math.inf):
                example = {key: column[row] for key, column in parts.items()}
                shorten = ShortenPhones(room[frames], room.get(phones), ref)
                for key, value in shorten.map(example).items():
                    parts[key][row] = value
    return parts


def _has_zero_pitch(corpus: Corpus) -> np.ndarray:
    return np.asarray(_statistic(corpus, "pitch", "nonzero") < corpus.lengths("pitch"))


def _statistic(corpus: Corpus, name: str, which: str) -> np.ndarray:
    """A one-dimensional array's "sum" or "nonzero" count from the index, or 0 where it has none."""
    if f"{name}.{which}" not in corpus.columns:
        return np.zeros(len(corpus))
    return np.asarray(corpus.column(f"{name}.{which}").fill_null(0))


def _repeated(values: jax.Array, counts: jax.Array, width: int) -> jax.Array:
    """Each row's values, each repeated by its count, and then zeros up to `width`."""
    ends, places = jnp.cumsum(counts, axis=1), jnp.arange(width)
    which = (ends[:, None, :] <= places[None, :, None]).sum(axis=2)
    return jnp.take_along_axis(values, which, axis=1, mode="fill", fill_value=0)
