"""One timed run of a peer, in the peers' virtualenv: `python time_peer.py WORKLOAD MODULE`."""

import importlib
import sys

import ale_py  # noqa: F401 (registers the games)
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn
from workloads import WORKLOADS, Clock


class Watch(BaseCallback):
    """An update ends where the next rollout, or the end of training, begins."""

    def _on_rollout_start(self):
        clock.mark(self.model.num_timesteps)

    _on_training_end = _on_rollout_start

    def _on_step(self):
        return True


class TinyCNN(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 128)
        convolutions = nn.Conv2d(4, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()
        self.stages = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 11 * 11, 128), nn.ReLU())

    def forward(self, frames):
        return self.stages(frames)


workload, library = WORKLOADS[sys.argv[1]], importlib.import_module(sys.argv[2])
clock = Clock(workload)
if "NoFrameskip" in workload.env:
    games = make_atari_env(
        workload.env, workload.num_envs, wrapper_kwargs={"screen_size": 42 if workload.is_small else 84}
    )
    policy, env = "CnnPolicy", VecFrameStack(games, 4)
    if workload.is_small:
        workload.theirs["policy_kwargs"] = {"features_extractor_class": TinyCNN, "net_arch": []}
else:
    policy, env = "MlpPolicy", make_vec_env(workload.env, workload.num_envs)
if "memory" in workload.ours:
    agent = library.RecurrentPPO("MlpLstmPolicy", env, seed=0, **workload.theirs)
else:
    agent = getattr(library, workload.algorithm)(policy, env, seed=0, **workload.theirs)
agent.learn(workload.warm_steps + workload.timed_steps, callback=Watch())
clock.report()
