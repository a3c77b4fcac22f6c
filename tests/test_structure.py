"""The public names, which must be kept, and the direction of imports."""

import ast
import dataclasses
import importlib
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

PUBLIC = {
    "": "Batches Corpus CorpusError DamageError Error InputError OptionError RowFlag Weights "
    "features loader precompile recipes resume_step text transforms",
    "converters": "RejectedError Rejection Summary Utterance attach convert demo dry_run export "
    "from_dataset inspect preview synthesize verify write",
    "features": "CoquiAudio Mel",
    "recipes": "Axis CapSpeech Conjoined Field NaturalSpeech2 Recipe Row Rule Spec TextToSpeech "
    "WaveGrad XTTS batch_by_size",
    "text": "CharacterTokenizer DLASTokenizer Tokenizer Tokens UnsupportedTextError XTTSTokenizer",
    "torch": "Loader loader",
    "transforms": "AddNoise AlignFrames Clip Crop InterpolatePitch MelSpectrogram NormalizePeak "
    "NormalizeRMS Pad PadToHop Resample Segment ShortenPhones SlicePrompt SplitReference Tokenize "
    "TrimSilence",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_these(package):
    if package == "torch":
        pytest.importorskip("torch")
    module = importlib.import_module(f"jaxtts_data.{package}".rstrip("."))
    assert sorted(module.__all__) == PUBLIC[package].split()
    for name in module.__all__:
        assert getattr(module, name).__doc__, name


# Each may import those before it. The small modules at the top of the package come first.
LAYERS = "base plan store features text transforms recipes stream feed torch display converters"


def layer(module):
    name = [*module.split("."), "base"][1]
    return LAYERS.split().index(name if name in LAYERS.split() else "base")


def imports(path):
    """The package's modules that a file imports anywhere, with the lines that do."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((f"{node.module}.{alias.name}", node.lineno) for alias in node.names)


def test_imports_point_one_way():
    wrong, seen = [], 0
    for path in ROOT.glob("jaxtts_data/**/*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for name, line in imports(path) if module != "jaxtts_data.__init__" else ():
            seen += name.startswith("jaxtts_data")
            # `_repr_html_` methods import what draws them when they are called.
            drawing = name.startswith("jaxtts_data.display") and "_repr_html_" in path.read_text()
            if name.startswith("jaxtts_data") and layer(name) > layer(module) and not drawing:
                wrong.append(f"{path}:{line} imports {name}")
    assert seen > 100
    assert wrong == []


def test_results_keep_their_attributes():
    kept = {
        "stream.report.Report": "recipe records eligible steps filler_rows buckets padding "
        "padding_by_shapes excluded counted shares outliers notes",
        "converters.summary.Summary": "path records seconds shards rejected first_rejection notes",
        "converters.verification.Verification": "path files records problems damaged_ids",
        "converters.inspection.Inspection": "records hours speakers languages histogram rejected",
        "converters.demonstration.Demo": "report shapes compilations padding clips_per_second",
        "converters.previewing.page.Preview": "suspects",
    }
    for path, names in kept.items():
        module, _, name = f"jaxtts_data.{path}".rpartition(".")
        fields = dataclasses.fields(getattr(importlib.import_module(module), name))
        assert set(names.split()) <= {field.name for field in fields}, path
