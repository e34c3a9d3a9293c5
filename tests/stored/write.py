"""Adds a folder of files in today's formats, which every later release must open: `python -m tests.stored.write NAME`.

The agents are barely trained, and the recordings are their own play.
"""

import json
import sys
from pathlib import Path

import keras
from gymnasium import spaces

import tfrl
from tests.probes import Sampled
from tests.roster import DISCRETE_ONLY, IMITATORS, SMALL, small, state_of
from tfrl.core import settings_file

NESTED = (
    spaces.Dict(camera=spaces.Box(0, 255, (6, 6), "uint8"), joints=spaces.Box(-9, 9, (2,)), mode=spaces.Discrete(3)),
    spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 5, (2,))]),
)


def figures(agent):
    """Enough to tell whether a number or a setting has been lost."""
    sums = [float(abs(array.astype("float64")).sum()) for array in state_of(agent)]
    return {"env_steps": agent.env_steps, "gamma": agent.gamma, "learning_rate": agent.learning_rate, "sums": sums}


def backed_up(folder, steps):
    """Trains, or goes on training, the agent whose backup is stored."""
    agent = tfrl.DQN("CartPole-v1", seed=0, network=4, replay_size=1000, warmup_steps=64)
    history = agent.fit("CartPole-v1", steps, epochs=2, callbacks=[tfrl.callbacks.Backup(folder, keep=True)], verbose=0)
    return agent, history.history


def write_agent(folder, name):
    env, settings = "CartPole-v1" if name in DISCRETE_ONLY else "Pendulum-v1", {"network": 4}
    if name not in ("bc", "flowbc", "bandit"):
        settings |= {"gamma": 0.9}
    if name == "ppo":
        env = lambda: Sampled(*NESTED)  # noqa: E731
        settings |= {"memory": keras.layers.GRUCell(2), "gaussian": tfrl.Gaussian("full")}
        settings |= {"learning_rate": tfrl.schedules.Linear(1e-2, 0, 1024)}
    elif name == "a2c":
        settings |= {"curiosity": tfrl.ICM(network=4, width=2), "share_network": True}
    elif name == "c51":
        settings |= {"v_min": None, "v_max": None}
    elif name == "gail":
        settings |= {"discriminator_network": 4}
    agent = small(name, env, **settings)
    episodes = tfrl.record(agent, env, steps=256, seed=0)
    if name in ("bc", "flowbc", "iql", "bandit"):
        agent.fit(episodes, 1, verbose=0)
    else:
        agent.fit(env, 256, verbose=0, **({"demonstrations": episodes} if name in IMITATORS else {}))
    agent.save(folder / f"{name}.keras")
    tfrl.record(agent, env, steps=12, seed=0).save(folder / f"{name}.npz")
    if name == "ppo":
        for each in "ppo", "ppo.tflite", "ppo.c", "ppo.onnx", "ppo_model.h":
            agent.export(folder / each)
    return figures(agent)


def write_log(folder, policy):
    """Twelve steps of a stored PPO export's sampled play, as its log and as an `.npz` file."""
    actor, env = tfrl.runtime.load(policy, seed=0, log=folder / "log"), Sampled(*NESTED)
    for seed in range(4):
        observation = env.reset(seed=seed)[0]
        for step in range(3):
            observation, _, *flags, _ = env.step(actor.act(observation, deterministic=False))
            actor.reward(step, *flags)
    del actor  # This finishes its file.
    tfrl.Episodes.load(folder / "log").save(folder / "logged.npz")


def write_learners(folder):
    """An agent of each family that learns on a device, its trainable file, and steps for it to learn from."""
    folder.mkdir()
    for name in "ppo", "dqn", "bc":
        agent = small(name, "CartPole-v1", network=4, **{"rollout_steps": 256} if name == "ppo" else {})
        agent.update(tfrl.record(agent, "CartPole-v1", steps=256, seed=0, deterministic=False))
        agent.save(folder / f"{name}.keras")
        agent.export(folder / f"{name}.tflite", trainable=True)
        tfrl.record(agent, "CartPole-v1", steps=200, seed=1, deterministic=False).save(folder / f"{name}.npz")


def write(folder):
    folder.mkdir()
    known = {name: write_agent(folder, name) for name in SMALL}
    write_log(folder, folder / "ppo.tflite")
    write_learners(folder / "learners")
    agent, history = backed_up(folder / "backup", 256)
    (folder / "backup" / "backup.lock").unlink(missing_ok=True)
    agent.replay.to_episodes().save(folder / "replay.npz")
    known["backup"] = figures(agent) | {"loss": history["loss"]}
    settings_file.save(
        folder / "settings.toml", {"gamma": 0.9, "network": [4]}, {"algorithm": "ppo", "env": "CartPole-v1"}
    )
    (folder / "figures.json").write_text(json.dumps(known), "utf-8")


if __name__ == "__main__":
    write(Path(__file__).with_name(sys.argv[1]))
