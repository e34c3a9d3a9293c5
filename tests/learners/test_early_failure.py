"""`fit` warns when the return rises only because episodes fail sooner, and not where short episodes are the goal."""

import warnings

import pytest

from tests.probes import Counter
from tests.roster import small
from tfrl.envs.scores import Episode
from tfrl.learners.early_failure import EarlyFailureWatch


def warned(*phases):
    """Returns the warnings for fifty episodes of each length, reward of a step, and reward of the termination."""
    watch = EarlyFailureWatch()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length, pay, final in phases:
            for _ in range(50):
                watch.add([Episode(0, (length - 1) * pay + (pay if final is None else final), length, {}, final)])
    return [str(each.message) for each in caught]


def test_it_warns_once_and_compares_with_the_longest_episodes():
    (message,) = warned((81, -0.25, -10), (201, -0.25, -10), (81, -0.2, -10), (11, -0.2, -10))
    assert message.startswith("The return rose from -60 to -26 because episodes fail sooner: after 81 steps, down from")


@pytest.mark.parametrize(
    "phases",
    [
        pytest.param([(200, -1, None), (90, -1, -1)], id="MountainCar"),
        pytest.param([(500, -1, None), (80, -1, 0)], id="Acrobot"),
        pytest.param([(200, -4, None), (13, -1, 20)], id="Taxi"),
        pytest.param([(5000, -10, -1), (13, -1, -1)], id="CliffWalking"),
        pytest.param([(300, -0.1, -0.1), (7, -0.1, -0.1)], id="a maze"),
        pytest.param([(90, 0.1, -100), (600, -0.2, -100), (200, -0.2, -100)], id="steps can pay, as in LunarLander"),
        pytest.param([(200, -1, -10), (100, -0.1, -10)], id="steps have become cheap"),
        pytest.param([(200, -0.25, -10), (150, -0.25, -10)], id="a little shorter"),
        pytest.param([(200, -0.25, None), (20, -0.25, -100)], id="the return falls"),
    ],
)
def test_it_is_silent(phases):
    assert warned(*phases) == []


class Tripping(Counter):
    """Each step costs 1 and the last 10. Episodes are far shorter from the eleventh on."""

    def step(self, action):
        self.length = 20 if self.episode < 10 else 4
        observation, _, terminated, truncated, info = super().step(action)
        return observation, -10.0 if terminated else -1.0, terminated, truncated, info


def test_fit_warns():
    agent = small("ppo", Tripping)
    agent.compile(jit_compile=False)
    with pytest.warns(UserWarning, match="from -29 to .* fail sooner.* A step pays -1 and failing -10") as caught:
        agent.fit(Tripping, 3000, verbose=0)
    assert sum("fail sooner" in str(each.message) for each in caught) == 1
