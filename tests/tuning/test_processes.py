"""A trial's process returns its result or its error, and never outlives the search."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.roster import under_verify
from tfrl.tuning import processes

HANGING = """
import os, subprocess, sys, time
from tfrl.tuning import processes

def hang(started, path=sys.argv[1]):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    with open(path, "w") as file:
        file.write(f"{os.getpid()} {child.pid}")
    time.sleep(300)

with processes.opened(1) as (submit, _):
    submit(processes.packed(hang), 300)
    input()
input()
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("address", ["", *under_verify("local")], ids=["here", "Ray"])
def test_each_trial_has_a_new_process_with_one_thread_and_a_crash_is_its_own(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    functions = [
        lambda _: print("Noise.") or [os.getpid(), os.environ["OMP_NUM_THREADS"]],
        lambda _: print("Last words.", flush=True) or os._exit(7),
        lambda _: 1 / 0,
        lambda _: [os.getpid(), "tensorflow" in sys.modules],
    ]
    with processes.opened(1) as (submit, count):
        first, crash, error, last = (submit(processes.packed(each), 120).result() for each in functions)
    assert (count, first[1], last[1]) == (1, "1", False)
    assert len({first[0], last[0], os.getpid()}) == 3
    assert crash == {"error": "Its process ended with status 7. Last words."}
    assert error == {"error": "ZeroDivisionError: division by zero"}


def test_a_trial_that_hangs_is_stopped():
    assert processes.run(processes.packed(lambda _: time.sleep(300)), 0) == {"error": "It was stopped after 0 s."}


@pytest.mark.parametrize("address", ["", *under_verify("local")], ids=["here", "Ray"])
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_trial_and_its_children_end_with_the_search(address, is_killed, tmp_path):
    pids, environment = tmp_path / "pids", os.environ | {"RAY_ADDRESS": address}
    command, root = [sys.executable, "-c", HANGING, pids], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, env=environment, stdin=subprocess.PIPE, bufsize=0) as search:
        try:
            running = [*map(int, until(lambda: pids.exists() and pids.read_text()).split())]
            assert [has_ended(pid) for pid in running] == [False, False]
            search.kill() if is_killed else search.stdin.write(b"\n")
            until(lambda: all(map(has_ended, running)))
        finally:
            search.kill()
