"""Builders of small, seeded sources in the layouts of the original projects.

Each writes into `folder`, and returns a `Layout`: what to pass to `convert`, and what was written.
"""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from jaxtts_data.amphion import PHONES

WORDS = ("the", "old", "boat", "drifts", "past", "a", "quiet", "harbour", "while", "gulls", "call")
SYMBOLS = (*PHONES[:84], "<BLK>", *",.!?", "<B_start>", "<B_end>", "<I_start>", "<I_end>")
TAGS = ("none", "Dog, bark (large)", "none", "Mr. Rooster [far]")


@dataclasses.dataclass(frozen=True)
class Layout:
    """`convert(layout.path, dst, **layout.options)` stores `rows`, each a dict, in this order."""

    path: Path
    rows: list[dict]
    options: dict = dataclasses.field(default_factory=dict)

    @property
    def ids(self):
        return [row["id"] for row in self.rows]


def sentence(random, words=(3, 9)):
    count = random.integers(words[0], words[1] + 1)
    return " ".join(random.choice(WORDS, count)).capitalize() + "."


def write_clip(path, random, seconds, rate):
    """Writes 16-bit noise without zeros, of a length in the range `seconds`, and returns it."""
    samples = (random.integers(-9000, 9000, round(random.uniform(*seconds) * rate)) | 1).astype("h")
    soundfile.write(_made(path), samples, rate, format="WAV")
    return samples


def amphion(
    folder,
    rows=12,
    *,
    seed=0,
    dataset="toy",
    pkl=False,
    splits=("train",),
    speakers=3,
    codebooks=16,
    phones=(4, 24),
    zero_pitch=0.0,
    flat=False,
    speaker_key="speaker",
    frames_first=False,
    folders=("code", "pitch", "duration"),
):
    """`folder` is the processed dir, and the layout's path is `folder / dataset`.

    Rows have id, speaker, split, text, code, pitch, durations and phone_id, already aligned.
    `zero_pitch` is the share of unvoiced frames. Rows go to `splits` in equal runs.
    """
    random, root, written = np.random.default_rng(seed), Path(folder, dataset), []
    entries = {split: [] for split in splits}
    for number in range(rows):
        uid, speaker = f"book#{number:04d}", f"s{number % speakers}"
        split = splits[number * len(splits) // rows]
        phone_id = random.integers(0, 87, random.integers(phones[0], phones[1] + 1))
        durations = random.integers(1, 12, len(phone_id))
        frames = int(durations.sum())
        code = random.integers(0, 1024, (codebooks, frames))
        pitch = random.uniform(80, 300, frames).astype(np.float32)
        pitch[random.random(frames) < zero_pitch] = 0
        arrays = {"code": code.T if frames_first else code, "pitch": pitch, "duration": durations}
        if pkl:
            _made(Path(folder, "metadata", dataset, f"{uid}.pkl")).write_bytes(pickle.dumps(arrays))
        else:
            for name, array in zip(folders, arrays.values(), strict=True):
                np.save(_made(root / name / ("" if flat else speaker) / f"{uid}.npy"), array)
        text = " ".join(PHONES[n] for n in phone_id)
        entry = {"Dataset": dataset, "Uid": uid, speaker_key: speaker}
        entries[split].append({**entry, "phones": f"{{{text}}}", "num_frames": frames})
        labels = {"id": uid, "speaker": speaker, "split": split, "text": text}
        written.append(
            {**labels, "code": code, "pitch": pitch, "durations": durations, "phone_id": phone_id}
        )
    for split, listed in entries.items():
        _made(root / f"{split}.json").write_text(json.dumps(listed, indent=1))
    return Layout(root, written)


def capspeech(
    folder,
    rows=12,
    *,
    seed=0,
    splits=("train_PT",),
    seconds=(0.5, 2.0),
    sample_rate=24_000,
    phones=(3, 30),
    tokens=(1, 20),
    t5_width=16,
    clap_width=8,
    tags=TAGS,
):
    """Rows have id, split, text, caption, source, tag, audio, phone_id, t5 and clap (its vector).

    The first caption has `tokens[0]` tokens. The vocabulary's ids are shuffled by the seed.
    """
    random, root, written = np.random.default_rng(seed), Path(folder), []
    symbols = [SYMBOLS[n] for n in random.permutation(len(SYMBOLS))]
    _write_lines(root / "vocab.txt", (f"{n} {symbol}" for n, symbol in enumerate(symbols)))
    vectors = {tag: random.standard_normal(clap_width, np.float32) for tag in tags}
    for tag, vector in vectors.items():
        np.savez_compressed(_made(root / "clap_embs" / f"{tag}.npz"), vector)
    entries = {split: [] for split in splits}
    for number in range(rows):
        id, tag = f"clip_{number:04d}", tags[number % len(tags)]
        split, path = splits[number * len(splits) // rows], root.absolute() / "wavs" / f"{id}.wav"
        audio = write_clip(path, random, seconds, sample_rate)
        phone_id = random.integers(0, len(symbols), random.integers(phones[0], phones[1] + 1))
        _made(root / "g2p" / f"{id}.txt").write_text(" ".join(symbols[n] for n in phone_id))
        length = random.integers(tokens[0], tokens[1] + 1) if number else tokens[0]
        t5 = random.standard_normal((length, t5_width), np.float32)
        np.savez_compressed(_made(root / "t5" / f"{id}.npz"), t5[None])
        words = {"text": sentence(random), "caption": sentence(random), "source": "synthetic"}
        entry = {"segment_id": id, "audio_path": str(path), "duration": len(audio) / sample_rate}
        entries[split].append(entry | words)
        arrays = {"audio": audio, "phone_id": phone_id, "t5": t5, "clap": vectors[tag]}
        written.append({"id": id, "split": split, "tag": tag, **words, **arrays})
    for split, listed in entries.items():
        _made(root / "jsons" / f"{split}.json").write_text(json.dumps(listed, indent=1))
        lines = (f"{row['id']}\t{row['tag']}" for row in written if row["split"] == split)
        _write_lines(root / "manifest" / f"{split}.txt", lines)
    return Layout(root, written)


def dlas(
    folder,
    rows=12,
    *,
    seed=0,
    mode="lj",
    seconds=(0.7, 2.0),
    sample_rate=22_050,
    words=(3, 9),
    speakers=3,
    similar=0,
):
    """`mode` is a fetcher_mode, or "unpaired" for a folder of audio alone.

    Rows have id, text, audio and path. With `similar`, each folder gets a similarities.pth that
    lists up to that many of its other clips for each, and rows have their ids as `similar`.
    """
    random, root, written, lines = np.random.default_rng(seed), Path(folder), [], []
    for number in range(rows):
        speaker, text = number * speakers // rows, sentence(random, words)
        id = f"voice{speaker}/{number:04d}"
        name = f"{id}.wav"
        if mode == "mozilla_cv":
            id, name = f"cv_{number:04d}", f"clips/cv_{number:04d}.wav"
            lines.append(f"voice{speaker}\t{id}.wav\t{text}\t2\t0")
        elif mode == "voxpopuli":
            id = f"{2010 + speaker}0113-0900-PLENARY-en_{number:04d}"
            name = f"{id[:4]}/{id}.ogg.wav"
            lines.append(f"{id}\t{text}\t{text.lower()[:-1]}\t{speaker}\ttrain\tfemale")
        else:
            lines.append(f"{text}\t{name}" if mode == "tsv" else f"{name}|{text}")
        audio = write_clip(root / name, random, seconds, sample_rate)
        text = "" if mode == "unpaired" else text
        written.append({"id": id, "text": text, "audio": audio, "path": root / name})
    for parent in {row["path"].parent for row in written} if similar else ():
        clips, table = [row for row in written if row["path"].parent == parent], {}
        for place, row in enumerate(clips):
            others = (clips[place + 1 :] + clips[:place])[:similar] or [row]
            row["similar"] = [other["id"] for other in others]
            table[row["path"].name] = [other["path"].name for other in others]
        write_similarities(parent, table)
    options = {"format": "dlas", "fetcher_mode": mode}
    if mode == "unpaired":
        return Layout(root, written, options)
    header = {
        "mozilla_cv": ["client_id\tpath\tsentence\tup_votes\tdown_votes"],
        "voxpopuli": ["id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender"],
    }
    manifest = root / ("train.txt" if mode in ("lj", "libritts") else "train.tsv")
    _write_lines(manifest, header.get(mode, []) + lines)
    return Layout(manifest, written, options)


def write_similarities(folder, table):
    """The pickles of torch.save's older form, so that no torch is needed."""
    parts = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, table, [])
    Path(folder, "similarities.pth").write_bytes(b"".join(pickle.dumps(p, 2) for p in parts))


def text(folder, rows=40, *, seed=0, kind="txt", words=(3, 30), column="text"):
    """`kind` is "txt", "jsonl", "parquet", or "saved" for a DatasetDict with a train split.

    Rows have id and text.
    """
    random, root = np.random.default_rng(seed), Path(folder)
    texts = [sentence(random, words) for _ in range(rows)]
    path, table = _made(root / f"books.{kind}"), pa.table({column: pa.array(texts, pa.string())})
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=16)
    elif kind == "saved":
        path, name = root, "data-00000-of-00001.arrow"
        with pa.ipc.new_stream(str(_made(root / "train" / name)), table.schema) as writer:
            writer.write_table(table, 16)
        state = {"_data_files": [{"filename": name}], "_split": None}
        (root / "train/state.json").write_text(json.dumps(state, indent=2))
        (root / "train/dataset_info.json").write_text("{}")
        (root / "dataset_dict.json").write_text(json.dumps({"splits": ["train"]}))
    else:
        _write_lines(path, (json.dumps({column: t}) if kind == "jsonl" else t for t in texts))
    name = "train" if kind == "saved" else "books"
    written = [{"id": f"{name}:{n}", "text": line} for n, line in enumerate(texts, 1)]
    options = {"format": "text"} | ({} if column == "text" else {"text_column": column})
    return Layout(path, written, options)


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_lines(path, lines):
    _made(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
