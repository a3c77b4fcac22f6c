"""A map-style dataset becomes a corpus."""

import collections
import dataclasses
import types

import numpy as np
import pytest
import torch

import jaxtts_data as jd
from jaxtts_data.converters import RejectedError, Utterance, from_dataset

from ..support import noise, write


class Items(torch.utils.data.Dataset):
    """Like many datasets, it does not raise IndexError past its end."""

    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        item = self.items[index % len(self.items)]
        if isinstance(item, Exception):
            raise item
        return item


WAV = torch.from_numpy(noise(0, 800) / np.float32(32768))[None]
Named = collections.namedtuple("Named", "audio text speaker")
Data = dataclasses.make_dataclass("Data", Named._fields)
ITEM = Named(WAV, "hello", torch.tensor(7))


@pytest.mark.parametrize(
    ("item", "parts"),
    [
        (ITEM._asdict(), None),
        (ITEM, None),
        (Data(*ITEM), None),
        ((*ITEM, object()), (*Named._fields, None)),
        (types.SimpleNamespace(**ITEM._asdict()), vars),
        (ITEM, lambda item: Utterance("0", **item._asdict())),
    ],
)
def test_items_of_any_kind_give_the_same_record(tmp_path, item, parts):
    utterances = from_dataset(Items(item), parts, sample_rate=8000)
    (record,) = write(tmp_path / "c", utterances, workers=0)
    assert [record[key] for key in ("id", "text", "speaker")] == ["0", "hello", "7"]
    assert record["sample_rate"] == 8000
    np.testing.assert_array_equal(record["audio"], WAV[0])


def test_other_tensors_become_arrays_and_the_rest_fields(tmp_path):
    item = {
        "id": "a",
        "audio": WAV.clone().requires_grad_(),
        "sample_rate": torch.tensor(16000),
        "codes": torch.arange(6).reshape(2, 3).T,
        "embedding": torch.ones(4, dtype=torch.bfloat16),
        "score": torch.tensor(0.5),
        "path": tmp_path,
    }
    (record,) = write(tmp_path / "c", from_dataset(Items(item), sample_rate=8000))
    assert (record["id"], record["sample_rate"], record["score"]) == ("a", 16000, 0.5)
    assert record["path"] == str(tmp_path)
    np.testing.assert_array_equal(record["codes"], item["codes"])
    np.testing.assert_array_equal(record["embedding"], np.ones(4, np.float32), strict=True)


def test_bad_items_are_rejected_by_name(tmp_path):
    dataset = Items(
        (WAV, "good"),
        StopIteration("no such clip"),
        None,
        (WAV * torch.nan, "not a number"),
        (WAV,),
        RejectedError("too_noisy", "It hisses."),
        (WAV, "also good"),
    )

    def utterances():
        return from_dataset(dataset, ("audio", "text"), sample_rate=8000)

    corpus = write(tmp_path / "c", utterances(), workers=0)
    assert [record["id"] for record in corpus] == ["0", "6"]
    assert {entry["where"]: entry["reason"] for entry in corpus.rejected()} == {
        "Items[1]": "item_error",
        "Items[2]": "no_item",
        "Items[3]": "nan_audio",
        "Items[4]": "bad_item",
        "Items[5]": "too_noisy",
    }
    with pytest.raises(jd.InputError, match=r"Items\[1\]: StopIteration: no such clip"):
        write(tmp_path / "strict", utterances(), workers=0, strict=True)


def test_a_wrong_call_says_what_to_pass(tmp_path):
    with pytest.raises(jd.OptionError, match=r"pass its \.dataset"):
        from_dataset(torch.utils.data.DataLoader(Items(ITEM)))
    with pytest.raises(jd.OptionError, match="parts must be"):
        from_dataset(Items(ITEM), "audio")
    with pytest.raises(jd.InputError, match=r"Items\[0\] is a tuple, whose parts have no names"):
        list(from_dataset(Items(tuple(ITEM))))
    with pytest.raises(jd.InputError, match="sample_rate"):
        write(tmp_path / "c", from_dataset(Items(ITEM)))
