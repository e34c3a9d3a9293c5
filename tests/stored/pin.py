"""Pins what each agent of a stored folder computes: `python -m tests.stored.pin NAME` writes `pins/NAME/`.

Run it with the release that wrote the folder. It uses the public API alone, so any release can.
"""

import sys
from pathlib import Path

import keras
import numpy as np

import tfrl

HERE = Path(__file__).parent


def outputs(agent, episodes):
    """Returns the agent's values, distribution and samples on the episodes' observations."""
    observations, policy = episodes.observations, agent.policy
    random = np.random.default_rng(0)
    state = random.uniform(-1, 1, (len(episodes), agent.state_size)).astype("float32") if agent.state_size else None
    if type(agent).__name__ == "FlowBC":  # It has no distribution. With these states, most rows plan a chunk.
        noise = random.random((len(episodes), agent.noise_size))
        return {
            "mode": agent.act_batch(observations, state),
            "sampled": agent.act_batch(observations, state, noise=noise),
        }
    distribution = policy.distribution(observations, state)
    mode = distribution.mode()
    found = {
        "mode": mode,
        "log_prob": distribution.log_prob(mode),
        "entropy": distribution.entropy(),
        "sampled": agent.act_batch(observations, state, noise=random.random((len(episodes), agent.noise_size)))[0],
    }
    if not isinstance(agent, tfrl.BC):
        found["value"] = agent.value(observations, state)
    if isinstance(agent, tfrl.ValueAgent):
        found["action_outputs"] = policy.action_outputs(observations)
        with agent.target.applied():
            found["target_outputs"] = policy.action_outputs(observations)
    if type(agent).__name__ in ("SAC", "TD3", "TD7", "IQL"):
        found["critics"] = agent.critic(observations, mode)
        with agent.target.applied():
            found["target_critics"] = agent.critic(observations, mode)
    if isinstance(agent, tfrl.GAIL):
        found["discriminator"] = agent.discriminate(observations, episodes.actions)
    return found


def variables(agent):
    """Returns each part's variables, in their order."""
    parts = {name: getattr(agent, name, None) for name in ("policy", "critic", "target", "policy_target", "baseline")}
    found = {name: part.get_weights() for name, part in parts.items() if part is not None}
    optimizers = dict(getattr(agent.optimizer, "parts", {"agent": agent.optimizer}))
    for index, model in enumerate(getattr(agent, "reward_models", [])):
        found[f"reward_model_{index}"], optimizers[f"reward_model_{index}"] = model.get_weights(), model.optimizer
    if isinstance(agent, tfrl.SAC):
        found["temperature"] = agent.temperature
    return found | {f"{name}_optimizer": list(each.variables) for name, each in optimizers.items()}


def computed(agent, path):
    """Returns arrays by name, from before and after an update on the steps that are stored beside the agent."""
    episodes = tfrl.Episodes.load(path.with_suffix(".npz"))

    def snapshot(stage):
        return {
            f"{stage} {name} {index}": np.array(keras.ops.convert_to_numpy(array))
            for name, nest in (outputs(agent, episodes) | variables(agent)).items()
            for index, array in enumerate(keras.tree.flatten(nest))
        }

    before = snapshot("loaded")
    steps = tfrl.Episodes.concatenate([episodes] * 6)  # Enough to end a warm-up, and to move the target weights.
    if getattr(agent, "needs_own_samples", False):  # The stored steps are greedy, which matters to no pin.
        agent.needs_own_samples = False
        agent.learner = agent.make_learner()
    agent.update(steps, **({"demonstrations": episodes} if isinstance(agent, tfrl.GAIL) else {}))
    return before | snapshot("updated")


def pin_of(path):
    return HERE / "pins" / path.parent.name / f"{path.stem}.npz"


def differences(found, path, *stages):
    """Returns the names of the pinned arrays of these stages that `found` lacks, or has with other values."""
    with np.load(pin_of(path)) as pinned:
        return [
            name
            for name, array in pinned.items()
            if name.startswith(stages)
            and not (name in found and np.allclose(found[name], array, rtol=1e-3, atol=1e-4 * abs(array).max()))
        ]


if __name__ == "__main__":
    for path in sorted((HERE / sys.argv[1]).glob("*.keras")):
        pin_of(path).parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(pin_of(path), **computed(tfrl.load(path), path))
