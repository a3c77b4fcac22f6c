"""Each command leaves on a real S3 server the files that it leaves on a disk."""

import numpy as np

from ...commands.test_upgrade import V1
from ...converters import layouts
from ...converters.corpora import CLIPS, contents, put, put_lines, write_varied
from ...support import as_a_large_job, clip, command, write


def run(*arguments):
    result = command(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_from_a_download_to_an_export(server, s3, tmp_path):
    here = tmp_path / "here"
    layouts.ljspeech(here / "src", CLIPS)
    put_lines(here / "changes.csv", ["id,text,mood", "c1,New words.,glad"])
    (here / "codes").mkdir()
    for n in (0, 2, 99):
        np.save(here / f"codes/c{n}.npy", np.full((2, 3), n))
    server.put_folder(here, s3)

    def steps(top):
        corpus = f"{top}/corpus"
        yield run("convert", f"{top}/src", corpus, "--language", "en", "--workers", 0)
        yield run("edit", corpus, f"{top}/changes.csv")
        yield run("attach", corpus, "codes", f"{top}/codes")
        yield run("compute", corpus, "tests.computing.extractors:Letters", "--workers", 1)
        yield run("restore", corpus, 2)
        yield run("restore", corpus, 4)
        yield run("prune", corpus, "--keep", 2)
        yield run("verify", corpus)
        yield run("export", corpus, f"{top}/exported")
        yield run("convert", f"{top}/exported", f"{top}/again", "--workers", 0)

    for on_the_server, on_the_disk in zip(steps(s3), steps(here), strict=True):
        assert on_the_server.replace(s3, str(here)) == on_the_disk
        assert server.contents(s3) == contents(here)
    assert {"exported/arrays/codes/c2.npy", "exported/arrays/letters/c1.npy"} < set(contents(here))


def test_upgrade(server, s3, tmp_path):
    server.put_folder(V1 / "corpus", s3)
    for name, content in contents(V1 / "corpus").items():
        put(tmp_path / "old" / name, content)
    assert f"{s3} is now in format 3" in run("upgrade", s3, "--workers", 2)
    run("upgrade", tmp_path / "old")
    assert server.contents(s3) == contents(tmp_path / "old")


def test_workers_export_to_the_server(server, s3, dst, tmp_path):
    write_varied(dst)
    write(dst, (clip(n, 0.01) for n in range(520)), append=True)
    with as_a_large_job():
        run("export", dst, s3)
    run("export", dst, tmp_path / "out")
    assert server.contents(s3) == contents(tmp_path / "out")
    assert "is not empty" in command("export", dst, s3).stderr
