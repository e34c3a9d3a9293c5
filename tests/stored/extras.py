"""The kinds of file that the last release of format version 2 wrote, and that the folder `2/` lacks.

That release wrote them into `2c/`, by running this file as a script.
"""

import contextlib
import shutil
from pathlib import Path

import keras
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tests.probes import Sampled
from tfrl.cli import main

FOLDER = Path(__file__).parent / "2c"
QUICK = {"seed": 0, "network": 4, "learning_rate": 1e-2}
REPLAYING = QUICK | {"warmup_steps": 64, "update_every": 64, "batch_size": 16, "replay_size": 1000}
STUDY = ["train", "dqn", "CartPole-v1", "--seeds", "2", "--steps", "512", "--epochs", "2", "--out", "study"]
STUDY += ["--wrapper", "ClipReward(0, 0.5)", "--max-episode-steps", "5", "--validation-episodes", "1"]
STUDY += [f"--set={each}" for each in ("prioritized=true", "network=4", "warmup_steps=64", "update_every=64")]
STUDY += ["--set=replay_size=1000", "--test-episodes", "2"]
TABLE = "episode,obs_level,obs_sky,action,reward\n0,0.5,sun,heat,1\n0,0.25,rain,off,2\n1,0.75,sun,cool,3\n"


def far():
    """Its observations lie beyond the ten deviations at which a normaliser clips."""
    return Sampled(Box(20, 40, (2,)), Discrete(2))


def hidden():
    return Sampled(Dict(seen=Box(-1, 1, (2,)), secret=Box(-1, 1, (1,))), Box(0, 5, (1,)))


AGENTS = {
    "unnormalized": (far, lambda env: tfrl.DQN(env, **REPLAYING)),
    "privileged": (hidden, lambda env: tfrl.PPO(env, **QUICK, privileged=["secret"], rollout_steps=32, passes=1)),
    "recurrent": ("CartPole-v1", lambda env: tfrl.DQN(env, **REPLAYING, memory=keras.layers.GRUCell(2))),
}


def values(agent, name):
    return agent.value(tfrl.Episodes.load(FOLDER / f"{name}.npz").observations)


def learned(agent, name):
    """Returns an agent's values before and after it has learned from the steps that are stored beside it."""
    before = values(agent, name)
    agent.update(tfrl.Episodes.load(FOLDER / f"{name}.npz"))
    return np.array([before, values(agent, name)])


def write_agents():
    for name, (env, make) in AGENTS.items():
        agent = make(env)
        if name == "unnormalized":  # That release turned the normaliser off if its three arrays were left out.
            agent.policy.set_weights(agent.policy.get_weights()[3:])
        agent.fit(env, 256, epochs=1, verbose=0)
        agent.save(f"{name}.keras")
        agent.save_weights(f"{name}.weights.h5")
        tfrl.record(agent, env, steps=192, seed=0, deterministic=False).save(f"{name}.npz")
        np.save(f"{name}.npy", learned(tfrl.load(f"{name}.keras"), name))


def write_exports():
    """Writes a policy by itself and in 8 bits, each with a recording of its own play."""
    agent = tfrl.PPO("Pendulum-v1", **QUICK, rollout_steps=32, passes=1)
    agent.fit("Pendulum-v1", 256, epochs=1, verbose=0)
    agent.policy.save("policy.keras")
    tfrl.record(agent, "Pendulum-v1", steps=12, seed=0).save("policy.npz")
    calibration = tfrl.record(agent, "Pendulum-v1", steps=1000, seed=0)
    for name in "full_int8.tflite", "int8.c":
        path = agent.export(name, quantize=Path(name).stem, calibration=calibration, min_agreement=0.1)
        tfrl.record(tfrl.runtime.load(path), "Pendulum-v1", steps=12, seed=0).save(path.with_suffix(".npz"))


def write_words():
    Path("words.csv").write_text(TABLE)
    tfrl.Episodes.load("words.csv", action_words=["heat", "off", "cool"]).save("words.npz")
    Path("words.csv").unlink()


def write_study():
    """Writes a study whose first seed has finished, and whose second was interrupted after one epoch."""
    save = tfrl.callbacks.Backup.on_epoch_end

    def save_and_stop(backup, epoch, logs):
        save(backup, epoch, logs)
        if backup.model.seed == 1:
            raise KeyboardInterrupt

    tfrl.callbacks.Backup.on_epoch_end = save_and_stop
    assert main(STUDY) == 130
    shutil.rmtree("study/seed-0/saved_model")
    for path in *Path("study").rglob("*.lock"), *Path("study").rglob("*.png"):
        path.unlink()


if __name__ == "__main__":
    FOLDER.mkdir()
    with contextlib.chdir(FOLDER):
        write_words()
        write_agents()
        write_exports()
        write_study()
