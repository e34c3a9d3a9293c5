"""FlowBC on people's demonstrations of PushT: `python -m benchmarks.pusht DEMONSTRATIONS`.

They are a LeRobot dataset with keypoints, or an `.npz` file with the arrays `agent_pos`, `environment_state`, `action`
and `episode`. The env needs `pip install gym-pusht 'pymunk<7'`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import tfrl
from saved_models.rebuild import save_small

ENV, STARTS, FIRST_START = "saved_models.tasks:PushT-v0", 200, 100_000


def score(name, actor, seed, **options):
    found = tfrl.evaluate(actor, ENV, STARTS, seed=FIRST_START + seed * STARTS, info_keys=["is_success"], **options)
    print(
        f"Seed {seed}, {name}: a score of {found['episode_return']:.3f}, {found['is_success']:.1%} solved", flush=True
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("demonstrations", type=Path)
parser.add_argument("--seeds", type=int, nargs="+", default=[111, 112, 113])
parser.add_argument("--count", type=int, help="learn from so many demonstrations, drawn at random, and export nothing")
parser.add_argument("--save", type=Path, help="a folder for the first seed's agent, C and recording")
options = parser.parse_args()
columns = {"observation_columns": {key: key for key in ("agent_pos", "environment_state")}}
shown = tfrl.Episodes.load(options.demonstrations, spaces=ENV, **columns if options.demonstrations.is_file() else {})
for seed in options.seeds:
    chosen = np.sort(np.random.default_rng(seed).permutation(len(shown.lengths))[: options.count])
    agent, started = tfrl.FlowBC(ENV, relative_to="agent_pos", seed=seed), time.process_time()
    agent.fit(shown[chosen], verbose=0)
    print(f"Seed {seed}: {len(chosen)} demonstrations, {time.process_time() - started:.0f} s of processor time")
    score("the agent", agent, seed)
    if options.count:
        continue
    score("sampled", agent, seed, deterministic=False)
    with tempfile.TemporaryDirectory() as name:
        folder = options.save if options.save and seed == options.seeds[0] else Path(name)
        folder.mkdir(exist_ok=True)
        save_small(agent, folder / "agent.keras")
        actor = tfrl.runtime.load(agent.export(folder / "policy.c", quantize="int8", calibration=shown))
        score("int8 C", actor, seed)
        tfrl.record(actor, ENV, 2, seed=0).save(folder / "recording.npz")
