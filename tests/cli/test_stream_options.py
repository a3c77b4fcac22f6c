"""The flags of `plan` and `preview` give the stream that the same options give in Python."""

import json

import pytest

import jaxtts_data as jd

from ..support import CHARACTERS, clip, command, write
from ..text.vocabularies import write_vocabulary


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    clips = (
        clip(n, 0.5 + n / 10, fields={"mood": "ab"[n > 3]}, arrays={"code": [[n] * (9 + n)] * 2})
        for n in range(16)
    )
    write(folder / "corpus", clips)
    write_vocabulary(folder / "tokenizer.json")
    (folder / "vocab.txt").write_text("\n".join(" somewrdn."))
    return folder


@pytest.mark.parametrize(
    ("name", "flags", "options"),
    [
        ("F5", "--batch-frames 800 --align 128", {"batch_frames": 800, "align": 128}),
        ("F5", "--pack 600 --batch-size 2", {"pack": 600, "batch_size": 2}),
        ("CodecLM", "--batch-tokens 400", {"batch_tokens": 400}),
        (
            "CodecLM",
            "--pack 512 --max-segments 3 --batch-size 2",
            {"pack": 512, "max_segments": 3, "batch_size": 2},
        ),
        (
            "F5",
            "--batch-size 2 --weights mood --weight-unit seconds",
            {"batch_size": 2, "weights": jd.Weights("mood", unit="seconds")},
        ),
    ],
)
def test_flags_are_the_options_of_batches(folder, name, flags, options):
    arguments = ["corpus", "--recipe", name, *flags.split()]
    recipe = getattr(jd.recipes, name)(tokenizer=CHARACTERS)
    expected = jd.Batches(jd.Corpus(folder / "corpus"), recipe, **options).report().to_dict()
    found = json.loads(command("plan", *arguments, "--json", cwd=folder).stdout)
    for key in ("buckets", "shares", "padding"):
        assert found[key] == json.loads(json.dumps(expected[key])), key


@pytest.mark.parametrize("sizes", ["--batch-size 2", "--batch-size 2 --pack 600"])
@pytest.mark.parametrize("name", ["f5", "codeclm"])
def test_preview_takes_them_too(folder, name, sizes):
    flags = f"--recipe {name} {sizes} --rows 1 --sample 1"
    result = command("preview", "corpus", *flags.split(), cwd=folder)
    assert result.returncode == 0, result.stderr
    assert ("segment 1" in (folder / "preview.html").read_text("utf-8")) == ("--pack" in sizes)


@pytest.mark.parametrize(
    ("name", "own", "other"),
    [
        ("f5", "vocab.txt", "tokenizer.json"),
        ("codec-lm", "tokenizer.json", "vocab.txt"),
        ("jaxtts_data.recipes:F5", "vocab.txt", "absent.txt"),
    ],
)
def test_a_recipe_reads_its_own_kind_of_vocabulary(folder, name, own, other):
    flags = ["plan", "corpus", "--batch-size", 2, "--recipe", name]
    assert "Tokens are characters" in command(*flags, cwd=folder).stderr
    result = command(*flags, "--vocab", own, cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    result = command(*flags, "--vocab", other, cwd=folder)
    assert (result.returncode, other in result.stderr) == (1, True)


@pytest.mark.parametrize("flags", ["--weight-unit seconds", "--weights mood --weight-unit hours"])
def test_a_wrong_unit_names_its_flag(folder, flags):
    result = command("plan", "corpus", *flags.split(), cwd=folder)
    assert (result.returncode, "--weight-unit" in result.stderr) == (2, True)
