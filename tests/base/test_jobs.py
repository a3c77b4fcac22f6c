"""`jobs.run`, in this process and in real worker processes. Dask is in converters/test_cluster."""

import os
import resource
import signal
import time
import uuid

import psutil
import pytest

import jaxtts_data as jd
from jaxtts_data import jobs
from jaxtts_data.storage.urls import locate

# The work is defined inside each test, so it is sent as code and a worker need not import pytest.


def finish(inputs, work, **options):
    with jobs.run(
        (jobs.Task(each, key=f"task-{each}") for each in inputs), work, **options
    ) as done:
        return list(done)


def test_without_workers_this_process_does_the_work_and_one_setup():
    setups = []
    done = finish(
        "abc",
        lambda state, letter: (letter * state, os.getpid()),
        setup=lambda: setups.append(1) or 2,
        workers=0,
    )
    assert done == [(letter, (letter * 2, os.getpid()), False) for letter in "abc"]
    assert len(setups) == 1


def test_results_keep_the_order_of_the_tasks_and_each_process_is_set_up_once(tmp_path):
    def work(state, number):
        """The first task ends only after the last, which another process must therefore do."""
        (tmp_path / str(number)).touch()
        deadline = time.monotonic() + 60
        while number == 0 and not (tmp_path / "7").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return number, os.getpid(), state

    done = finish(range(8), work, setup=uuid.uuid4, workers=2)
    numbers, processes, states = zip(*(each.result for each in done), strict=True)
    assert list(numbers) == [each.input for each in done] == list(range(8))
    assert len(set(processes) - {os.getpid()}) == len(set(states)) == 2
    assert not any(map(psutil.pid_exists, processes))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_the_work_is_raised_as_it_is(workers):
    with pytest.raises(ZeroDivisionError):
        finish([1, 0, 2], lambda number: 1 / number, workers=workers)


def test_the_task_of_a_killed_worker_is_run_again_after_a_new_setup(tmp_path):
    def work(state, number):
        if number == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return state

    def after_crash(number, cause):
        raise AssertionError("A kill is not the fault of the input.")

    done = finish(range(3), work, setup=uuid.uuid4, workers=1, after_crash=after_crash)
    assert [each.input for each in done] == [0, 1, 2]
    assert done[0].result != done[1].result == done[2].result


def test_a_task_that_always_kills_its_worker_is_tried_three_times(tmp_path):
    def work(_):
        (tmp_path / str(os.getpid())).touch()
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(jd.CorpusError, match="died 3 times"):
        finish([0], work, workers=1)
    assert len(list(tmp_path.iterdir())) == 3


def test_an_input_that_crashes_its_worker_is_replaced():
    def work(word):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        return os.abort() if word == "bad" else word

    done = finish(["bad", "good"], work, workers=1, after_crash=lambda *both: " ".join(both))
    assert [each.result for each in done] == ["bad SIGABRT", "good"]


def test_leaving_early_ends_the_workers():
    def work(seconds):
        time.sleep(seconds)
        return os.getpid()

    with jobs.run(map(jobs.Task, [0, 600]), work, workers=1) as done:
        worker = next(done).result
    assert not psutil.pid_exists(worker)


def test_tasks_that_hold_much_are_not_made_far_ahead():
    made = []

    def tasks():
        for number in range(6):
            made.append(number)
            yield jobs.Task(number, held_bytes=1 << 40)

    with jobs.run(tasks(), str, workers=1) as done:
        assert max(len(made) - each.input for each in done) <= 2


@pytest.mark.parametrize("workers", [0, 1])
def test_a_second_run_does_only_what_has_no_sound_receipt(workers, tmp_path):
    def run(numbers, name):
        receipts = jobs.Receipts(locate(tmp_path), lambda result: result["number"] != 1)
        return finish(
            numbers, lambda n: {"number": n, "run": name}, workers=workers, receipts=receipts
        )

    assert not any(each.reused for each in run(range(5), "first"))
    altered, cut = (tmp_path / f"task-{number}.receipt" for number in (2, 3))
    altered.write_text(altered.read_text().replace("first", "worst"))
    os.truncate(cut, 10)
    assert run(range(6), "second") == [
        (n, {"number": n, "run": "first" if n in (0, 4) else "second"}, n in (0, 4))
        for n in range(6)
    ]


def test_only_a_large_job_is_worth_starting_processes_for():
    assert (jobs.workers_for(1 << 20), jobs.workers_for(1 << 30)) == (0, None)
