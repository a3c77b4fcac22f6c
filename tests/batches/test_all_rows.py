"""Recipes that draw for the whole batch and read afterwards."""

import dataclasses
import os

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.recipes import AllRows, Axis, Field, Spec

from ..recipes.cases import CASES
from ..support import assert_same, clip, write


@dataclasses.dataclass(frozen=True)
class Crops:
    """One recipe, written in both ways."""

    together: bool
    length: int = 500
    train: bool = True

    def spec(self, corpus):
        def one(record, row):
            start = row.random.integers(len(record["audio"]))
            coin = row.random.integers(2, 9, endpoint=True) if start % 2 else 2
            values = {"coin": coin, "share": row.random.random(), "next": row.pick("a", 7)}
            return {"audio": record["audio"][start : start + self.length] * 2, **values}

        @AllRows
        def every(rows):
            audio = rows.spans()
            starts = rows.random.integers(audio.lengths)
            coins = rows.random.integers(2, 9, endpoint=True, where=starts % 2 == 1)
            values = {"coin": coins, "share": rows.random.random(), "next": rows.pick("a", 7)}
            return {"audio": audio.crop(starts, self.length).map(lambda x, row: x * 2), **values}

        fields = {"audio": Field((self.length,), pad=-3, lengths="lengths", audio=True)}
        fields |= {"coin": Field((), "int32"), "share": Field(), "next": Field((), "int32")}
        axes = {"samples": Axis(np.ones(len(corpus), int), width=1)}
        return Spec(axes=axes, example=every if self.together else one, fields=fields)


@pytest.mark.parametrize("train", [True, False])
def test_it_gives_what_the_same_recipe_gives_row_by_row(corpus, train):
    one, every = (
        jd.Batches(corpus, Crops(t, 20_000, train), batch_size=8, epochs=1) for t in (0, 1)
    )
    for step in range(len(one)):
        assert_same(every[step], one[step])


def test_a_crop_reads_its_own_blocks_alone(tmp_path, monkeypatch):
    batches = jd.Batches(write(tmp_path, [clip(0, 60)]), Crops(True), batch_size=8)
    sizes, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *call: sizes.append(preadv(*call)) or sizes[-1])
    batches[0]
    assert len(sizes) == 8
    assert max(sizes) < 66_000


@dataclasses.dataclass(frozen=True)
class Levelled:
    """Crops of each clip and of another, if it has one, after trimming and levelling."""

    prepare: object = dataclasses.field(compare=False)

    def spec(self, corpus):
        @AllRows
        def example(rows):
            others, _ = rows.others(np.where(rows.positions % 3, rows.positions - 1, -1))
            return {"own": rows.spans().crop(0, 500), "other": others.crop(0, 500)}

        return Spec(
            axes={"samples": Axis(np.ones(len(corpus), int), width=1)},
            example=example,
            fields=dict.fromkeys(["own", "other"], Field((500,), audio=True)),
            sample_rate=22050,
            prepare=self.prepare,
        )


def test_listed_steps_give_on_crops_what_they_give_on_whole_clips(corpus):
    trim, level = jd.transforms.TrimSilence(), jd.transforms.NormalizeRMS()
    on_crops, on_clips = (
        jd.Batches(corpus, Levelled(prepare), batch_size=8)
        for prepare in ([trim, level], lambda record: level.map(trim.map(record)))
    )
    for step in (0, 1, 0):
        assert_same(on_crops[step], on_clips[step])


@dataclasses.dataclass(frozen=True)
class Wrapped:
    """Builds on a built-in recipe's `example`, one row at a time."""

    recipe: object

    def spec(self, corpus):
        spec = self.recipe.spec(corpus)
        return dataclasses.replace(spec, example=lambda record, row: spec.example(record, row))


@pytest.mark.parametrize("name", CASES)
def test_a_built_in_example_can_be_called_for_one_row(cases, name):
    case = cases[name]
    own, wrapped = (
        jd.Batches(case.corpus, recipe, batch_size=4)
        for recipe in (case.recipe, Wrapped(case.recipe))
    )
    for step in range(3):
        assert_same(wrapped[step], own[step])


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (lambda spans: spans, "'audio' has shape .* which does not fit"),
        (lambda spans: spans.crop(0, 8).map(lambda x, row: x[::2]), "must keep the length"),
        (lambda spans: spans.crop(-1, 5), "from 0 up"),
        (lambda spans: spans.crop(0.5, 5), "must be integers"),
        (lambda spans: spans.crop(0, 5).read()[1:], "a value for each"),
    ],
)
def test_slips_are_named(corpus, audio, message):
    @dataclasses.dataclass(frozen=True)
    class Slip:
        def spec(self, corpus):
            spec = Crops(True).spec(corpus)
            example = AllRows(lambda rows: {"audio": audio(rows.spans())})
            return dataclasses.replace(
                spec, example=example, fields={"audio": spec.fields["audio"]}
            )

    with pytest.raises(jd.Error, match=f"Slip failed on record .*{message}"):
        jd.Batches(corpus, Slip(), batch_size=4)[0]


@dataclasses.dataclass(frozen=True)
class Made:
    """A recipe whose audio is what a function makes of the rows."""

    make: object = dataclasses.field(compare=False)
    length: int = 500

    def spec(self, corpus):
        return Spec(
            axes={"samples": Axis(np.ones(len(corpus), int), width=1)},
            example=AllRows(lambda rows: {"audio": self.make(rows)}),
            fields={"audio": Field((self.length,), lengths="lengths", audio=True)},
        )


@pytest.mark.parametrize("read", [False, True])
def test_where_keeps_each_sides_changes_to_its_own_rows(corpus, read):
    def mixed(rows):
        crops = rows.spans().crop(0, 500)
        louder, inverted = crops.map(lambda x, row: 2 * x), crops.map(lambda x, row: -x)
        chosen = louder.where(rows.positions % 2 == 0, inverted)
        return chosen.read() if read else chosen

    plain, batch = (
        jd.Batches(corpus, Made(make), batch_size=8)[0]
        for make in (lambda rows: rows.spans().crop(0, 500), mixed)
    )
    gains = np.where(batch["record_id"] % 2 == 0, 2, -1)
    assert set(gains) == {2, -1}
    np.testing.assert_array_equal(batch["audio"], gains[:, None] * plain["audio"])


@pytest.mark.parametrize(
    "make",
    [lambda rows: rows.spans("pitch"), lambda rows: rows.others(rows.positions, name="pitch")],
)
def test_an_array_must_be_listed(corpus, make):
    with pytest.raises(jd.Error, match=r"'pitch' is not in Spec\.arrays"):
        jd.Batches(corpus, Made(make), batch_size=4)[0]


@dataclasses.dataclass(frozen=True)
class ClipAndCrop:
    dtypes: tuple
    halved: str

    def spec(self, corpus):
        @AllRows
        def example(rows):
            whole = rows.spans().crop(5, 3000)
            made = {"clip": whole, "crop": whole.crop(45, 500)}
            if self.halved:
                made[self.halved] = made[self.halved].map(lambda samples, row: samples >> 1)
            return made

        fields = {
            key: Field((width,), dtype, audio=True)
            for key, width, dtype in zip(["clip", "crop"], [3000, 500], self.dtypes, strict=True)
        }
        axes = {"samples": Axis(np.ones(len(corpus), int), width=1)}
        return Spec(axes=axes, example=example, fields=fields, pcm=True)


@pytest.mark.parametrize("halved", ["", "clip", "crop"])
@pytest.mark.parametrize(
    "dtypes", [("float32", "float32"), ("float32", "int16"), ("float16", "float32")]
)
def test_a_crop_does_not_depend_on_how_its_clip_is_written(corpus, dtypes, halved):
    batch = jd.Batches(corpus, ClipAndCrop(dtypes, halved), batch_size=4)[0]
    for position, found in zip(batch["record_id"], batch["crop"], strict=True):
        stored = np.int16(corpus[position]["audio"][50:550] * 32768) >> (halved == "crop")
        np.testing.assert_array_equal(found, stored if dtypes[1] == "int16" else stored / 32768)
