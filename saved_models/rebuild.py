"""Trains the policies in this folder again, and prints their scores."""

import shutil
import tempfile
from pathlib import Path

import tfrl

RECIPES = {"cartpole": ("CartPole-v1", 100_000)}

for name, (env, steps) in RECIPES.items():
    agent = tfrl.PPO(env, seed=0)
    agent.fit(env, steps)
    folder = Path(__file__).parent / name
    with tempfile.TemporaryDirectory() as draft:
        agent.save(Path(draft, "agent.keras"))
        agent.export(Path(draft, "policy.tflite"))
        agent.export(draft)
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    folder.chmod(0o755)
    for actor in tfrl.load(folder / "agent.keras"), *map(tfrl.runtime.load, [folder, folder / "policy.tflite"]):
        print(name, tfrl.evaluate(actor, env, 100, seed=0)["episode_return"])
