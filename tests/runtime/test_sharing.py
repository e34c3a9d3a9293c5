"""Actors in several threads and processes."""

import contextlib
import copy
import logging
import multiprocessing
import operator
import os
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import tfrl
from tests.roster import STORED
from tests.runtime.batches import random_rows
from tfrl.core import litert
from tfrl.core.library_logs import library_logs_hidden

KINDS = ["policy.tflite", "policy_int8.tflite", "1"]


def output_state():
    return os.fstat(2)[:3], logging.root.manager.disable, list(logging.root.handlers)


@pytest.fixture
def output(monkeypatch):
    """Gives the state of standard error and logging, and puts both back after a failure."""
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "3")
    stderr, disabled = os.dup(2), logging.root.manager.disable
    yield output_state
    os.dup2(stderr, 2)
    os.close(stderr)
    logging.disable(disabled)


def test_loading_in_eight_threads_leaves_stderr_and_logging_untouched(output, monkeypatch):
    load, interpreter, together, seen = tfrl.runtime.load, litert.Interpreter, threading.Barrier(8), []

    def watched(**options):
        together.wait(30)
        seen.append(output())
        return interpreter(**options)

    monkeypatch.setattr(litert, "Interpreter", watched)
    before = output()
    with ThreadPoolExecutor(8) as threads:
        actors = list(threads.map(load, [STORED / "cartpole" / "policy.tflite"] * 8))
    assert [*seen, output()] == [before] * 17  # A load checks the model in one interpreter, and runs it in another.
    assert [actor.act([0, 0, 0.1, 1]) for actor in actors] == [1] * 8


def test_saved_models_load_in_eight_threads(output):
    before = output()
    with ThreadPoolExecutor(8) as threads:
        actors = list(threads.map(tfrl.runtime.load, [STORED / "cartpole"] * 8))
    assert output() == before
    assert [actor.act([0, 0, 0.1, 1]) for actor in actors] == [1] * 8


def test_hidden_logs_come_back_in_whichever_order_the_blocks_end(output):
    before = output()
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(library_logs_hidden())
        second.enter_context(library_logs_hidden())
        hidden = output()
        first.close()
        assert output() == hidden != before
    assert output() == before


def test_loading_works_with_stderr_closed(output):
    os.close(2)
    assert tfrl.runtime.load(STORED / "cartpole" / "policy.tflite").act([0, 0, 0.1, 1]) == 1


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_four_threads_share_one_actor(kind, sample, eager_switching):
    actor = tfrl.runtime.load(STORED / "recurrent" / kind)
    batches = [random_rows(actor, 1 + seed % 7, seed) for seed in range(40 if kind == "1" else 400)]

    def answer(batch):
        return [array.tolist() for array in actor.act_batch(batch, deterministic=not sample, seed=0)]

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(answer, batches))
    assert found == list(map(answer, batches))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda actor: pickle.loads(pickle.dumps(actor))])
@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_goes_on_with_the_episode_without_the_file(kind, duplicate, tmp_path):
    folder = shutil.copytree(STORED / "recurrent", tmp_path / "recurrent")
    actor = tfrl.runtime.load(folder / kind, seed=0)
    shutil.rmtree(folder)
    first, *rest = random_rows(actor, 30)
    actor.act(first, deterministic=False)
    actor.act_batch(rest)
    twin = duplicate(actor)
    np.testing.assert_array_equal(twin._carried, actor._carried)
    assert [twin.act(row, deterministic=False) for row in rest] == [actor.act(row, deterministic=False) for row in rest]
    np.testing.assert_array_equal(twin.act_batch(rest)[1], actor.act_batch(rest)[1])


@pytest.mark.parametrize("kind", ["policy.tflite", pytest.param("1", marks=pytest.mark.verify)])
def test_an_actor_acts_in_a_spawned_process(kind):
    actor = tfrl.runtime.load(STORED / "reacher" / kind)
    act = operator.methodcaller("act_batch", random_rows(actor, 8))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        np.testing.assert_allclose(process.submit(act, actor).result()[0], act(actor)[0], atol=1e-6)


def test_an_actor_with_delegates_says_why_it_cannot_be_copied():
    actor = tfrl.runtime.load(STORED / "cartpole" / "policy.tflite")
    actor._delegates = [object()]
    with pytest.raises(TypeError, match="has LiteRT delegates"):
        copy.deepcopy(actor)
