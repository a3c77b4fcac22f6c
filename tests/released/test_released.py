"""What a release stored must open whole in every later one.

Each folder here was written by `write_fixtures`, at the release that introduced a format, and is
never written again. A new format adds a folder: python -m tests.released.test_released NAME
"""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.corpus.manifest import VERSION

from ..computing.extractors import Given

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/state.json"))


def samples(n):
    return (np.arange(600 + 90 * n) * (37 + n) % 2001 - 1000).astype(np.int16)


def utterance(n):
    return jd.converters.Utterance(
        f"clip-{n}",
        text=f"record {'é' * n}",
        speaker=f"voice-{n % 2}",
        language="fr" if n % 3 else "en",
        split="train",
        audio=samples(n),
        sample_rate=1000,
        arrays={"codes": np.full((2, n + 1), n, np.int16)},
        fields={"snr": n / 2},
    )


def stream(folder, **options):
    recipe = jd.recipes.XTTS(
        tokenizer=jd.text.CharacterTokenizer(),
        sample_rate=1000,
        min_conditioning_length=100,
        max_conditioning_length=200,
        sample_multiple=64,
    )
    return jd.Batches(jd.Corpus(folder / "corpus"), recipe, seed=3, **options)


def summary(batch):
    return {key: batch[key].tolist() for key in ("record_id", "cond_idxs", "padded_text")}


def write_fixtures(folder):
    corpus, extras = folder / "corpus", {"metadata": {"rate": 50}, "shared": {"mean": np.ones(2)}}
    jd.converters.write(map(utterance, [0, 1, 2, 2]), corpus, **extras)
    jd.converters.write(map(utterance, [3, 4]), corpus, codec="flac", append=True)
    jd.converters.write(map(utterance, [5, 6]), corpus, codec="float32", append=True)
    jd.converters.attach(corpus, "voice", {f"clip-{n}": np.full(3, n, "f4") for n in range(7)})
    batches = stream(folder, batch_size=2, max_shapes=2)
    batches.save_buckets(folder / "buckets.json")
    state = iter(jd.loader(batches, start_step=1234)).state
    (folder / "state.json").write_text(json.dumps(state, indent=1) + "\n")
    (folder / "next.json").write_text(json.dumps(summary(batches[1234])) + "\n")
    write_revised(folder / "revised")
    write_versions(folder / "versions")


def write_revised(corpus):
    """From format 2 on: recordings in parts, a computed array, and an edit that makes one stale."""
    with (
        mock.patch("jaxtts_data.base.audio.PART_SAMPLES", 1 << 15),
        mock.patch("jaxtts_data.converters.limits.CLIP_SAMPLES", 1 << 16),
    ):
        for n, codec in ((800, "pcm16"), (801, "flac")):
            jd.converters.write([utterance(n)], corpus, codec=codec, append=n > 800, workers=0)

    def extract(model, records):
        return [{"letters": np.array([len(record["text"])])} for record in records]

    jd.compute(
        corpus, Given({"reads": ["text"], "arrays": ["letters"], "extract": extract}), workers=0
    )
    jd.edit(corpus, {"id": ["clip-801"], "text": ["Edited."], "mos": [4.5]})


def write_versions(corpus):
    """From format 3 on: each kind of change, and in a file what each version then was."""
    changes = [
        lambda: jd.converters.write(map(utterance, range(6)), corpus, shared={"a": np.ones(1)}),
        lambda: jd.converters.attach(corpus, "voice", {"clip-0": np.zeros(2)}),
        lambda: jd.converters.attach(corpus, "voice", {"clip-1": np.ones(3)}, overwrite=True),
        lambda: jd.edit(corpus, [{"id": "clip-0", "speaker": "new", "mos": 4}]),
        lambda: jd.converters.write(map(utterance, [6, 7, 8, 9, 9]), corpus, append=True),
        lambda: jd.converters.restore(corpus, 2),
        lambda: jd.edit(corpus, [{"id": f"clip-{n}", "speaker": f"s{n}"} for n in (0, 2, 4, 5)]),
    ]
    seen = []
    for change in changes:
        change()
        seen.append(description(jd.Corpus(corpus)))
    jd.converters.prune(corpus, keep=6)
    corpus.with_suffix(".json").write_text(json.dumps(seen[1:]) + "\n")


def description(corpus):
    def held_out(n, **options):
        return [corpus.split(n, seed=s, **options)[1].column("id").to_pylist() for s in range(3)]

    return {
        "version": corpus.version,
        "index": corpus.index.select(["id", "speaker", "speaker_id", "language_id"]).to_pydict(),
        "records": [[r.get("mos"), r.get("voice", np.zeros(0)).tolist()] for r in corpus],
        "speakers": list(corpus.speakers),
        "rejected": [entry["id"] for entry in corpus.rejected()],
        "held out": [held_out(2), held_out(0.4), held_out(0.5, by="speaker")],
    }


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


def test_every_format_has_fixtures():
    assert [folder.name for folder in FOLDERS] == [f"v{n + 1}" for n in range(VERSION)]


def test_the_corpus_opens_whole(folder):
    corpus = jd.Corpus(folder / "corpus")
    assert len(corpus) == 7
    for n, record in enumerate(corpus):
        written = utterance(n)
        for label in ("id", "text", "speaker", "language", "split", "sample_rate"):
            assert record[label] == getattr(written, label)
        np.testing.assert_array_equal(record["audio"] * 32768, samples(n))
        np.testing.assert_array_equal(record["codes"], written.arrays["codes"], strict=True)
        assert (record["snr"], record["voice"].tolist()) == (n / 2, [n] * 3)
    assert (corpus.metadata, corpus.shared["mean"].tolist()) == ({"rate": 50}, [1, 1])
    assert [entry["reason"] for entry in corpus.rejected()] == ["duplicate_id"]
    assert not jd.converters.verify(folder / "corpus").problems


@pytest.mark.parametrize(
    "path", [folder / "revised" for folder in FOLDERS[1:]], ids=lambda p: p.parent.name
)
def test_long_recordings_edits_and_provenance_open_whole(path):
    corpus = jd.Corpus(path)
    for n, record in zip((800, 801), corpus, strict=True):
        np.testing.assert_array_equal(record["audio"] * 32768, samples(n))
    assert (corpus[0]["letters"].tolist(), corpus[1]["text"], corpus[1]["mos"]) == (
        [807],
        "Edited.",
        4.5,
    )
    assert corpus.computed["letters"].stale.tolist() == [False, True]
    assert not jd.converters.verify(path).problems


@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_every_version_opens_with_its_ids_and_its_splits(folder):
    expected = json.loads((folder / "versions.json").read_text())
    versions = (jd.Corpus(folder / "versions", version=number) for number in range(2, 8))
    assert list(map(description, versions)) == expected
    assert not jd.converters.verify(folder / "versions").problems


def test_the_corpus_can_still_be_appended_to(folder, tmp_path):
    copy = shutil.copytree(folder / "corpus", tmp_path / "corpus")
    jd.converters.write([utterance(7)], copy, append=True)
    assert [len(record["audio"]) for record in jd.Corpus(copy)] == [600 + 90 * n for n in range(8)]


@pytest.mark.parametrize("saved_buckets", [True, False])
def test_the_run_resumes_with_the_same_batch(folder, saved_buckets):
    sizes = {"buckets": folder / "buckets.json"} if saved_buckets else {"batch_size": 2}
    batches = stream(folder, max_shapes=2, **sizes)
    step = jd.resume_step(batches, json.loads((folder / "state.json").read_text()))
    assert summary(batches[step]) == json.loads((folder / "next.json").read_text())


if __name__ == "__main__":
    write_fixtures(Path(__file__).parent / sys.argv[1])
