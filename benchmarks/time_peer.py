"""One timed run of a peer, in the peers' virtualenv: `python time_peer.py WORKLOAD MODULE`."""

import importlib
import sys

import ale_py  # noqa: F401 (registers the games)
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from workloads import WORKLOADS, Clock


class Watch(BaseCallback):
    """An update ends where the next rollout, or the end of training, begins."""

    def _on_rollout_start(self):
        clock.mark(self.model.num_timesteps)

    _on_training_end = _on_rollout_start

    def _on_step(self):
        return True


workload, library = WORKLOADS[sys.argv[1]], importlib.import_module(sys.argv[2])
clock = Clock(workload)
if "NoFrameskip" in workload.env:
    policy, env = "CnnPolicy", VecFrameStack(make_atari_env(workload.env, workload.num_envs), 4)
else:
    policy, env = "MlpPolicy", make_vec_env(workload.env, workload.num_envs)
if "memory" in workload.ours:
    agent = library.RecurrentPPO("MlpLstmPolicy", env, seed=0, **workload.theirs)
else:
    agent = getattr(library, workload.algorithm)(policy, env, seed=0, **workload.theirs)
agent.learn(workload.warm_steps + workload.timed_steps, callback=Watch())
clock.report()
