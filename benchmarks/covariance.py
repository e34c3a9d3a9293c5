"""Times each parameterisation of a full covariance against the diagonal one, on ppo-cheetah-8.

The agents take turns in one process, one update each, so that the machine's drift touches all alike.
"""

import statistics

from workloads import WORKLOADS

import tfrl

TURNS, ROLLOUT = 15, 2048

workload = WORKLOADS["ppo-cheetah-8"]
setups = {"diagonal": tfrl.Gaussian()}
setups |= {name: tfrl.Gaussian("full", parameterization=name) for name in ("cholesky", "spherical", "givens")}
setups |= {"contextual cholesky": tfrl.Gaussian("full", "full")}
agents = {name: tfrl.PPO(workload.env, seed=0, gaussian=setup) for name, setup in setups.items()}
speeds = {name: [] for name in agents}
for _ in range(1 + TURNS):
    for name, agent in agents.items():
        history = agent.fit(workload.env, ROLLOUT, num_envs=workload.num_envs, verbose=0).history
        speeds[name].append(history["steps_per_second"][0])
for name, own in speeds.items():
    costs = [diagonal / speed for diagonal, speed in zip(speeds["diagonal"][1:], own[1:], strict=True)]
    print(f"{name}: {statistics.median(costs):.2f} times the diagonal's time")
