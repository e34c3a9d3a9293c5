"""BC with a teacher."""

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.agents.test_privileged import Tip
from tests.probes import Aim, Counter, Cue, Menu
from tests.roster import STORED, small
from tfrl.cli import main

pytestmark = pytest.mark.backends


class Rule:
    def __init__(self, rule):
        self.act, self.resets = rule, 0

    def reset(self):
        self.resets += 1


def test_the_student_acts_and_the_teacher_labels_each_step():
    taken = []

    class Watched(Counter):
        def step(self, action):
            taken.append(action)
            return super().step(action)

    teacher, student = Rule(lambda observation: int(observation[1] >= 2)), small("bc", Counter(), rollout_steps=100)
    history = student.fit(Watched, 500, teacher=teacher, epochs=5, verbose=0).history
    assert history["env_steps"] == [100, 200, 300, 400, 500]
    assert history["episode_return"] == [15] * 5
    assert teacher.resets == 100
    assert np.mean(np.array(taken[:100]) == [0, 0, 1, 1, 1] * 20) < 0.7
    assert student.predict([[50, step] for step in range(5)]).tolist() == [0, 0, 1, 1, 1]


@pytest.mark.verify
def test_a_recurrent_student_learns_from_a_controller_that_reads_the_simulator():
    env = Cue(3)
    student = small("bc", env, memory=keras.layers.GRUCell(8), rollout_steps=256)
    student.fit(env=env, steps=2048, teacher=Rule(lambda _: env.cue), verbose=0)
    assert student.evaluate(Cue(3), 50, seed=0)["episode_return"] == 1


def test_a_student_gets_the_mean_of_what_a_privileged_teacher_does():
    student = small("bc", Tip, privileged=["a_tip"], learning_rate=3e-3)
    student.fit(Tip, 4096, teacher=Rule(lambda each: each["seen"] + (each["a_tip"] - 1000) / 400), verbose=0)
    assert student.predict({"seen": [[-0.5], [0.5]]})[:, 0] == pytest.approx([-0.5, 0.5], abs=0.07)


@pytest.mark.verify
def test_a_stored_policy_teaches_at_the_command_line(tmp_path, capsys):
    teacher = str(STORED / "cartpole" / "policy.tflite")
    arguments = ["--steps", "8000", "--seed", "0", "--set", "network=8", "--out", str(tmp_path)]
    assert main(["train", "bc", "CartPole-v1", "--teacher", teacher, *arguments]) == 0
    student = tfrl.runtime.load(tmp_path / "policy.tflite")
    assert tfrl.evaluate(student, "CartPole-v1", seed=0)["episode_return"] >= 475
    assert main(["train", "ppo", "CartPole-v1", "--teacher", teacher]) == 2
    assert "--teacher is for bc" in capsys.readouterr().err


def test_a_squashed_student_is_as_exact_at_the_bounds_as_between_them():
    observations = np.random.default_rng(0).uniform(-1, 1, (2000, 1))
    actions = np.clip(3 * observations, -1, 1)
    spaces = tfrl.Spaces(gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-1, 1, (1,)))
    student = tfrl.BC(spaces, seed=0, gaussian=tfrl.Gaussian(contextual="diagonal", squash=True))
    student.fit(tfrl.Episodes(observations, actions), 60, verbose=0)
    errors, at_bound = abs(student.predict(observations) - actions), abs(actions) == 1
    assert errors[at_bound].mean() < 0.01
    assert errors[~at_bound].mean() < 0.04


def test_a_teacher_that_cannot_teach_is_named():
    student = small("bc", Counter())
    for teacher, options, message in [
        ("teacher.keras", {}, "teacher is 'teacher.keras', but must have `act` and `reset`"),
        (small("ppo", Aim()), {}, "The teacher cannot act in this env"),
        (Rule(lambda _: 7), {}, "The teacher gave no action that the env takes"),
        (Rule(lambda _: 0), {"num_envs": 2}, "A controller plays one episode at a time"),
        (None, {}, "To learn in an env, give teacher= too"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            student.fit(Counter, steps=64, teacher=teacher, verbose=0, **options)
    illegal = Rule(lambda observation: 10 + np.argmin(observation["action_mask"]))
    with pytest.raises(tfrl.InputError, match="The teacher gave no action that the env takes"):
        small("bc", Menu()).fit(Menu, 64, teacher=illegal, verbose=0)
