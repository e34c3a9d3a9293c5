"""One timed run of a peer, in the peers' virtualenv: `python time_peer.py WORKLOAD UPDATES stable_baselines3|sbx`."""

import importlib
import sys
import time

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from workloads import BATCH, PASSES, ROLLOUT, WARM_UPDATES, WIDTHS, WORKLOADS, report


class Clock(BaseCallback):
    """An update ends where the next rollout, or the end of training, begins."""

    def _on_rollout_start(self):
        if self.model.num_timesteps:
            marks.append(time.perf_counter())

    def _on_training_end(self):
        marks.append(time.perf_counter())

    def _on_step(self):
        return True


workload, updates, library = WORKLOADS[sys.argv[1]], int(sys.argv[2]), importlib.import_module(sys.argv[3])
started, marks = time.perf_counter(), []
agent = library.PPO(
    "MlpPolicy",
    make_vec_env(workload.env, workload.num_envs),
    seed=0,
    policy_kwargs={"net_arch": list(WIDTHS)},
    n_steps=ROLLOUT // workload.num_envs,
    n_epochs=PASSES,
    batch_size=BATCH,
)
agent.learn(ROLLOUT * (WARM_UPDATES + updates), callback=Clock())
report(started, marks)
