"""A device's program, which acts, logs and learns with the runtime alone, and the check of what it leaves behind.

Another Python runs this file as a script, in the folder that it writes to.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import tfrl
from tfrl.cli import main

ROOT = Path(__file__).parents[2]
LEARNERS = ROOT / "tests" / "stored" / "4" / "learners"
POLICIES = "cartpole/policy.tflite", "cartpole/policy_int8.tflite", "recurrent/policy.tflite", "reacher/policy.tflite"
STEPS = 20


def play(actor):
    """Returns the sampled actions of one logged episode, whose rewards count its steps."""
    actions = []
    shape = STEPS, *actor.spaces.observation.leaves[0].shape
    for step, row in enumerate(np.random.default_rng(0).normal(0, 0.1, shape)):
        actions.append(np.asarray(actor.act(row, deterministic=False)).tolist())
        actor.reward(step, terminated=step == STEPS - 1)
    return actions


def work(folder):
    """Returns what each policy did, and what each learner does before and after an update."""
    found = {}
    for index, name in enumerate(POLICIES):
        log = folder / f"log {index} é"
        found[name] = play(actor := tfrl.runtime.load(ROOT / "saved_models" / name, seed=0, log=log))
        tfrl.Episodes.load(log).save(folder / f"{index}.npz")  # The actor still has its file open.
        del actor
    actor = tfrl.runtime.load(ROOT / "saved_models" / POLICIES[0], seed=0, log=folder / "decisions")
    for reward, decision in enumerate([actor.decide([0, 0, 0, 0]) for _ in range(3)]):
        actor.reward(reward, id=decision.id)
    for name in "ppo", "dqn", "bc":
        path, episodes = shutil.copy(LEARNERS / f"{name}.tflite", folder), tfrl.Episodes.load(LEARNERS / f"{name}.npz")
        learner = tfrl.runtime.load(path, seed=0)
        found[f"{name} loss"] = [learner.update(episodes)["loss"] for _ in range(2)]
        learner.save(path)
        found[f"{name} loss after saving"] = tfrl.runtime.load(path, seed=0).update(episodes)["loss"]
    return found


def check(folder, own_folder):
    """Holds what another system has written against the same work done here."""
    own_folder.mkdir()
    found, wanted = json.loads((folder / "found.json").read_text()), work(own_folder)
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-4, err_msg=name)
    for index, name in enumerate(POLICIES):
        log = folder / f"log {index} é"
        assert [path.suffix for path in log.iterdir()] == [".steps"]
        for episodes in map(tfrl.Episodes.load, [log, folder / f"{index}.npz"]):
            np.testing.assert_allclose(episodes.actions, found[name], atol=1e-6)
            assert episodes.rewards.tolist() == list(range(STEPS))
    assert tfrl.Episodes.load(folder / "decisions").rewards.tolist() == [0, 1, 2]
    for name in "ppo", "dqn", "bc":
        assert (folder / f"{name}.tflite").read_bytes() != (LEARNERS / f"{name}.tflite").read_bytes()
        assert len({*found[f"{name} loss"], found[f"{name} loss after saving"]}) == 3
    assert not list(folder.glob(".tfrl-*"))


if __name__ == "__main__":
    Path("found.json").write_text(json.dumps(work(Path())))
    assert main(["inspect", "ppo.tflite"]) == main(["inspect", "0.npz"]) == 0
    assert not {"gymnasium", "keras", "pandas", "tensorflow"} & sys.modules.keys()
