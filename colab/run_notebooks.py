"""Executes the notebooks on four simulated CPU devices, and leaves the files as they are."""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

FOLDER = Path(__file__).resolve().parent


def fill_in(notebook: nbformat.NotebookNode, setting: str) -> None:
    """Sets a field of the notebook's form, given as NAME=VALUE, as a user of Colab would."""
    name, _, value = setting.partition("=")
    field = re.compile(rf"^{re.escape(name)} = .*(?=  # @param)", re.MULTILINE)
    for cell in notebook.cells:
        if found := field.search(cell.source):
            literal = repr(value) if found[0].endswith('"') else value
            cell.source = cell.source.replace(found[0], f"{name} = {literal}", 1)
            return
    sys.exit(f"The notebook has no field {name!r}. Write, for example, --set DATA=ljspeech.")


def execute(path: Path, settings: Sequence[str] = ()) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    for setting in settings:
        fill_in(notebook, setting)
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "XLA_FLAGS": "--xla_force_host_platform_device_count=4",
            **dict.fromkeys(("TMPDIR", "JAXTTS_CACHE_DIR", "IPYTHONDIR"), scratch),
        }
        kernel = AsyncKernelManager(transport="ipc", ip=f"{scratch}/kernel")
        # Without folders to search, the kernel is this Python, whatever else is registered.
        kernel.kernel_spec_manager.kernel_dirs = []
        client = NotebookClient(notebook, km=kernel, timeout=600)
        return client.execute(cwd=str(path.parent), env=environment, cleanup_kc=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--save", type=Path, help="a folder for copies with their outputs")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a field, such as DATA"
    )
    options = parser.parse_args()
    for path in options.notebooks or sorted(FOLDER.glob("*.ipynb")):
        start = time.perf_counter()
        try:
            notebook = execute(path, options.set)
        except (CellExecutionError, FileNotFoundError) as error:
            sys.exit(f"{path.name} failed.\n{error}")
        for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
            if output.get("name") == "stderr" and "Warning" in output.text:
                sys.exit(f"{path.name} warned.\n{output.text}")
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, options.save / path.name)
        print(f"{path.name} ran in {time.perf_counter() - start:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
