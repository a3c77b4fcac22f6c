"""The recordings that the notebooks start from."""

import hashlib
import importlib
import json
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import soundfile

WORK = Path(tempfile.gettempdir(), "jaxtts-notebooks")
LJSPEECH_URL = "https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2"
LJSPEECH_SHA256 = "be1a30453f28eb8dd26af4101ae40cbf2c50413b1bb21936cbcdc6fae3de8aa5"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def source_folder(data: str, drive_folder: str = "") -> Path:
    """The audio and transcripts that `data` names: "synthetic", "drive" or "ljspeech"."""
    if data == "synthetic":
        return spoken(WORK / "synthetic")
    if data == "ljspeech":
        return download(LJSPEECH_URL, LJSPEECH_SHA256, WORK / "ljspeech") / "LJSpeech-1.1"
    if data != "drive":
        raise ValueError(f'DATA must be "synthetic", "drive" or "ljspeech", not {data!r}.')
    if not drive_folder:
        raise ValueError("Set DRIVE_FOLDER to the folder of your clips, within My Drive.")
    if not Path(drive_folder).is_absolute() and "google.colab" in sys.modules:
        importlib.import_module("google.colab.drive").mount("/content/drive")
    folder = Path("/content/drive/MyDrive", drive_folder)
    if not folder.exists():
        raise FileNotFoundError(
            f"{folder} does not exist. Set DRIVE_FOLDER to a folder within My Drive, or, outside "
            "Colab, to an absolute path."
        )
    return folder


def spoken(folder: Path) -> Path:
    """Has a Piper voice read sentences.txt into `folder`, once, in LJSpeech's layout."""
    if (folder / "metadata.csv").exists():
        return folder
    import onnxruntime
    from huggingface_hub import hf_hub_download

    repository, file = VOICE
    config = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_bytes())
    onnxruntime.set_seed(0)
    voice = onnxruntime.InferenceSession(hf_hub_download(repository, file))
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    _, *lines = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
    rows = []
    for number, line in enumerate(lines):
        text, phonemes = line.split("|")
        # Piper marks a sentence's start and end, and puts a blank between any two symbols.
        ids = [config["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32(scales)}
        audio = voice.run(None, inputs)[0].ravel()
        name = f"synthetic-{number:02d}"
        soundfile.write(folder / f"wavs/{name}.wav", audio, config["audio"]["sample_rate"])
        rows.append(f"{name}|{text}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows), encoding="utf-8")
    return folder


def download(url: str, sha256: str, folder: Path) -> Path:
    """Unpacks a tar as `folder`, once. If that fails or is stopped, there is no `folder`."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive, digest = Path(scratch, "archive"), hashlib.sha256()
        try:
            with urllib.request.urlopen(url, timeout=60) as response, archive.open("wb") as file:
                while block := response.read(16 << 20):
                    digest.update(block)
                    file.write(block)
                    print(f"\rDownloaded {file.tell() / 1e6:,.0f} MB", end="", flush=True)
        except OSError as error:
            raise OSError(f"Could not download {url}: {error}. Run the cell again.") from None
        if digest.hexdigest() != sha256:
            raise OSError(f"The download of {url} is incomplete or altered. Run the cell again.")
        print(". Unpacking.")
        with tarfile.open(archive) as tar:
            tar.extractall(Path(scratch, "unpacked"), filter="data")
        Path(scratch, "unpacked").rename(folder)
    return folder
