"""Scripts that end while their loaders are running. They have no `__main__` guard."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from ...support import ours, python

SCRIPT = """
import signal
import sys
import jax
import jaxtts_data as jd

# A job that a shell started in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

class Bytes:
    def encode(self, text, language):
        return list(text.encode())

recipe = jd.recipes.XTTS(tokenizer=Bytes())
batches = jd.Batches(jd.Corpus(sys.argv[1]), recipe, batch_size=2)
mesh = jax.make_mesh((1,), ("data",))
on_device = iter(jd.loader(batches, sharding=jax.NamedSharding(mesh, jax.P("data"))))
on_device.start_prefetch()
loading = iter(jd.loader(batches, workers=int(sys.argv[2])))
for step, batch in enumerate(loading):
    if step == 10:
        print("running", flush=True)
        if sys.argv[3] == "exit":
            input()
            break
"""


def is_running(process):
    """A process whose parent was killed may stay a zombie, and one that is ending has no files."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE and process.num_fds() > 0
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("workers", "ending"), [(0, "ctrl-c"), (1, "exit"), (1, "ctrl-c"), (1, "kill")]
)
def test_nothing_hangs_or_leaks_when_a_script_ends(speech_folder, tmp_path, workers, ending):
    (tmp_path / "train.py").write_text(SCRIPT)
    line = [sys.executable, tmp_path / "train.py", speech_folder, str(workers), ending]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(line, **pipes, text=True, start_new_session=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            workers_seen = psutil.Process(process.pid).children()
            if ending == "ctrl-c":
                os.killpg(process.pid, signal.SIGINT)
            elif ending == "kill":
                process.kill()
            # The pipes close only when every worker has ended too.
            errors = ours(process.communicate("\n", timeout=60)[1])
            left = [worker for worker in workers_seen if is_running(worker)]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (len(workers_seen), left) == (workers, [])
    if ending == "exit":
        assert (process.returncode, errors) == (0, "")
    if ending == "ctrl-c":
        assert errors.rstrip().endswith("KeyboardInterrupt"), errors
        assert errors.count("Traceback") == 1


COLLECTED = """
import gc, sys
import jax, numpy as np
import jaxtts_data as jd

mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
batches = jd.Batches(jd.Corpus(sys.argv[1]), jd.recipes.TextToSpeech(), batch_size=2)
gc.freeze()  # Or each collection would search all that JAX made.
gc.set_threshold(20, 1, 1)
for _ in range(60):
    cycle = [iter(jd.loader(batches, sharding=sharding))]
    cycle.append(cycle)
    next(cycle[0])
"""


def test_an_iterator_can_be_collected_in_any_thread(speech_folder):
    result = python("-c", COLLECTED, speech_folder)
    assert (result.returncode, result.stderr) == (0, "")
