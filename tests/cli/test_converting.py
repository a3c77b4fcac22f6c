"""`convert`, and the commands that follow it, as a user runs them."""

import numpy as np
import pytest

import jaxtts_data as jd

from ..converters import layouts
from ..converters.corpora import CLIPS, put
from ..support import command


def test_convert_attach_verify_and_export(src, tmp_path):
    layouts.kaldi(src, CLIPS)
    (src / "wavs/c0.wav").unlink()
    dst = tmp_path / "[bold]out"
    done = command(
        "convert", "--allow-commands", "--language", "en", src, dst, "--codec=flac", "--workers", 0
    )
    assert (done.returncode, done.stderr) == (0, "Reading 'src' as kaldi.\n")
    assert f"in 1 shard to {dst}.\nRejected 1 row: 1 missing_audio" in done.stdout
    assert jd.Corpus(dst).languages == ("en",)

    np.save(src / "c1.npy", np.ones(3))
    assert "Attached 'voice' to 1 record" in command("attach", dst, "voice", src).stdout
    assert "Exported 5 records" in command("export", dst, tmp_path / "back").stdout
    assert command("verify", dst).returncode == 0
    put(dst / "rejected.jsonl", "")
    damaged = command("verify", dst)
    assert (damaged.returncode, "rejected.jsonl has 0 bytes" in damaged.stdout) == (1, True)


def test_help_cuts_nothing_off():
    assert "..." not in command("--help").stdout.partition("Commands:")[2]
    assert "--text-column" in command("convert", "--help").stdout


def test_dry_run_and_formats(src):
    layouts.vctk(src, CLIPS)
    assert "6 rows to convert" in command("convert", src, "--dry-run").stdout
    assert "--mic mic1|mic2" in command("formats").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["src"], 2, "DST"),
        (["src", "out", "--speaker-level", "two"], 2, "--speaker-level"),
        (["src", "src/c0.wav/out"], 1, "Not a directory"),
        (["src", "out", "--strict", "--workers", "0"], 1, "c0.wav is an empty file"),
    ],
)
def test_exit_status(arguments, status, message, src):
    layouts.audio(src, CLIPS)
    put(src / "c0.wav", b"")
    done = command("convert", *arguments, cwd=src.parent)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert "Traceback" not in done.stderr
