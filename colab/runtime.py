"""What the notebooks' first cells call: installing the package, and fetching a corpus.

It is imported before the package is installed, so it starts with the standard library alone.
"""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
WORK = Path(tempfile.gettempdir(), "jaxtts-notebooks")
LJSPEECH_URL = "https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2"
LJSPEECH_SHA256 = "be1a30453f28eb8dd26af4101ae40cbf2c50413b1bb21936cbcdc6fae3de8aa5"

_ACCELERATED = re.compile(r"jax|jaxlib|jax[-_](cuda|rocm).*|libtpu.*|torch", re.IGNORECASE)
# The modules that each extra brings.
_EXTRAS = {
    "codes": ("torch", "transformers"),
    "examples": ("flax", "optax", "orbax"),
    "quality": ("pyloudnorm", "rapidfuzz"),
    "torch": ("torch",),
    "transcript": ("onnxruntime", "silero_vad", "torch", "transformers"),
}
# Packages that a runtime may have imported already, and that cannot be imported twice.
_COMPILED = ("numpy", "pyarrow", "scipy")


def install(*extras: str) -> None:
    """Installs this checkout, with the runtime's JAX, its plugins and torch held as they are."""
    found = importlib.util.find_spec("jaxtts_data")
    needed = [module for extra in extras for module in _EXTRAS[extra]]
    editable = found and found.origin and Path(found.origin).resolve().parent.parent == CHECKOUT
    if editable and all(map(importlib.util.find_spec, needed)):
        return
    held = [
        f"{package.name}=={package.version}"
        for package in importlib.metadata.distributions()
        if _ACCELERATED.fullmatch(package.metadata.get("Name", ""))
    ]
    wanted = f"{CHECKOUT}[{','.join(extras)}]" if extras else str(CHECKOUT)
    with tempfile.TemporaryDirectory() as scratch:
        constraints = Path(scratch, "constraints.txt")
        constraints.write_text("\n".join(held))
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "-c", str(constraints), wanted]
        result = subprocess.run(pip, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(
            f"pip could not install {wanted} beside {', '.join(held) or 'this Python'}. If the "
            f"versions conflict, choose a newer runtime.\n\n{result.stdout}{result.stderr}"
        )
    importlib.invalidate_caches()
    for name in sys.modules.keys() & _COMPILED:
        if sys.modules[name].__version__ != importlib.metadata.version(name):
            raise RuntimeError(
                f"{name} was upgraded. Restart the session, and run all cells again."
            )


def source_folder(data: str, drive_folder: str = "") -> Path:
    """The audio and transcripts that `data` names: "built-in", "drive" or "ljspeech"."""
    if data == "built-in":
        import jaxtts_data as jd

        shutil.rmtree(WORK / "built-in", ignore_errors=True)
        return jd.converters.synthesize(WORK / "built-in")
    if data == "ljspeech":
        return download(LJSPEECH_URL, LJSPEECH_SHA256, WORK / "ljspeech") / "LJSpeech-1.1"
    if data != "drive":
        raise ValueError(f'DATA must be "built-in", "drive" or "ljspeech", not {data!r}.')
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
