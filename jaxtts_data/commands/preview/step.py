"""A step's rows, drawn from what any recipe says of its fields."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxtts_data.amphion import PHONES
from jaxtts_data.base.audio import Array, to_float
from jaxtts_data.base.errors import DamageError, OptionError
from jaxtts_data.base.html import Html, dim, join, note, text
from jaxtts_data.base.wording import counted
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.maker import BatchMaker, one_example_a_row
from jaxtts_data.batches.planner import Plan
from jaxtts_data.batches.slots import Reader
from jaxtts_data.commands.preview import media
from jaxtts_data.commands.preview.cards import card, phone_names
from jaxtts_data.recipes import NaturalSpeech2
from jaxtts_data.spec import Field, RowFlag
from jaxtts_data.spec.contract import innermost, tokenizer_of

_PROMPTS = ("conditioning", "ref_code")
# How far a sample may be from its source: noise augmentation adds about a 16-bit step.
_TOLERANCE = 1e-3
_NARROWEST = 0.2
_FEW_VALUES = 4


@runtime_checkable
class _HoldsCodes(Protocol):
    def to_codes(self, tokens: Any) -> Array: ...


class _Clip(NamedTuple):
    name: str
    samples: Array  # Without padding.
    padded_length: int


def rows_html(batches: Batches, step: int, most: int) -> Html:
    if step >= len(batches):
        raise OptionError(f"There is no step {step}: the stream's last is {len(batches) - 1}.")
    plan = stream_of(batches).stage_at(step).plan
    slots = stream_of(batches).step(step)
    sizes = plan.buckets[slots.bucket].widths
    widths = ", ".join(f"{width:,} {axis}" for axis, width in sizes.items())
    records, names = slots.records, [f"row {row}" for row in slots.rows]
    summary = f"Step {step:,} has {counted(len(records), 'row')} of {widths}."
    ending = " Padding is hatched."
    if slots.places is not None:
        names = [f"row {row}, segment {place + 1}" for row, place in np.argwhere(slots.places)]
        summary = (
            f"Step {step:,} packs {counted(len(records), 'example')} into "
            f"{counted(len(slots.places), 'row')} of {widths}."
        )
        ending = " Each is drawn by itself, to one scale. The hatched part is not in the batch."
        plan = one_example_a_row(plan)
    # Whatever the stream's own settings, the page shows ordinary rows, and damage as a flag.
    maker = BatchMaker(plan, mask_damage=True, compact=False)
    try:
        batch = maker.make(slots.take(range(min(most, len(records)))))
    except DamageError as error:
        return note(str(error))
    reader, cards = Reader(plan.corpus, plan.spec), []
    for place, (name, position) in enumerate(zip(names[:most], records, strict=False)):
        row = {key: leaf[place] for key, leaf in batch.items()}
        flags = [str(flag.name).lower() for flag in RowFlag(int(row["row_flags"]))]
        tracks = _tracks(plan, row, reader.read(position)) if row["example_mask"] else []
        cards.append(card(plan.corpus, position, tracks, name, flags))
    shown = f" This shows {most}." if most < len(records) else ""
    return join([dim(summary + shown, ending), *cards])


def _tracks(plan: Plan, row: Mapping[str, Array], record: Mapping[str, Any]) -> list[Html]:
    """The row's sounds and codes with their parts marked, and then its other fields."""
    fields = plan.spec.fields
    real = {key: _unpadded(key, fields, row) for key in fields}
    # A recipe that resamples its own crops gives the rate on its axis alone.
    samples = plan.spec.axes.get("samples")
    rate = plan.spec.sample_rate or int(
        (samples and samples.per_second) or record.get("sample_rate", 0)
    )
    audio = [key for key in fields if rate and _is_audio(key, fields[key], plan)]
    tracks = _sounds(audio, row, real, record, rate) if rate and audio else []
    if "ref_code" in fields and "code" in record:
        marks = _marks("ref_code", real["ref_code"], record["code"])
        strip = media.strip(media.levels(record["code"]), marks=marks)
        tracks.append(media.track("record", f"code {record['code'].shape}", strip))
    values = []
    for key, field in fields.items():
        part, padded = real[key], row[key]
        caption = f"{part.shape[field.axis]:,} of {padded.shape[field.axis]:,}" if part.ndim else ""
        if key in audio:
            continue
        if (words := _decoded(key, field, part, plan)) is not None:
            tracks.append(media.track(key, caption, text(words)))
        elif padded.size <= _FEW_VALUES or not part.size:
            values.append(f"{key} = {', '.join(map(str, part.ravel())) or 'empty'}")
        else:
            picture = media.levels(np.moveaxis(part, field.axis, -1))
            tracks.append(media.track(key, caption, media.strip(picture, part.size / padded.size)))
    return [*tracks, dim(" · ".join(values))]


def _sounds(
    keys: list[str],
    row: Mapping[str, Array],
    real: Mapping[str, Array],
    record: Mapping[str, Any],
    rate: int,
) -> list[Html]:
    """A player for each audio field, with marks that show where prompts and segments were cut.

    The marks go on the field that holds the whole recording. If none does, the recording is added.
    """
    clips = []
    for key in keys:
        several = real[key].reshape(row[key].size // row[key].shape[-1], -1)
        lengths = np.ravel(row.get(f"{key}_lengths", [several.shape[1]] * len(several)))
        for n, (samples, length) in enumerate(zip(several, lengths, strict=False)):
            name = key if len(several) == 1 else f"{key}[{n}]"
            clips.append(_Clip(name, to_float(samples[:length]), row[key].shape[-1]))
    whole = to_float(record.get("audio", np.zeros(0, np.float32)))
    holder, marks = None, []
    for name, samples, _ in clips:
        if name == "conditioning" and "cond_idxs" in row:  # XTTS says where its prompt is from.
            if row.get("cond_is_target", True):
                marks.append(media.Mark("prompt", *(row["cond_idxs"] / len(whole))))
        elif found := _marks(name, samples, whole):
            if holder is None and len(samples) >= len(whole):
                holder = name
            else:
                marks += found
    if marks and holder is None:
        holder = "record"
        clips.insert(0, _Clip(holder, whole, len(whole)))
    widest = max(clip.padded_length for clip in clips)
    return [_sound(clip, rate, marks if clip.name == holder else [], widest) for clip in clips]


def _sound(clip: _Clip, rate: int, marks: list[media.Mark], widest: int) -> Html:
    """A player and a spectrogram, on the scale of the `widest` clip of the row."""
    name, audio, padded = clip
    caption = f"{len(audio) / rate:.2f}" + f" of {padded / rate:.2f}" * (padded > len(audio)) + " s"
    picture, width = media.spectrogram(audio, rate), max(padded / widest, _NARROWEST)
    strip = media.strip(picture, len(audio) / max(padded, 1), marks, width)
    return media.track(name, caption, strip, media.player(audio, rate))


def _marks(key: str, part: Array, whole: Array) -> list[media.Mark]:
    """The first place on the last axis where `whole` holds `part`, if it does."""
    size, length = part.shape[-1], whole.shape[-1]
    if not size or not length or part.shape[:-1] != whole.shape[:-1]:
        return []
    # A segment may run past the end, into zeros.
    wanted = part.reshape(-1, size).astype(np.float32)
    padded = np.pad(whole.reshape(-1, length).astype(np.float32), ((0, 0), (0, size)))
    loudest = int(np.abs(wanted[0]).argmax())
    starts = np.flatnonzero(np.abs(padded[0, loudest:][:length] - wanted[0, loudest]) < _TOLERANCE)
    for probe in np.linspace(0, size - 1, 32).astype(int):
        starts = starts[np.abs(padded[0, starts + probe] - wanted[0, probe]) < _TOLERANCE]
    # In quiet audio many places are near enough, so the nearest is taken.
    probes = np.linspace(0, size - 1, 128).astype(int)
    errors = sum(np.abs(padded[:, starts + n] - wanted[:, n, None]).sum(axis=0) for n in probes)
    start = int(starts[np.argmin(errors)]) if len(starts) else None
    if start is None or np.abs(padded[:, start : start + size] - wanted).max() >= _TOLERANCE:
        return []
    label = "prompt" if key in _PROMPTS else "segment" if key == "audio" else key
    return [media.Mark(label, start / length, (start + size) / length)]


def _unpadded(key: str, fields: Mapping[str, Field], row: Mapping[str, Array]) -> Array:
    """A field without its padding. If it has no lengths, another field on its axis gives them."""
    field, value = fields[key], np.asarray(row[key])
    if not field.shape:
        return value
    size = field.shape[field.axis]
    sharing = [f for f in fields.values() if isinstance(size, str) and size in f.shape]
    lengths = next((f.lengths for f in (field, *sharing) if f.lengths), None)
    return value if lengths is None else value.take(np.arange(int(row[lengths])), field.axis)


def _is_audio(key: str, field: Field, plan: Plan) -> bool:
    if not field.shape or np.dtype(field.dtype).kind != "f":
        return False
    size = field.shape[-1]
    axis = plan.spec.axes.get(size) if isinstance(size, str) else None
    in_samples = axis is not None and axis.per_second == (plan.spec.sample_rate or -1)
    return field.audio or in_samples or "audio" in (key, field.source)


def _decoded(key: str, field: Field, ids: Array, plan: Plan) -> str | None:
    """The text of tokens or phones, or None if the field holds neither."""
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        return None
    source = field.source if isinstance(field.source, str) else key
    if source.endswith("phone_id"):
        known = plan.corpus.metadata.get("phone_vocabulary", {})
        if not known and isinstance(innermost(plan.recipe), NaturalSpeech2):
            known = {name: number for number, name in enumerate(PHONES)}
        return " ".join(phone_names(ids, known))
    if isinstance(innermost(plan.recipe), _HoldsCodes):
        return None  # Its tokens are mostly codes, which no tokenizer can decode.
    if source.endswith("tokens") or field.shape == ("tokens",):
        decode = getattr(tokenizer_of(plan.recipe), "decode", None)
        return str(decode(ids.tolist())) if decode else " ".join(map(str, ids.tolist()))
    return None
