"""Too many envs or processes are refused before any time is spent on them."""

import pytest

import tfrl
from tests.probes import Counter
from tests.roster import small
from tfrl.cli import main


@pytest.fixture(scope="module")
def agent():
    return small("ppo", Counter)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_envs": 10**7}, "num_envs is 10,000,000, but tfrl runs at most 262,144 envs"),
        ({"num_envs": 10**5}, "at most 16,384 envs that are not compiled"),
        ({"num_envs": 10**7, "workers": 2}, "at most 262,144 envs"),
        ({"num_envs": 10**5, "workers": 2}, "for each worker is 50,000"),
        ({"workers": 10**7}, "at most 4,096 workers"),
    ],
)
def test_fit_states_the_limit(agent, options, message):
    made = []
    with pytest.raises(tfrl.InputError, match=message):
        agent.fit(lambda: made.append(1) or Counter(), 100, **options)
    assert len(made) <= 1


def test_a_machine_starts_only_so_many_processes(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    assert main(["train", "ppo", "CartPole-v1", "--async", "--envs", "65", "--out", str(tmp_path)]) == 2
    assert "--envs is 65, but tfrl runs at most 64 processes on this machine" in capsys.readouterr().err


def test_more_epochs_than_can_be_planned_are_refused(agent):
    with pytest.raises(tfrl.InputError, match="at most 10,000,000 are allowed"):
        agent.fit(Counter, epochs=10**9, steps_per_epoch=100)
