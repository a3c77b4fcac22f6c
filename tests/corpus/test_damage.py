"""P7: a corpus is complete or plainly unfinished, and damage is an error, never wrong data."""

import json
import shutil

import numpy as np
import pytest

import jaxtts_data as jd

from ..support import assert_same, clip, damage, speech, write, xtts


def test_a_missing_path_says_what_to_do(tmp_path):
    with pytest.raises(jd.CorpusError, match=r"nowhere does not exist.*jaxtts-data convert"):
        jd.Corpus(tmp_path / "nowhere")
    with pytest.raises(jd.CorpusError, match=r"is not a corpus.*convert it first"):
        jd.Corpus(tmp_path)


def test_a_path_inside_a_corpus_names_the_folder(speech_folder):
    with pytest.raises(jd.CorpusError, match="is inside a corpus"):
        jd.Corpus(speech_folder / "manifest.json")


def test_an_interrupted_write_is_plainly_unfinished(tmp_path):
    def utterances():
        yield from (clip(n, 0.01) for n in range(3000))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "c", utterances())
    with pytest.raises(jd.CorpusError, match="unfinished"):
        jd.Corpus(tmp_path / "c")


def test_a_partial_copy_is_unfinished(own_folder):
    (own_folder / "manifest.json").unlink()
    with pytest.raises(jd.CorpusError, match=r"unfinished: it has shards but no manifest\.json"):
        jd.Corpus(own_folder)


def test_a_newer_format_is_refused(own_folder):
    path = own_folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99, "new": 1}))
    with pytest.raises(jd.CorpusError, match=r"format 99.*Upgrade jaxtts_data"):
        jd.Corpus(own_folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("manifest.json", lambda data: data[:50]),
        ("manifest.json", lambda data: data.replace(b"int16", b"int32")),
        ("index.parquet", lambda data: data[:-9]),
        ("index.parquet", lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]),
    ],
)
def test_a_damaged_manifest_or_index_is_named(own_folder, name, change):
    (own_folder / name).write_bytes(change((own_folder / name).read_bytes()))
    with pytest.raises(jd.DamageError, match=f"{name} .*convert it again"):
        jd.Corpus(own_folder)


def test_a_flipped_bit_names_its_file_and_record_and_harms_no_other(own_folder):
    shard = damage(own_folder, "clip-7")
    corpus = jd.Corpus(own_folder)
    with pytest.raises(jd.DamageError, match=f"{shard.name}: record 7 .'clip-7'. cannot be read"):
        corpus[7]
    np.testing.assert_array_equal(corpus[8]["audio"] * 32768, speech()[8].audio)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.unlink(), "the file is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "bytes instead of"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "clip-0"),
    ],
)
def test_a_lost_shard_is_named(own_folder, harm, cause):
    shard = min(own_folder.glob("shards/*.arrayrecord"))
    harm(shard)
    with pytest.raises(jd.DamageError, match=f"{shard.name}: .*{cause}"):
        jd.Corpus(own_folder)[0]


def test_another_corpus_shard_is_not_taken_for_data(tmp_path):
    for name in "ab":
        write(tmp_path / name, [clip(0, id=name)])
    shutil.copy(*(next(tmp_path.glob(f"{name}/shards/*.arrayrecord")) for name in "ab"))
    with pytest.raises(jd.DamageError, match=r"record 0 .'b'. .* do not match their checksum"):
        jd.Corpus(tmp_path / "b")[0]


def test_masking_replaces_only_the_damaged_row(corpus, own_folder, caplog):
    options = {"batch_size": 4, "epochs": 2, "max_shapes": 2}
    sound = jd.Batches(corpus, xtts(), **options)
    # The first record of its bucket, which filler would be made from.
    damage(own_folder, "clip-0")
    masked = jd.Batches(jd.Corpus(own_folder), xtts(), on_error="mask", **options)
    hits = 0
    for step in range(len(sound)):
        batch, planned = masked[step], masked.record_ids(step)
        np.testing.assert_array_equal(planned, sound.record_ids(step))
        lost, kept = planned == 0, planned > 0
        hits += lost.sum()
        assert (batch["row_flags"][lost] == jd.RowFlag.FILLER | jd.RowFlag.UNREADABLE).all()
        assert (batch["record_id"][lost] == -1).all()
        assert (batch["wav_lengths"] > 0).all()
        np.testing.assert_array_equal(batch["example_mask"], kept)
        assert_same(*({key: b[key][kept] for key in b} for b in (batch, sound[step])))
        halves = [masked.shard(half, 2)[step] for half in range(2)]
        assert_same(batch, {key: np.concatenate([h[key] for h in halves]) for key in batch})
    assert hits == 2
    assert ["'clip-0'" in message for message in caplog.messages] == [True]


def test_masking_does_not_hide_a_drive_that_is_gone(own_folder):
    batches = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=4, on_error="mask")
    shutil.rmtree(own_folder)
    with pytest.raises(jd.CorpusError, match="Check the drive") as raised:
        batches[0]
    assert not isinstance(raised.value, jd.DamageError)


def test_masking_stops_when_nothing_can_be_read(own_folder):
    for shard in own_folder.glob("shards/*"):
        shard.unlink()
    batches = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=4, on_error="mask")
    with pytest.raises(jd.DamageError, match="nothing to make filler from"):
        batches[0]


def test_a_bucket_of_one_damaged_record_takes_filler_from_another(tmp_path):
    write(tmp_path / "c", [*(clip(n) for n in range(12)), clip(12, 9)])
    damage(tmp_path / "c", "clip-12")
    options = {"batch_seconds": 12, "epochs": 1, "on_error": "mask"}
    batches = jd.Batches(jd.Corpus(tmp_path / "c"), xtts(max_text_length=300), **options)
    assert batches.report().buckets[-1]["records"] == 1
    assert sum(batch["example_mask"].sum() for batch in batches) == 12


def test_masking_does_not_hide_a_corpus_that_was_replaced(own_folder):
    batches = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=4, on_error="mask")
    (own_folder / "shards/notes.txt").write_text("mine")
    write(own_folder, [clip(0)], overwrite=True)
    with pytest.raises(jd.CorpusError, match=r"the corpus was replaced\. Open it again"):
        batches[0]
    assert (own_folder / "shards/notes.txt").read_text() == "mine"


def test_a_lost_file_is_logged_once(tmp_path, caplog):
    write(tmp_path, [clip(n, 1) for n in range(4)])
    lost = next(tmp_path.glob("shards/*.table"))
    corpus = write(tmp_path, [clip(n, 1) for n in range(4, 8)], append=True)
    lost.unlink()
    recipe = jd.recipes.TextToSpeech()
    batch = jd.Batches(corpus, recipe, batch_size=8, epochs=1, on_error="mask")[0]
    assert batch["example_mask"].sum() == 4
    assert [lost.name in message for message in caplog.messages] == [True]
