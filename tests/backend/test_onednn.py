"""No convolution of a policy gets a batch of one image, for which oneDNN has only its reference kernel."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tfrl.backend.tensorflow import without_lone_rows

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="oneDNN is for x86")
ACT = """
import numpy as np
import tfrl

agent, frames = tfrl.DQN("PongNoFrameskip-v4", seed=0), np.zeros((4, 84, 84), "uint8")
agent.act(frames), agent.predict(frames[None]), agent.value(frames[None])
agent.export("served")
tfrl.runtime.load("served").act(frames)
"""


def convolutions(folder, *command, **variables):
    """Runs Python, and returns oneDNN's log of the convolutions that it computed."""
    variables |= {name: value for name, value in os.environ.items() if name != "TF_ENABLE_ONEDNN_OPTS"}
    options = {"cwd": folder, "env": variables | {"ONEDNN_VERBOSE": "1"}, "capture_output": True, "text": True}
    printed = subprocess.run([sys.executable, *command], check=True, **options).stdout
    return [line for line in printed.splitlines() if ",exec,cpu,convolution," in line]


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(
    ("weights", "rows", "computed"),
    [((3, 3, 1, 2), 1, 2), ((3, 3, 1, 2), 2, 2), ((3, 3, 1, 2), 3, 3), ((3, 3, 1, 2), 0, 0), ((3, 2), 1, 1)],
)
def test_only_a_lone_row_of_a_convolving_function_is_doubled(is_static, weights, rows, computed):
    def function(first, second):
        return [first + second, tf.fill(tf.shape(first)[:1], tf.shape(second)[0])]

    specs = [tf.TensorSpec((rows if is_static else None, 2))] * 2
    traced = tf.function(without_lone_rows(function, [np.zeros(weights)]), input_signature=specs, autograph=False)
    given = np.arange(2 * rows, dtype="float32").reshape(rows, 2)
    sums, counts = traced(given, 10 * given)
    np.testing.assert_array_equal(sums, 11 * given)
    assert counts.numpy().tolist() == [computed] * rows


@on_x86
@pytest.mark.verify
def test_an_agent_and_its_saved_model_act_without_the_reference_kernel(tmp_path):
    lines = convolutions(tmp_path, "-c", ACT, TF_ENABLE_ONEDNN_OPTS="1")
    assert lines
    assert [line for line in lines if ",ref:" in line] == []


@on_x86
@pytest.mark.verify
def test_the_command_learns_a_game_with_onednn(tmp_path):
    short = ["--steps", "8", "--epochs", "1", "--envs", "2", "--set", "rollout_steps=4", "--max-episode-steps", "5"]
    lines = convolutions(tmp_path, "-m", "tfrl", "train", "a2c", "PongNoFrameskip-v4", *short)
    assert any("backward_weights" in line for line in lines)


def test_importing_the_library_leaves_the_choice_to_tensorflow():
    program = "import os; os.environ.pop('TF_ENABLE_ONEDNN_OPTS', None); import tfrl.cli.train; print(*os.environ)"
    names = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert "TF_CPP_MIN_LOG_LEVEL" in names
    assert "TF_ENABLE_ONEDNN_OPTS" not in names
