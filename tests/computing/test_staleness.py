"""Random edits, computes, appends and conversions, against a plain model of what must be stored."""

import itertools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.extractors import Extraction, Failure

from ..support import write

# Each output's inputs, in an order in which they can be computed. `code` is an array.
READS = {
    "text": ["audio", "language"],
    "code": ["text", "language"],
    "total": ["code"],
    "echo": ["total", "speaker"],
    "level": ["audio"],
}


def value_of(name, model, inputs):
    """What an extractor makes, or None if it fails. `audio` stands as a level in sixteenths."""
    said = f"{model}:{'/'.join(str(inputs[source]) for source in READS[name])}"
    if name == "code":
        return None if inputs["text"] == "bad" else [sum(said.encode()), len(said)]
    if name == "total":
        return sum(inputs["code"]) + model
    return "" if name == "echo" and not inputs["speaker"] else said


def plain(record):
    known = {name: value for name, value in record.items() if name != "sample_rate"}
    known["audio"] = round(16 * float(np.mean(record["audio"]))) if "audio" in record else None
    return known | ({"code": record["code"].tolist()} if "code" in record else {})


@dataclass(frozen=True)
class Extractor:
    name: str
    model: int

    def extraction(self, corpus):
        def one(record):
            value = value_of(self.name, self.model, plain(record))
            return Failure("bad", "It is bad.") if value is None else {self.name: value}

        return Extraction(
            reads=READS[self.name],
            **{"arrays" if self.name == "code" else "fields": [self.name]},
            only=np.array(corpus.column("text")) == "" if self.name == "text" else None,
            extract=lambda _, records: list(map(one, records)),
            model=f"model {self.model}",
        )


@dataclass
class Row:
    """A record as it must be: what it was given, and what each output was made from."""

    levels: list
    given: dict
    made: dict = field(default_factory=dict)

    def values(self):
        values = {"audio": round(np.mean(self.levels)), **self.given}
        for name in READS:
            value, inputs = self.made.get(name, (None, None))
            if value is not None and inputs == [values.get(source) for source in READS[name]]:
                values[name] = value
        return values

    def settle(self):
        """A stale field is gone for good. A stale array holds again if its inputs come back."""
        values = self.values()
        self.made = {n: made for n, made in self.made.items() if n in values or n == "code"}


class World:
    def __init__(self, folder):
        self.paths = (folder / str(n) for n in itertools.count())
        self.path, self.rows, self.models, self.sheet = next(self.paths), {}, {}, None
        self.append("")
        self.append("one")

    def append(self, text):
        id, levels = f"r{len(self.rows)}", [2, 6 + 2 * (len(self.rows) % 3)]
        audio = np.repeat(levels, 800) / 16
        write(self.path, [Utterance(id, text=text, audio=audio, sample_rate=8000)], append=True)
        self.rows[id] = Row(
            levels, {"id": id, "text": text, "speaker": "", "language": "", "split": ""}
        )

    def edit(self, number, name, value):
        id = list(self.rows)[number % len(self.rows)]
        row = self.rows[id]
        jd.edit(self.path, [{"id": id, name: value}])
        before = row.values()
        if before.get(name) == value:
            return
        row.given[name] = value
        row.made.pop(name, None)
        if name == "language" and not before[name] and "text" in row.made:
            row.made["text"] = before["text"], [before["audio"], value]

    def compute(self, name, model):
        if name == "echo" and "total" not in jd.Corpus(self.path).columns:
            return
        if name == "total" and "code" not in jd.Corpus(self.path).arrays:
            return
        overwrite = self.models.get(name, model) != model
        overwrite |= name not in self.models and name != "text"
        try:
            done = jd.compute(self.path, Extractor(name, model), workers=0, overwrite=overwrite)
        except jd.InputError as error:
            assert "failed at every record" in str(error)  # noqa: PT017
            return
        if not (done.computed or done.failures) and overwrite:
            return
        self.models[name] = model
        for row in self.rows.values():
            if overwrite:
                row.made.pop(name, None)
                if name != "text":
                    row.given.pop(name, None)
            values = row.values()
            is_there = values.get(name) if name == "text" else name in values
            if not is_there and all(source in values for source in READS[name]):
                row.made[name] = value_of(name, model, values), [values[s] for s in READS[name]]

    def copy_index(self):
        self.sheet = jd.Corpus(self.path).index

    def pass_copy_back(self):
        """Without its labels, which would undo the edits since, and the values of one's own."""
        if self.sheet is not None:
            sheet = self.sheet.drop_columns(
                ["text", "speaker", "speaker_id", "language", "language_id"]
            )
            rows = [row for row in sheet.to_pylist() if row["id"] in self.rows]
            known = [row for row in rows if "level" not in self.rows[row["id"]].given]
            jd.edit(self.path, [row for row in known if row.get("level") != "mine"])

    def convert(self, rate, pieces):
        source, self.path = self.path, next(self.paths)
        seconds = 0.1 if pieces else None
        jd.converters.convert(source, self.path, sample_rate=rate, piece_seconds=seconds, workers=0)
        ids, rows = jd.Corpus(self.path).column("id").to_pylist(), {}
        for id in ids:
            whole, _, piece = id.partition("#")
            if id in self.rows:
                rows[id] = self.rows[id]
                continue
            given = self.rows[whole].given | {"id": id}
            if "level" in self.models:
                given.pop("level", None)
            rows[id] = Row([self.rows[whole].levels[int(piece)]], given)
        self.rows = rows

    def check(self):
        for record, row in zip(jd.Corpus(self.path), self.rows.values(), strict=True):
            row.settle()
            found = plain(record)
            assert bool(found.pop("text_labelled_by", None)) == ("text" in row.made)
            assert found == row.values()


def step(name, *arguments):
    return st.tuples(st.just(name), *map(st.sampled_from, arguments))


ROWS = range(4)
STEPS = st.one_of(
    step("compute", list(READS), [1, 1, 2]),
    step("edit", ROWS, ["text"], ["", "one", "two", "bad"]),
    step("edit", ROWS, ["language"], ["", "en", "de"]),
    step("edit", ROWS, ["speaker"], ["", "ann"]),
    step("edit", ROWS, ["level"], ["mine"]),
    step("append", ["", "one", "bad"]),
    step("convert", [None, 16000], [False, True]),
    step("copy_index"),
    step("pass_copy_back"),
)
NO_SHRINKING = [Phase.explicit, Phase.generate]  # Each try writes a dozen corpora.
EVERYTHING = [("compute", name, 1) for name in READS]


@settings(max_examples=8, derandomize=True, deadline=None, database=None, phases=NO_SHRINKING)
@given(st.sets(st.sampled_from(range(len(READS)))), st.lists(STEPS, min_size=6, max_size=12))
@example({0}, [("edit", 0, "language", "en"), ("compute", "text", 2)])
@example({4}, [("convert", None, True), ("compute", "level", 1)])
@example(
    set(), [("edit", 1, "speaker", "ann"), ("edit", 1, "text", "two"), ("edit", 1, "text", "one")]
)
def test_every_value_is_what_its_inputs_give_or_is_absent(first, steps):
    start = [EVERYTHING[number] for number in sorted(first)] or EVERYTHING
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder))
        for name, *arguments in [*start, ("copy_index",), *steps]:
            getattr(world, name)(*arguments)
            world.check()
        assert jd.converters.verify(world.path).problems == ()


def test_resampling_makes_the_bandwidth_stale_and_keeps_the_loudness(dst, tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 24000)
    quality = jd.extractors.Quality(dnsmos=False)
    write(dst, [Utterance("a", audio=noise, sample_rate=24000)])
    before = jd.compute(dst, quality, workers=0).corpus[0]
    jd.converters.convert(dst, tmp_path / "low", sample_rate=8000, workers=0)
    low = jd.Corpus(tmp_path / "low")
    assert "bandwidth_hz" not in low[0]
    assert low[0]["loudness_lufs"] == before["loudness_lufs"]
    assert jd.compute(low, quality, workers=0).corpus[0]["bandwidth_hz"] <= 4000


def test_a_piece_of_a_segment_has_its_own_times(dst, tmp_path):
    fields = {"recording": "r", "start": 10.0, "end": 10.2}
    write(dst, [Utterance("a", audio=np.zeros(1600), sample_rate=8000, fields=fields)])
    jd.converters.convert(dst, tmp_path / "cut", piece_seconds=0.1, workers=0)
    times = [time for r in jd.Corpus(tmp_path / "cut") for time in (r["start"], r["end"])]
    assert times == pytest.approx([10, 10.1, 10.1, 10.2])
