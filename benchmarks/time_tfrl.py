"""One timed run of tfrl's public `fit`: `python time_tfrl.py WORKLOAD [overlap]`."""

import sys

import keras
from workloads import WORKLOADS, Clock

from tfrl import agents, envs, networks

workload = WORKLOADS[sys.argv[1]]
clock = Clock(workload)
settings = {name: keras.layers.LSTMCell(value) if name == "memory" else value for name, value in workload.ours.items()}
settings |= dict.fromkeys(sys.argv[2:], True)
env = source = f"gymnax:{workload.env}" if workload.is_compiled else workload.env
if workload.is_small:
    env, settings["network"] = envs.make(env, screen_size=42), networks.TinyCNN()
agent = getattr(agents, workload.algorithm)(env, seed=0, **settings)
watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: clock.mark(agent.env_steps))
steps = workload.warm_steps + workload.timed_steps
ahead = workload.ours.get("rollout_steps", 0) * workload.num_envs * agent.overlap
agent.fit(source, steps + ahead, num_envs=workload.num_envs, callbacks=[watch], verbose=0)
if ahead:  # The last update collects nothing, which would flatter the figure.
    clock.marks.pop()
clock.report()
