"""SAC on HalfCheetah-v5 for 100,000 steps: `python benchmarks/cheetah.py diagonal|full|sbx`.

All three have one env, 128×128 networks, batches of 256, a rate of 3e-4, 1,000 warm-up steps and no normalisation.
`sbx` runs in the peers' virtualenv.
"""

import statistics
import sys
import time

import gymnasium as gym

ENV, STEPS, SEED, WIDTHS = "HalfCheetah-v5", 100_000, 1, [128, 128]
kind, started = sys.argv[1], time.perf_counter()
if kind == "sbx":
    import sbx

    options = {"learning_rate": 3e-4, "learning_starts": 1000, "policy_kwargs": {"net_arch": WIDTHS}}
    model = sbx.SAC("MlpPolicy", ENV, seed=SEED, **options).learn(STEPS)

    def act(observation):
        return model.predict(observation, deterministic=True)[0]
else:
    import tfrl

    options = {"network": WIDTHS, "learning_rate": 3e-4, "normalize_observations": False, "normalized_critic": False}
    agent = tfrl.SAC(ENV, seed=SEED, gaussian=tfrl.Gaussian(kind, kind), **options)
    agent.fit(ENV, STEPS, num_envs=1, verbose=0)
    act = agent.act
seconds, env, returns = time.perf_counter() - started, gym.make(ENV), []
for seed in range(10):
    observation, total, truncated = env.reset(seed=seed)[0], 0.0, False
    while not truncated:
        observation, reward, _, truncated, _ = env.step(act(observation))
        total += float(reward)
    returns.append(total)
print(f"{kind}: {statistics.mean(returns):.0f} ± {statistics.pstdev(returns):.0f}, trained in {seconds:.0f} s")
