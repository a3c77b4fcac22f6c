import contextlib
import dataclasses
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import traceback

import grain
import psutil
import pytest

import jaxtts_data as jd

from ..support import assert_same, damage, ours, python, xtts
from .support import threads_end


@pytest.fixture(scope="module")
def batches(corpus):
    return jd.Batches(corpus, xtts(), batch_size=4, epochs=1)


@pytest.mark.parametrize(
    "options", [{}, {"threads": 1}, {"threads": 5}, {"workers": 2, "threads": 2}]
)
def test_the_loader_yields_the_steps_in_order(batches, options):
    loader = jd.loader(batches, start_step=3, **options)
    assert isinstance(loader, grain.DataLoader)
    for step, batch in zip(range(3, len(batches)), loader, strict=True):
        assert_same(batch, batches[step])
    assert multiprocessing.active_children() == []


def test_each_iteration_starts_again_and_the_end_is_a_valid_start(batches):
    loader = jd.loader(batches, start_step=len(batches) - 2)
    assert [len(list(loader)) for _ in range(2)] == [2, 2]
    assert list(jd.loader(batches, start_step=len(batches))) == []
    with pytest.raises(jd.OptionError, match="start_step=999 is past the last"):
        jd.loader(batches, start_step=999)


def test_batches_are_a_source_for_a_map_dataset(batches):
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=3)
    dataset = grain.MapDataset.source(batches).to_iter_dataset(options)
    for step, batch in zip(range(len(batches)), dataset, strict=True):
        assert_same(batch, batches[step])


def test_a_state_counts_consumed_batches_and_restores_under_other_hosts_and_workers(batches):
    with iter(jd.loader(batches.shard(0, 2), start_step=1, threads=4)) as before:
        assert isinstance(before, grain.DataLoaderIterator)
        next(before), next(before)
        state = before.get_state()
    with iter(jd.loader(batches, workers=1)) as after:
        after.start_prefetch()
        after.set_state(state)
        assert after.step == 3
        assert_same(next(after), batches[3])


def test_a_state_of_another_stream_or_format_is_refused(batches, corpus):
    state = iter(jd.loader(batches)).get_state()
    other = iter(jd.loader(jd.Batches(corpus, xtts(), batch_size=4, epochs=1, seed=1)))
    with pytest.raises(jd.OptionError, match=r"What changed: seed \(0 to 1\)\."):
        other.set_state(state)
    with pytest.raises(jd.InputError, match=r"format 2.*Upgrade"):
        other.set_state(json.dumps(json.loads(state) | {"version": 2}).encode())
    with pytest.raises(jd.InputError, match="not the state"):
        other.set_state(b"{}")


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_names_the_record_and_is_permanent(batches, own_folder, workers):
    name = f"clip-{batches.record_ids(2)[0]}"
    damage(own_folder, name)
    damaged = jd.Batches(jd.Corpus(own_folder), xtts(), batch_size=4, epochs=1)
    loading = iter(jd.loader(damaged, workers=workers))
    next(loading), next(loading)
    for _ in range(3):
        with pytest.raises(jd.DamageError, match=f"'{name}'"):
            next(loading)
    assert loading.step == 2
    assert multiprocessing.active_children() == []


def test_an_error_that_cannot_be_pickled_still_arrives(corpus):
    class Awkward(Exception):
        def __init__(self, one, two):
            super().__init__(threading.Lock())

    def fail(record, row):
        raise Awkward(1, 2)

    @dataclasses.dataclass(frozen=True)
    class Failing:
        inner: object

        def spec(self, corpus):
            return dataclasses.replace(self.inner.spec(corpus), example=fail)

    loader = jd.loader(jd.Batches(corpus, Failing(xtts()), batch_size=2), workers=1)
    with pytest.raises(jd.Error, match=r"Failing failed on record .*Awkward"):
        next(iter(loader))


def test_a_killed_worker_is_an_error_not_a_gap(corpus):
    loading = iter(jd.loader(jd.Batches(corpus, xtts(), batch_size=2), workers=2))
    next(loading), next(loading)
    multiprocessing.active_children()[0].kill()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"terminated unexpectedly \(Killed") as caught:
            list(zip(range(50), loading, strict=False))
    assert "__main__" not in "".join(traceback.format_exception_only(caught.value))
    assert multiprocessing.active_children() == []


def test_closing_or_dropping_an_iterator_stops_its_threads(corpus):
    loader = jd.loader(jd.Batches(corpus, xtts(), batch_size=2))
    closed, dropped = iter(loader), iter(loader)
    with threads_end():
        next(closed), next(dropped)
        closed.close()
        del dropped
    with pytest.raises(jd.OptionError, match="closed"):
        next(closed)


def test_dropping_an_iterator_stops_its_workers(batches):
    with threads_end():
        loading = iter(jd.loader(batches, workers=1))
        loading.start_prefetch()
        (worker,) = multiprocessing.active_children()
        del loading
    assert not worker.is_alive()


SCRIPT = """
import signal
import sys
import jaxtts_data as jd

def main():
    # A job that a shell started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    recipe = jd.recipes.XTTS(tokenizer=jd.text.CharacterTokenizer())
    batches = jd.Batches(jd.Corpus(sys.argv[1]), recipe, batch_size=2)
    global loading, in_threads
    in_threads = iter(jd.loader(batches))
    in_threads.start_prefetch()
    loading = iter(jd.loader(batches, workers=int(sys.argv[2])))
    for step, batch in enumerate(loading):
        if step == 10:
            print("running", flush=True)
            if sys.argv[3] == "exit":
                input()
                return

if __name__ == "__main__":
    main()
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
            children = psutil.Process(process.pid).children()
            workers_seen = [c for c in children if "spawn_main" in " ".join(c.cmdline())]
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


def test_a_script_without_a_main_guard_is_told_so(speech_folder, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.replace('if __name__ == "__main__":\n    ', ""))
    result = python(tmp_path / "train.py", speech_folder, 1, "exit")
    assert result.returncode == 1
    assert 'needs `if __name__ == "__main__":`' in result.stderr


def test_a_worker_that_exits_while_loading_is_not_blamed_on_the_guard(corpus):
    @dataclasses.dataclass(frozen=True)
    class Exiting:
        inner: object

        def spec(self, corpus):
            return dataclasses.replace(self.inner.spec(corpus), example=lambda *_: sys.exit())

    loader = jd.loader(jd.Batches(corpus, Exiting(xtts()), batch_size=2), workers=1)
    with pytest.raises(jd.Error, match="exit status 1") as caught:
        next(iter(loader))
    assert "__main__" not in "".join(traceback.format_exception_only(caught.value))
