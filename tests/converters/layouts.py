"""Each format's true layout, filled with any clips. A builder returns the clips' ids."""

import csv
import io
import itertools
import json
import tarfile

from .corpora import RATE, encoded, put, put_lines


def put_tar(path, members, mode="w", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, content in members:
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def put_csv(path, rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return put(path, text.getvalue())


def put_jsonl(path, rows):
    return put_lines(path, (json.dumps(row, ensure_ascii=False) for row in rows))


def _audio(root, clips, pattern, id="c{n}"):
    ids = [id.format(n=clip.number, s=clip.speaker) for clip in clips]
    for clip, name in zip(clips, ids, strict=True):
        put(root / pattern.format(id=name, s=clip.speaker), clip.audio)
    return ids


def _by_speaker(clips):
    return itertools.groupby(clips, key=lambda clip: clip.speaker)


def ljspeech(root, clips):
    put_lines(root / "metadata.csv", (f"c{c.number}|{c.text.upper()}|{c.text}" for c in clips))
    return _audio(root, clips, "wavs/{id}.wav")


def filelist(root, clips):
    put_lines(root / "list.txt", (f"wavs/c{c.number}.wav|{c.speaker}|{c.text}" for c in clips))
    return _audio(root, clips, "wavs/{id}.wav")


def coqui(root, clips):
    rows = [(f"wavs/c{c.number}.wav", c.text, c.speaker) for c in clips]
    put_csv(root / "clips.csv", [("audio_file", "text", "speaker_name"), *rows], delimiter="|")
    return _audio(root, clips, "wavs/{id}.wav")


def table(root, clips):
    rows = [(c.speaker, f"wavs/c{c.number}.wav", c.text) for c in clips]
    put_csv(root / "clips.csv", [("speaker", "path", "sentence"), *rows])
    return _audio(root, clips, "wavs/{id}.wav")


def audiofolder(root, clips):
    rows = [(f"c{c.number}.wav", c.text, c.speaker) for c in clips]
    put_csv(root / "train/metadata.csv", [("file_name", "transcription", "speaker_id"), *rows])
    return [f"train/{id}" for id in _audio(root, clips, "train/{id}.wav")]


def commonvoice(root, clips):
    folder = root / "cv-corpus-17.0-2024-03-15/fr"
    rows = (f"{c.speaker}\tc{c.number}.wav\t{c.text}\t2\t\tfr" for c in clips)
    put_lines(folder / "train.tsv", ["client_id\tpath\tsentence\tup_votes\tage\tlocale", *rows])
    return _audio(folder, clips, "clips/{id}.wav")


def nemo(root, clips):
    rows = (
        {"audio_filepath": f"wavs/c{c.number}.wav", "text": c.text, "speaker": int(c.speaker)}
        for c in clips
    )
    put_jsonl(root / "train_manifest.json", ({**row, "duration": 99.0} for row in rows))
    return _audio(root, clips, "wavs/{id}.wav")


def emilia(root, clips):
    folder, pattern = root / "raw/DE", "DE_B00000/DE_B00000_S{s}/mp3/{id}.wav"
    ids = _audio(folder, clips, pattern, "DE_B00000_S{s}_W{n}")
    rows = (
        {"id": id, "wav": pattern.format(id=id, s=c.speaker), "text": f" {c.text}"}
        | {"speaker": c.speaker, "language": "de", "dnsmos": 3.25}
        for id, c in zip(ids, clips, strict=True)
    )
    put_jsonl(folder / "DE_B00000.jsonl", rows)
    return ids


def libritts(root, clips):
    subset = root / "LibriTTS/dev-clean"
    put_lines(subset.parent / "SPEAKERS.txt", [";ID |SEX| SUBSET", "19 | F | dev-clean | 25 | A|B"])
    for speaker, own in _by_speaker(clips):
        rows = (f"{speaker}_7_000001_00000{c.number}\t{c.text.upper()}\t{c.text}" for c in own)
        put_lines(subset / f"{speaker}/7/{speaker}_7.trans.tsv", rows)
        put(subset / f"{speaker}/7/._{speaker}_7.trans.tsv", b"\0\5\x16\7\0\2")
    return _audio(subset, clips, "{s}/7/{id}.wav", "{s}_7_000001_00000{n}")


def librispeech(root, clips):
    subset = root / "LibriSpeech/train-clean-100"
    put_lines(subset.parent / "SPEAKERS.TXT", [";ID |SEX| SUBSET", "19 | F | train | 25 | |CBW|S"])
    for speaker, own in _by_speaker(clips):
        rows = (f"{speaker}-7-000{c.number} {c.text}" for c in own)
        put_lines(subset / f"{speaker}/7/{speaker}-7.trans.txt", rows)
    return _audio(subset, clips, "{s}/7/{id}.flac", "{s}-7-000{n}")


def mls(root, clips):
    split = root / "mls_german/dev"
    put_lines(split.parent / "metainfo.txt", ["SPEAKER | GENDER | PARTITION", "19  |  F  | dev"])
    put_lines(split / "transcripts.txt", (f"{c.speaker}_7_0{c.number}\t{c.text}" for c in clips))
    return _audio(split, clips, "audio/{s}/7/{id}.flac", "{s}_7_0{n}")


def vctk(root, clips):
    put_lines(
        root / "speaker-info.txt", ["ID AGE GENDER ACCENTS REGION", "19 23 F English Old Kent"]
    )
    for c in clips:
        put_lines(root / f"txt/{c.speaker}/{c.speaker}_00{c.number}.txt", [c.text])
    return _audio(root, clips, "wav48/{s}/{id}.wav", "{s}_00{n}")


def kaldi(root, clips):
    put_lines(root / "wav.scp", (f"c{c.number}  wavs/c{c.number}.wav" for c in clips))
    put_lines(root / "text", (f"c{c.number} \t{c.text}" for c in clips))
    put_lines(root / "utt2spk", (f"c{c.number} {c.speaker}" for c in clips))
    put_lines(root / "spk2gender", ["19 F"])
    return _audio(root, clips, "wavs/{id}.wav")


def lhotse(root, clips):
    recordings, supervisions = [], []
    for c in clips:
        times = {"id": f"c{c.number}", "duration": len(c.audio) / RATE}
        file = {"type": "file", "channels": [0], "source": f"wavs/c{c.number}.wav"}
        recordings.append({**times, "sources": [file], "sampling_rate": RATE})
        labels = {"text": c.text, "speaker": c.speaker, "language": "English"}
        supervisions.append({**times, "recording_id": times["id"], "start": 0, **labels})
    put_jsonl(root / "x_recordings_dev-clean.jsonl", recordings)
    put_jsonl(root / "x_supervisions_dev-clean.jsonl", supervisions)
    return _audio(root, clips, "wavs/{id}.wav")


def audio(root, clips):
    for c in clips:
        put_lines(root / f"c{c.number}.{'lab' if c.number % 2 else 'txt'}", [c.text])
    return _audio(root, clips, "{id}.wav")


def webdataset(root, clips):
    members = []
    for c in clips:
        about = json.dumps({"text": c.text, "speaker": c.speaker, "wav": "/else/where.mp3"})
        members += [(f"c{c.number}.wav", encoded(c.audio)), (f"c{c.number}.json", about)]
    put_tar(root / "EN/EN-B000000.tar", members)
    return [f"c{c.number}" for c in clips]


WITH_FILES = (
    *(ljspeech, filelist, coqui, table, audiofolder, commonvoice, nemo, emilia),
    *(libritts, librispeech, mls, vctk, kaldi, lhotse, audio),
)
ALL = (*WITH_FILES, webdataset)


def text_files(root):
    return sorted(p for p in root.rglob("[!.]*") if p.is_file() and p not in audio_files(root))


def audio_files(root):
    """In the order of the clips."""
    return sorted(path for path in root.rglob("*") if path.suffix in (".wav", ".flac"))
