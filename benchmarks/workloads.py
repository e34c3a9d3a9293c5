"""The timed workloads. Every library gets the same envs, networks, batch and number of updates."""

import json
import resource
import sys
import time
from typing import Any, NamedTuple

WIDTHS = 64, 64


class Workload(NamedTuple):
    algorithm: str
    env: str
    num_envs: int
    ours: dict[str, Any]
    """The settings in tfrl's words."""
    theirs: dict[str, Any]
    """The same in the peers' words."""
    warm_steps: int
    """Env steps before the clock starts. They hold the compilation."""
    timed_steps: int
    peers: tuple[str, ...] = "stable_baselines3", "sbx"
    is_small: bool = False
    """Whether a game has 42×42 frames and `TinyCNN`, in place of 84×84 and the Nature CNN."""
    is_compiled: bool = False
    """Whether tfrl, on JAX alone, and rejax take gymnax's version of the env."""


def ppo(env, num_envs):
    steps = 2048 // num_envs
    raw = {"normalize_observations": False, "normalize_rewards": False}
    ours = {"network": WIDTHS, "rollout_steps": steps, "passes": 10, "batch_size": 64, **raw}
    ours |= {"learning_rate": 3e-4, "gae_lambda": 0.95}
    theirs = {"policy_kwargs": {"net_arch": list(WIDTHS)}, "n_steps": steps, "n_epochs": 10, "batch_size": 64}
    return Workload("PPO", env, num_envs, ours, theirs, 2 * 2048, 6 * 2048)


def compiled_ppo(env, num_envs):
    return ppo(env, num_envs)._replace(timed_steps=24 * 2048, peers=("stable_baselines3", "rejax"), is_compiled=True)


def ppo_on_frames(env, num_envs, steps, passes, *, is_small):
    """One CNN under both heads."""
    raw = {"normalize_observations": False, "normalize_rewards": False}
    ours = {"share_network": True, "rollout_steps": steps, "passes": passes, "batch_size": 256, **raw}
    theirs = {"n_steps": steps, "n_epochs": passes, "batch_size": 256}
    rollout = num_envs * steps
    return Workload("PPO", env, num_envs, ours, theirs, rollout, 4 * rollout, ("stable_baselines3",), is_small)


def a2c(env, steps):
    raw = {"normalize_observations": False, "normalize_rewards": False}
    both = {"learning_rate": 7e-4, "gae_lambda": 0.95}
    ours = {"network": WIDTHS, "rollout_steps": steps, "entropy_weight": 0.01, **both, **raw}
    theirs = {
        "policy_kwargs": {"net_arch": list(WIDTHS)},
        "n_steps": steps,
        "ent_coef": 0.01,
        "use_rms_prop": False,
        **both,
    }
    return Workload("A2C", env, 8, ours, theirs, 2000, 16_000, ("stable_baselines3",))


def recurrent_ppo(env):
    """One LSTM of 64 on the observation, under both heads: the network that the two libraries have in common."""
    plain = ppo(env, 8)
    ours = plain.ours | {"network": (), "memory": 64, "share_network": True, "batch_size": 256, "sequence_length": 32}
    network = {"net_arch": [], "lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
    theirs = plain.theirs | {"policy_kwargs": network, "batch_size": 256}
    return Workload("PPO", env, 8, ours, theirs, 2048, 2 * 2048, ("sb3_contrib",))


def dqn(env, widths, update_every, train_freq, *timing):
    """One gradient step for every four env steps. The peers have neither double-Q nor another loss than Huber's."""
    both = {"batch_size": 32, "learning_rate": 1e-4}
    ours = {
        **both,
        "network": widths,
        "normalize_observations": False,
        "replay_size": 20_000,
        "warmup_steps": 128,
        "update_every": update_every,
        "updates_per_step": 0.25,
        "target_update_every": 1000,
        "epsilon": 0.05,
        "n_step": 1,
        "double_q": False,
        "huber_delta": 1.0,
    }
    theirs = {
        **both,
        "policy_kwargs": {"net_arch": list(widths or ())},
        "buffer_size": 20_000,
        "learning_starts": 128,
        "train_freq": train_freq,
        "gradient_steps": train_freq // 4,
        "target_update_interval": 1000,
        "exploration_initial_eps": 0.05,
        "exploration_final_eps": 0.05,
    }
    return Workload("DQN", env, 1, ours, theirs, *timing)


def sac(env, width, batch_size, rate, timed_steps, *peers):
    """Two critics, a learned temperature, and one gradient step after each env step."""
    both = {"batch_size": batch_size, "learning_rate": rate, "tau": 0.005}
    ours = {**both, "network": (width, width), "warmup_steps": 100, "update_every": 1, "updates_per_step": 1}
    ours |= {"normalize_observations": False, "normalized_critic": False}
    theirs = {**both, "policy_kwargs": {"net_arch": [width, width]}, "learning_starts": 100}
    return Workload("SAC", env, 1, ours, theirs, 150, timed_steps, ("stable_baselines3", *peers))


WORKLOADS = {
    "ppo-cartpole-8": ppo("CartPole-v1", 8),
    "ppo-cartpole-1": ppo("CartPole-v1", 1),
    "ppo-gymnax-8": compiled_ppo("CartPole-v1", 8),
    "ppo-cheetah-8": ppo("HalfCheetah-v5", 8),
    "ppo-lstm": recurrent_ppo("CartPole-v1"),
    "a2c-cartpole-20": a2c("CartPole-v1", 20),
    "a2c-cartpole-5": a2c("CartPole-v1", 5),
    "dqn-cartpole": dqn("CartPole-v1", WIDTHS, 64, 4, 512, 4096),
    "dqn-cartpole-4": dqn("CartPole-v1", WIDTHS, 4, 4, 512, 4096),
    "dqn-cartpole-64": dqn("CartPole-v1", WIDTHS, 64, 64, 512, 4096),
    "sac-pendulum": sac("Pendulum-v1", 256, 256, 3e-4, 600, "sbx"),
    "sac-pendulum-small": sac("Pendulum-v1", 64, 100, 1e-3, 2000, "rltools"),
    "dqn-breakout": dqn("BreakoutNoFrameskip-v4", None, 4, 4, 192, 512, ("stable_baselines3",)),
    "ppo-pong": ppo_on_frames("PongNoFrameskip-v4", 8, 128, 4, is_small=False),
    "ppo-pong-small": ppo_on_frames("PongNoFrameskip-v4", 16, 64, 3, is_small=True),
}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


class Clock:
    """Runs from when a library begins to build its agent."""

    def __init__(self, workload):
        self.warm_steps, self.started, self.marks = workload.warm_steps, time.perf_counter(), []

    def mark(self, env_steps):
        """Notes the end of an update."""
        if env_steps >= self.warm_steps:
            self.marks.append((env_steps, time.perf_counter()))

    def report(self):
        (first, begun), (last, ended) = self.marks[0], self.marks[-1]
        speed = (last - first) / (ended - begun)
        print(json.dumps({"speed": speed, "setup": begun - self.started - first / speed, "memory": peak_megabytes()}))
