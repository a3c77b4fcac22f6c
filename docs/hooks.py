"""What MkDocs adds to the pages: the README, the files that they link to, and two references.

The pages are written to be read in the repository. The site has docs/ at its root, with the README
and any other file of the repository beside those pages, so links between the two are adjusted.
"""

import importlib
import inspect
import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from typer.testing import CliRunner

import jaxtts_data as jd
from jaxtts_data.cli import app_for
from jaxtts_data.cli.commands import COMMANDS

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
# The path in a Markdown link, without its anchor. A URL has a colon, and does not match.
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


def on_files(files: Files, config: Any) -> None:
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    linked = {
        (page.parent / link).resolve()
        for page in pages
        for link in LINK.findall(page.read_text(encoding="utf-8"))
    }
    for path in sorted({*pages, *linked}):
        if path.is_file() and not path.is_relative_to(DOCS):
            files.append(File.generated(config, _in_site(path), abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    folder = Path(page.file.abs_src_path).resolve().parent

    def adjusted(link: re.Match[str]) -> str:
        target = (folder / link[0]).resolve()
        if not target.is_file():
            return link[0]  # MkDocs reports it, unless it is code that only looks like a link.
        return os.path.relpath(_in_site(target), Path(page.file.src_uri).parent)

    reference = {"api.md": api_reference, "commands.md": command_reference}.get(page.file.src_uri)
    return LINK.sub(adjusted, markdown) + (reference() if reference else "")


def _in_site(path: Path) -> str:
    return path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()


def api_reference() -> str:
    """A section for each public module, in which mkdocstrings shows each name of its `__all__`."""
    lines = []
    modules = [name for name in dir(jd) if inspect.ismodule(getattr(jd, name))]
    for module in ["jaxtts_data", *(f"jaxtts_data.{name}" for name in modules)]:
        names = [name for name in importlib.import_module(module).__all__ if name not in modules]
        lines += [f"## {module}", *(f"::: {module}.{name}" for name in sorted(names))]
    # This one cannot be imported without torch, so mkdocstrings reads its `__all__` from the file.
    lines.append(
        "::: jaxtts_data.torch\n    options: {heading_level: 2, show_root_full_path: true}"
    )
    return "\n\n" + "\n\n".join(lines)


def command_reference() -> str:
    """What `--help` prints for each command, and for each extractor of `compute`."""
    extractors = [name.lower() for name in jd.extractors.__all__ if _is_extractor(name)]
    sections = ["\n\n## Every command's options"]
    for command in (function.__name__ for function in COMMANDS):
        variants = ["", *extractors] if command == "compute" else [""]
        for words in ([command, *variant.split()] for variant in variants):
            arguments = words if command == "formats" else [*words, "--help"]
            result = CliRunner().invoke(
                app_for(arguments), arguments, prog_name="jaxtts-data", catch_exceptions=False
            )
            if result.exit_code:
                raise RuntimeError(f"jaxtts-data {' '.join(arguments)} failed: {result.output}")
            sections.append(f"### jaxtts-data {' '.join(words)}\n\n```text\n{result.output}```")
    return "\n\n".join(sections)


def _is_extractor(name: str) -> bool:
    kind = getattr(jd.extractors, name)
    return kind is not jd.extractors.Extractor and hasattr(kind, "extraction")
