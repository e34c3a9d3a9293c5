"""The examples reach what they claim, as they stand. Those that take seeds are checked beside their features.

The two Atari examples take too long, so `make test` only shows that they run.
"""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tfrl
from examples import self_play, servo
from tests.roster import under_scores

pytestmark = pytest.mark.verify
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(name, pattern, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    line = capsys.readouterr().out.splitlines()[-1]
    print(line)
    return [float(each) for each in re.search(pattern.replace("N", r"(-?[\d.]+)") + "$", line).groups()]


@pytest.mark.parametrize("name", ["quickstart", *under_scores("qr_dqn", "imitate_a_log")])
def test_the_exported_policy_scores(name, capsys):
    assert printed(name, " N", capsys)[0] >= {"quickstart": 475, "qr_dqn": 475, "imitate_a_log": 22}[name]


def test_the_robot_has_learned_after_two_days(capsys):
    printed("robot", " N", capsys)
    assert printed("robot", "8,000 steps in all, the mean return is N", capsys)[0] > -400


def test_the_device_adapts(capsys):
    shipped, adapted = printed("adapt_on_device", "N as shipped, and N after .*", capsys)
    assert shipped < -100 < adapted


@pytest.mark.scores
def test_self_play_beats_its_frozen_export():
    before, after = np.transpose([self_play.main(seed) for seed in (1, 2, 3)])
    assert after.min() > 0
    assert np.median(after - before) > 0.2


def test_the_tutorials_cart_reaches_the_return_that_it_names():
    page, names = (ROOT / "docs" / "tutorial.md").read_text("utf-8"), {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    claimed = -float(re.search(r"should rise to about −(\d+)", page)[1])
    assert names["history"].history["val_episode_return"][-1] == pytest.approx(claimed, abs=1.5)


def test_the_servo_in_8_bits_beats_its_pid_within_the_limit(capsys):
    score, cost = printed("servo", "8 bits: return N, N steps over 6 A", capsys)
    assert score > 0.9 * tfrl.evaluate(servo.PID(), servo.Servo, 50, seed=0)["episode_return"] and cost <= 1
