"""Both loaders' workers, with the 64 MB of /dev/shm that Docker gives a container."""

import shutil
import subprocess
import sys

import pytest

from ...support import ours

MOUNT = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
SMALL_SHARED_MEMORY = ["unshare", "--mount", "sh", "-c", MOUNT, "sh"]

SCRIPT = """
import resource, shutil, sys
import numpy as np
import jaxtts_data as jd

if shutil.disk_usage("/dev/shm").total > 64 << 20:
    # Where nothing can be mounted, a limit on the size of files holds shared memory to as much.
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))
recipe = jd.recipes.XTTS(tokenizer=jd.text.CharacterTokenizer(), max_conditioning_length=600_000)
corpus = jd.Corpus(sys.argv[1]).split(30)[0]
batches = jd.Batches(corpus, recipe, batch_size=30, max_shapes=1, epochs=1)
with iter(jd.loader(batches, workers=1)) as for_jax:
    for_jax.start_prefetch()
    for wanted, *loaded in zip(batches, jd.torch.loader(batches, num_workers=1), for_jax):
        assert wanted["conditioning"].nbytes > 64 << 20
        print(*(np.array_equal(got["conditioning"], wanted["conditioning"]) for got in loaded))
"""


def can_mount():
    line = [*SMALL_SHARED_MEMORY, "true"]
    return shutil.which("unshare") and subprocess.run(line, capture_output=True).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/shm")
def test_workers_send_batches_that_are_larger_than_shared_memory(speech_folder):
    line = [*(SMALL_SHARED_MEMORY if can_mount() else []), sys.executable, "-c", SCRIPT]
    result = subprocess.run([*line, speech_folder], capture_output=True, text=True, timeout=180)
    assert (result.stdout, ours(result.stderr)) == ("True True\n", "")
