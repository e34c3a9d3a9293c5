import collections
import gc

import pytest
from hypothesis import HealthCheck, settings

import tfrl
from tests.roster import STORED, small
from tests.tuning.simulation import Workers
from tfrl.runtime.learning.actor import TrainableActor

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
gc.set_threshold(50_000)  # Tracing makes objects by the million.


def pytest_terminal_summary(terminalreporter, config):
    """With `--durations`, lists the slowest files too, since the cost of a grid is spread over many quick tests."""
    if count := config.getoption("durations"):
        seconds = collections.Counter()
        for reports in terminalreporter.stats.values():
            for report in (each for each in reports if isinstance(each, pytest.TestReport)):
                seconds[report.fspath] += report.duration
        terminalreporter.section(f"slowest {count} files")
        for path, total in seconds.most_common(count):
            terminalreporter.line(f"{total:.0f}s {path}")


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Keeps the garbage collector from walking again and again through the graphs that earlier modules left alive."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def cartpole_agent():
    """A briefly trained agent. Tests must not change it."""
    agent = small("ppo", "CartPole-v1")
    agent.fit("CartPole-v1", 2048, verbose=0)
    return agent


@pytest.fixture
def short_training(monkeypatch, tmp_path):
    """Runs examples and docs in an empty folder, with each `fit` cut short, and the trials of `tune` simulated."""
    fit, offline_fit, device_fit = tfrl.Agent.fit, tfrl.IQL.fit, TrainableActor.fit

    def shortened(self, env, steps=None, **options):
        options |= {"validation_episodes": 1, "workers": min(options.get("workers", 0), 1)}
        self.jit_compile = False  # XLA would take longer over so few steps than it saves.
        most = 1024  # Just past the warm-up of a replay buffer.
        if isinstance(self, tfrl.OnPolicyAgent | tfrl.PQN):
            self.change_settings({"passes": 1, "rollout_steps": min(self.rollout_steps or 32, 32)})
            most = 256
        if isinstance(self, tfrl.BC):
            self.setting_values.update({"passes": 1, "rollout_steps": 32})
            most = 256
        if self.spaces.preprocessing:  # A game takes a second to load, and minutes to play out.
            options |= {"num_envs": 1, "max_episode_steps": 20}
            most = 20
        return fit(self, env, min(steps, most), **options)

    def one_epoch(self, episodes, epochs=None, **options):
        self.setting_values.update({"min_minibatches": 10})
        return offline_fit(self, episodes, 1, **options | {"validation_freq": 1})

    def on_device(self, env, steps, **options):
        return device_fit(self, env, min(steps, 1024), **options)

    monkeypatch.setattr(tfrl.Agent, "fit", shortened)
    monkeypatch.setattr(tfrl.IQL, "fit", one_epoch)
    monkeypatch.setattr(tfrl.FlowBC, "fit", lambda self, episodes, **options: offline_fit(self, episodes, 1, **options))
    monkeypatch.setattr(TrainableActor, "fit", on_device)
    monkeypatch.setattr("tfrl.cli.jobs.count", lambda _: 1)  # Other processes would not be cut short.
    Workers(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved_models").symlink_to(STORED)
