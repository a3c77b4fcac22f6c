"""`make bench`: see docs/benchmarks.md. The exit status is 1 if a target was missed."""

import argparse
import importlib
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from .data import Data
from .harness import Scoreboard

_BENCHMARKS = (
    "xtts",
    "audio_alone",
    "stages",
    "memory",
    "naturalspeech2",
    "wavegrad",
    "capspeech",
    "conjoined",
    "text_to_speech",
    "f5",
    "crops",
    "flac",
    "storage",
    "cold",
    "object_store",
    "conversion",
    "computing",
    "scale",
    "changes",
    "versions",
    "packing",
    "training",  # These two are last, since they start JAX, after which torch must not fork.
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(_BENCHMARKS)}")
    parser.add_argument("--speech", type=Path, help="real English clips that `convert` can read")
    parser.add_argument("--vocab", type=Path, help="XTTS's vocab.json")
    parser.add_argument("--lengths", type=Path, help="for packing: a folder of real durations")
    parser.add_argument("--scratch", type=Path, default=Path(".bench"))
    parser.add_argument("--clips", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each timing")
    options = vars(parser.parse_args())
    names = options.pop("names") or _BENCHMARKS
    if unknown := set(names) - set(_BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    reference = Path(os.environ.get("JAXTTS_REFERENCE_DIR", "."), "data")
    defaults = {
        "speech": "ljspeech/filelist.txt",
        "vocab": "tokenizers/xtts_vocab.json",
        "lengths": "lengths",
    }
    for name, default in defaults.items():
        options[name] = options[name] or reference / default
        if not options[name].exists() and (name != "lengths" or "packing" in names):
            parser.error(
                f"{options[name]} does not exist: pass --{name}, or set JAXTTS_REFERENCE_DIR"
            )
    os.environ["JAXTTS_CACHE_DIR"] = str(options["scratch"] / "cache")

    packages = ", ".join(f"{p} {version(p)}" for p in ("grain", "jax", "lhotse", "numpy", "torch"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(packages)
    board = Scoreboard()
    for name in names:
        importlib.import_module(f"benchmarks.{name}").run(Data(**options), board)
    if board.missed:
        sys.exit(f"\nMissed: {'; '.join(board.missed)}")


if __name__ == "__main__":
    main()
