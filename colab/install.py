"""Installs this clone in a notebook's runtime, with the extras that its arguments name.

The runtime's JAX, its plugins and torch stay as they are. The files beside this one can then be
imported.
"""

import importlib
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
_ACCELERATED = re.compile(r"jax|jaxlib|jax[-_](cuda|rocm).*|libtpu.*|torch", re.IGNORECASE)
# Packages that a runtime may have imported already, and that cannot be imported twice.
_COMPILED = ("numpy", "pyarrow", "scipy")


def install(*extras: str) -> None:
    """Installs this checkout, with the runtime's JAX, its plugins and torch held as they are."""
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


if __name__ == "__main__":
    package = importlib.util.find_spec("jaxtts_data")
    # A developer's editable install is left as it is.
    if not (package and package.origin and Path(package.origin).parents[1] == CHECKOUT):
        install(*sys.argv[1:])
    sys.path.append(str(CHECKOUT / "colab"))
