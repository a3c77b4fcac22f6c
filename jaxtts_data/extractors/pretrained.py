"""Finds, identifies and loads a `transformers` model, by its name on the Hub or from a folder."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxtts_data.base.digest import digest, file_hasher
from jaxtts_data.base.errors import InputError, MissingExtraError, OptionError, import_extra
from jaxtts_data.base.imports import silence_the_hub
from jaxtts_data.base.wording import some_of

# Before 5.3, Mimi ignores its attention window, and gives other codes after a clip's first 10 s.
# Later releases of transformers do not run with an older torch, and do not ask pip for a newer one.
_LEAST_VERSIONS = {"transformers": "5.3", "torch": "2.6"}
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
_CONTENT = (*_WEIGHTS, "*.json", "*.txt", "*.model")


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A model that is known to exist. It is small, so it can be sent to workers.

    Attributes:
        source: Its name on the Hub, or its folder's absolute path.
        revision: Its commit on the Hub, so that every worker loads the same one.
        identity: Its name and commit, or its type and a hash of its files.
        model_type: What its config.json calls it, such as "encodec".
    """

    source: str
    revision: str | None
    identity: str
    model_type: str

    def config(self) -> Any:
        return self.part("AutoConfig")

    def tokenizer(self) -> Any:
        tokenizer = self.part("AutoTokenizer")
        # Without its files, transformers makes a tokenizer to which every word is unknown.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise InputError(
                f"{self.source} has no tokenizer. Save the model's tokenizer there too, with "
                "tokenizer.save_pretrained(folder)."
            )
        return tokenizer

    def network(self, class_name: str, device: str) -> Any:
        """The model itself, in float32 on a device."""
        import torch

        network, report = self.part(class_name, dtype=torch.float32, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):  # They would be left random.
            raise InputError(
                f"{self.source} lacks weights that {class_name} needs: {some_of(missing, 3)}. "
                "Use a checkpoint that transformers saved."
            )
        try:
            return network.to(device).eval()
        except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts.
            raise OptionError(
                f"torch cannot put the model on the device {device!r}: {_first_line(error)}"
            ) from error

    def part(self, class_name: str, **options: Any) -> Any:
        """Calls `from_pretrained` of a class in `transformers`."""
        import transformers

        silence_the_hub()
        loader = getattr(transformers, class_name)
        try:
            with quietly():
                return loader.from_pretrained(self.source, revision=self.revision, **options)
        except Exception as error:  # Each kind of file has a parser with exceptions of its own.
            raise InputError(
                f"{class_name} cannot load {self.source}: {_first_line(error)}"
            ) from error


def find(model: str, *, types: Collection[str], wanted: str, extra: str) -> Pretrained:
    """Checks that the libraries and the model are there, without loading any weights.

    Args:
        model: A folder's absolute path, a name on the Hub, or such a name with "@" and a revision.
        types: The values of `model_type` that will do.
        wanted: Those types in words, such as "a Whisper model".
        extra: The extra that installs the libraries.
    """
    for library, least in _LEAST_VERSIONS.items():
        version = import_extra(library, extra=extra, purpose=f"Running {wanted}").__version__
        if _numbers(version) < _numbers(least):
            raise MissingExtraError(
                f"Running {wanted} needs {library} {least} or later, and {version} is installed. "
                f'Run: pip install "{library}>={least}"'
            )
    folder = Path(model)
    if folder.is_dir():
        source, revision, config = model, None, _config_in(folder)
    else:
        source, config = model.partition("@")[0], _config_on_the_hub(model)
        revision = config.parent.name  # The Hub's cache has a folder for each commit.
    try:
        model_type = json.loads(config.read_bytes())["model_type"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The config.json of {model} is not that of a transformers model: it must be JSON "
            f"with a model_type. Pass {wanted} that transformers saved."
        ) from error
    if model_type not in types:
        raise OptionError(f"{model} is a model of type {model_type!r}. Pass {wanted}.")
    identity = f"{source}@{revision}" if revision else f"{model_type}, files {_hash(folder)}"
    return Pretrained(source=source, revision=revision, identity=identity, model_type=model_type)


def check_model_option(extractor: Any) -> None:
    """Checks an extractor's `model`, and gives a folder one spelling, which the manifest holds."""
    if not isinstance(extractor.model, str | os.PathLike) or not os.fspath(extractor.model):
        raise OptionError(
            f"model must be a name on the Hugging Face Hub or a folder, not {extractor.model!r}."
        )
    path = Path(extractor.model).expanduser()
    model = str(path.resolve()) if path.is_dir() else os.fspath(extractor.model)
    object.__setattr__(extractor, "model", model)


@contextlib.contextmanager
def repeatably() -> Iterator[None]:
    """Runs torch without gradients, on one thread, and in full float32.

    Threads split a sum in a way that depends on their number. That can change its last bits,
    and so which code is nearest. So can cuDNN, which by default rounds a GPU's inputs to TF32.
    """
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        exactly = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with torch.inference_mode(), exactly:
            yield
    finally:
        torch.set_num_threads(threads)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides the advice and the progress bars of `transformers`, which each worker would repeat."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _config_in(folder: Path) -> Path:
    config = folder / "config.json"
    if not config.is_file() or not _files(folder, _WEIGHTS):
        lacks = "weights (model.safetensors)" if config.is_file() else "config.json"
        raise InputError(f"{folder} has no {lacks}. Pass the folder that save_pretrained wrote.")
    return config


def _config_on_the_hub(model: str) -> Path:
    import huggingface_hub

    name, _, revision = model.partition("@")
    path = Path(model).expanduser()
    if path.is_file():
        raise InputError(f"{model} is a file. Pass the model's folder, which holds config.json.")
    if path.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise InputError(f"The model's folder {model} does not exist.")
    silence_the_hub()
    try:
        return Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision or None))
    except Exception as error:  # The Hub's errors and its HTTP client's have no common base.
        raise InputError(
            f"{model} is not a folder, and the Hugging Face Hub did not give a model of that name "
            f"({_first_line(error)}). Check the spelling and the network, run `hf auth login` if "
            "the model is private, or pass a folder that holds it."
        ) from error


def _files(folder: Path, patterns: Collection[str]) -> list[Path]:
    found = {file for pattern in patterns for file in folder.glob(pattern)}
    return sorted(file for file in found if file.is_file() and not file.name.startswith("."))


def _hash(folder: Path) -> str:
    """A hash of the weights, the settings and the vocabulary, wherever the folder lies."""
    hashes = {}
    for path in _files(folder, _CONTENT):
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, file_hasher).hexdigest()
    return digest(hashes)[:32]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
