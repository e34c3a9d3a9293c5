"""d3rlpy's side of offline.py, with the same widths, minibatches, rate, target rate and number of gradient steps.

It has no IQL for choices, so there it runs its discrete CQL. Rewards are scaled as in the IQL paper.
"""

import json
import sys
import time

import d3rlpy
import gymnasium as gym
import numpy as np
from d3rlpy import algos, preprocessing

path, name, (seed, width, steps, episodes) = sys.argv[1], sys.argv[2], map(int, sys.argv[3:])
log, env = np.load(path), gym.make(name)
d3rlpy.seed(seed)
arrays = (log[field] for field in ("observations", "actions", "rewards", "terminations", "truncations"))
dataset, network = d3rlpy.dataset.MDPDataset(*arrays), d3rlpy.models.VectorEncoderFactory([width] * 2)
shared = {"batch_size": 256, "observation_scaler": preprocessing.StandardObservationScaler()}
if isinstance(env.action_space, gym.spaces.Discrete):
    config = algos.DiscreteCQLConfig(encoder_factory=network, learning_rate=1e-3, target_update_interval=100, **shared)
else:
    config = algos.IQLConfig(
        **{f"{part}_encoder_factory": network for part in ("actor", "critic", "value")},
        actor_learning_rate=1e-3,
        critic_learning_rate=1e-3,
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(
            lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(steps)
        ),
        tau=0.02,
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        **shared,
    )
agent, started = config.create(), time.process_time()
agent.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
seconds, total = time.process_time() - started, 0.0
for number in range(episodes):
    observation, ended = env.reset(seed=number)[0], False
    while not ended:
        observation, reward, *flags, _ = env.step(agent.predict(observation[None])[0])
        total, ended = total + float(reward), any(flags)
print(json.dumps({"d3rlpy": total / episodes, "its seconds": seconds}))
