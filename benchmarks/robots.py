"""The robot tasks that take minutes a seed: `python benchmarks/robots.py td7|parking SEED...`.

`td7` trains on HalfCheetah-v5. `parking` needs highway-env. Its episodes
are cut at 100 steps in training, so that it sees more goals, and scored at their full length.
"""

import sys
import time

import tfrl

CHEETAH = {
    "network": (128, 128),
    "warmup_steps": 10_000,
    "update_every": 50,
    "learning_rate": 7e-4,
}
PARKING = {"network": (128, 128, 128), "key_torsos": False, "normalize_observations": False, "batch_size": 128}
PARKING |= {"hindsight": True, "gamma": 0.95, "n_step": 3, "update_every": 32, "normalized_critic": False}
RUNS = {
    "td7": (tfrl.TD7, "HalfCheetah-v5", 100_000, 10, CHEETAH | {"target_update_every": 125}),
    "parking": (tfrl.SAC, "highway_env:parking-v0", 30_000, 100, PARKING),
}

if __name__ == "__main__":
    algorithm, env, steps, episodes, settings = RUNS[sys.argv[1]]
    for seed in map(int, sys.argv[2:]):
        agent, started = algorithm(env, seed=seed, **settings), time.process_time()
        agent.fit(env, steps, num_envs=1, max_episode_steps=100 if agent.hindsight else None, verbose=0)
        cost = (time.process_time() - started) / steps
        scores = agent.evaluate(env, episodes, seed=0, info_keys=["is_success"] * agent.hindsight)
        success = f", {scores['is_success']:.0%} success" if agent.hindsight else ""
        print(f"{sys.argv[1]}, seed {seed}: {scores['episode_return']:.0f}{success}, {1e3 * cost:.1f} ms of CPU a step")
