"""Executes the notebooks on four simulated CPU devices, and leaves the files as they are."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

FOLDER = Path(__file__).resolve().parent


def execute(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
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
        return client.execute(cwd=str(FOLDER), env=environment, cleanup_kc=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--save", type=Path, help="a folder for copies with their outputs")
    options = parser.parse_args()
    for path in options.notebooks or sorted(FOLDER.glob("*.ipynb")):
        start = time.perf_counter()
        try:
            notebook = execute(path)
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
