"""Which clips an extractor is given together."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import clip, command, write

SECONDS = np.random.default_rng(0).uniform(0.1, 3, 60).round(2)


@dataclass(frozen=True)
class Company:
    """Stores the numbers of the clips in each one's batch, and its own length."""

    pads: bool = True
    raises: dict = field(default_factory=dict, compare=False)

    def extraction(self, corpus):
        def extract(model, records):
            numbers = [int(record["id"]) for record in records]
            for number in self.raises.keys() & numbers:
                raise self.raises[number]
            return [{"batch": numbers, "samples": [len(record["audio"])]} for record in records]

        return jd.extractors.Extraction(
            reads=["audio"], arrays=["batch", "samples"], load=str, extract=extract, pads=self.pads
        )


def corpus_of(path, seconds):
    write(path, [clip(n, s, id=str(n), sample_rate=8000) for n, s in enumerate(seconds)])
    return path


def batches(corpus):
    for record in corpus:
        assert record["samples"] == len(record["audio"])
    return sorted({tuple(record["batch"].tolist()) for record in corpus})


def computed(path, extractor=None, **options):
    return jd.compute(path, extractor or Company(), **{"workers": 0, **options})


@pytest.fixture
def path(dst, monkeypatch):
    """Sixty clips, which make three tasks or more."""
    monkeypatch.setattr("jaxtts_data.commands.compute._TASK_SECONDS", (30, 40))
    return corpus_of(dst, SECONDS)


@pytest.mark.parametrize(
    ("pads", "options", "wanted"),
    [
        (True, {}, [(0,), (1,), (2,), (3,), (4,), (5,), (6,)]),
        (True, {"device": "cuda"}, [(2,), (4, 3), (5,), (6, 0, 1)]),
        (True, {"device": "cuda", "batch_seconds": 0}, [(0,), (1,), (2,), (3,), (4,), (5,), (6,)]),
        (True, {"batch_seconds": 3}, [(1,), (2,), (3,), (4,), (5,), (6, 0)]),
        (False, {}, [(2,), (4, 3), (5,), (6, 0, 1)]),
    ],
)
def test_a_batch_has_clips_of_like_length_and_a_long_one_goes_alone(
    dst, monkeypatch, pads, options, wanted
):
    monkeypatch.setattr("jaxtts_data.commands.compute._TASK_SECONDS", (3600 - 3570 * pads, 3600))
    corpus_of(dst, [1, 1, 130, 45, 50, 41, 1.5])
    assert batches(computed(dst, Company(pads), **options).corpus) == wanted


def test_neither_workers_nor_a_stop_change_the_batches(path):
    wanted = batches(computed(path, batch_seconds=8).corpus)
    assert len(wanted) < 25
    assert max(len(batch) * SECONDS[list(batch)].max() for batch in wanted) <= 8
    assert batches(computed(path, batch_seconds=8, workers=2, overwrite=True).corpus) == wanted
    with pytest.raises(KeyboardInterrupt):
        computed(path, Company(raises={55: KeyboardInterrupt()}), batch_seconds=8, overwrite=True)
    resumed = computed(path, batch_seconds=8, overwrite=True)
    assert 0 < resumed.reused < 60
    assert batches(resumed.corpus) == wanted


def test_another_batch_size_leaves_nothing_stale(path):
    name = f"{__name__}:Company"
    done = command("compute", path, name, "--batch-seconds", 8, "--workers", 0)
    assert len(batches(jd.Corpus(path))) < 25, done.stderr
    again = computed(path)
    assert (again.computed, again.complete, again.stale) == (0, 60, {})
    assert "batch_seconds must be" in command("compute", path, name, "--batch-seconds", -1).stderr
    with pytest.raises(jd.OptionError, match="batch_seconds must be"):
        computed(path, batch_seconds="")


def test_a_clip_that_raises_fails_alone(path):
    done = computed(path, Company(raises={7: ValueError("odd")}), batch_seconds=8)
    assert done.failures == (
        {"id": "7", "reason": "extractor_error", "message": "ValueError: odd"},
    )
    assert done.computed == 59


def test_a_gpu_without_room_says_what_to_do_and_the_finished_work_is_kept(path):
    full = Company(raises={55: RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")})
    with pytest.raises(jd.OptionError, match=r"ran out of memory .* Pass --batch-seconds \d+,"):
        computed(path, full, device="cuda")
    done = computed(path, full, device="cuda", batch_seconds=0.1)
    assert 0 < done.reused < done.computed == 59
    assert "at this clip alone" in done.failures[0]["message"]
