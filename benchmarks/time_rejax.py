"""One timed run of rejax's PPO, in the peers' virtualenv: `python time_rejax.py WORKLOAD`."""

import sys

import jax
import rejax
from workloads import WORKLOADS, Clock

workload = WORKLOADS[sys.argv[1]]
clock, settings = Clock(workload), workload.ours
agent = rejax.PPO.create(
    env=workload.env,
    agent_kwargs={"hidden_layer_sizes": settings["network"], "activation": "tanh"},
    num_envs=workload.num_envs,
    num_steps=settings["rollout_steps"],
    num_epochs=settings["passes"],
    num_minibatches=workload.num_envs * settings["rollout_steps"] // settings["batch_size"],
    max_grad_norm=0.5,
    total_timesteps=workload.timed_steps,
    eval_freq=workload.timed_steps,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())
# The whole of its training is one call, so the clock starts once that has been compiled and run.
train = jax.jit(agent.train)
for run in range(2):
    jax.block_until_ready(train(jax.random.PRNGKey(run)))
    clock.mark((run + 1) * workload.timed_steps)
clock.report()
