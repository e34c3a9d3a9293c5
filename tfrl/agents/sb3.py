"""Bringing in a policy that Stable-Baselines3 trained, from plain arrays."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from tfrl.agent import Agent
from tfrl.agents.dqn import DQN
from tfrl.agents.ppo import PPO
from tfrl.agents.sac import SAC
from tfrl.agents.td3 import TD3
from tfrl.distributions import Gaussian
from tfrl.distributions.gaussian_layer import GaussianLayer
from tfrl.distributions.values import ActionOutputs
from tfrl.envs.opening import EnvSource, spaces_of
from tfrl.episodes import npz
from tfrl.episodes.limits import MAX_BYTES
from tfrl.errors import InputError
from tfrl.networks.normalizers import CLIP
from tfrl.policies import Policy
from tfrl.spaces import Leaf, Spaces

_ACTIVATIONS = {"leakyrelu": "leaky_relu"}
_WIDEST_CLIP = 1000.0
_TOLERANCE = 1e-3
_HOW = 'Save them as "Weights from Stable-Baselines3" in docs/migrating.md shows.'

Arrays = Mapping[str, np.ndarray]


class _Layout(NamedTuple):
    """Where the arrays of one kind of policy are. Without `output`, the last of the numbered layers is that."""

    algorithm: type[Agent]
    activation: str
    numbered: str
    output: str | None


_LAYOUTS = {
    "action_net.weight": _Layout(PPO, "tanh", "mlp_extractor.policy_net", "action_net"),
    "actor.log_std.weight": _Layout(SAC, "relu", "actor.latent_pi", "actor.mu"),
    "actor.mu.0.weight": _Layout(TD3, "relu", "actor.mu", None),
    "q_net.q_net.0.weight": _Layout(DQN, "relu", "q_net.q_net", None),
}
"""By a name that only that kind has."""


def from_sb3(arrays: Mapping[str, Any] | str | os.PathLike[str], env: EnvSource | Spaces, **settings: Any) -> Agent:
    """Returns an agent that acts like an MLP policy of Stable-Baselines3. Any critic of the agent's is untrained.

    A policy of PPO or A2C becomes a `tfrl.PPO`, and one of TD3 or DDPG a `tfrl.TD3`. SAC and DQN keep their names.

    Args:
        arrays: A dict or an `.npz` file with the arrays of `model.policy.state_dict()`, under their own names. It may
            also have `activation`, such as "ReLU", where that is not the algorithm's default; `squash_output`;
            `VecNormalize`'s `obs_mean`, `obs_var`, `epsilon` and `clip_obs`; and some `observations` in the env's
            units with the greedy `actions` for them, which the agent is then checked on.
        env: The env without `VecNormalize`, or its spaces.
        **settings: Further settings of the agent.
    """
    found = _read(arrays)
    layout, spaces = _layout_of(found), spaces_of(env)
    _check_spaces(spaces)
    hidden, output = _layer_names(found, layout)
    activation = str(found.get("activation", layout.activation)).lower()
    shaping: dict[str, Any] = {
        "network": tuple(len(found[f"{name}.weight"]) for name in hidden),
        "activation": _ACTIVATIONS.get(activation, activation),
        "normalize_observations": "obs_mean" in found or "obs_var" in found,
        "key_torsos": False,
        "layer_norm": False,
        "memory": None,
    }
    shaping |= {"dueling": False} if layout.algorithm is DQN else {}
    shaping |= {"gaussian": Gaussian(squash=True)} if layout.algorithm is PPO and found.get("squash_output") else {}
    if clashing := sorted(settings.keys() & {*shaping, "gaussian", "policy", "privileged"}):
        raise InputError(f"{clashing[0]} follows from the arrays, so leave it out of the settings. {_HOW}")
    agent = layout.algorithm(env, **shaping, **settings)
    policy = agent.policy
    layers = [layer for layer in policy.torso.layers if isinstance(layer, keras.layers.Dense)]
    layers.append(_output_layer(policy))
    for layer, name in zip(layers, [*hidden, output], strict=True):
        _fill(layer, found, name)
    if layout.algorithm is SAC:
        _fill(policy.head.parts[0].outputs.context, found, "actor.log_std")
    elif layout.algorithm is PPO and spaces.action.leaves[0].kind == "Box" and "gaussian" not in shaping:
        _into_units_of_bounds(policy, *_required(found, "log_std"))
    if shaping["normalize_observations"]:
        _take_statistics(policy, layers[0], found)
    if "observations" in found or "actions" in found:
        _check_actions(agent, *_required(found, "observations", "actions"))
    return agent


def _read(source: Mapping[str, Any] | str | os.PathLike[str]) -> Arrays:
    if isinstance(source, Mapping):
        return {name: np.asarray(each) for name, each in source.items()}
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"arrays is a {type(source).__name__}, but must be a dict of arrays or an .npz file. {_HOW}")
    path = Path(source).expanduser().resolve(strict=True)
    pickled = InputError(f"{source} holds pickles, which could run code. tfrl takes only plain arrays. {_HOW}")
    if path.suffix.lower() in (".zip", ".pkl", ".pth", ".pt"):
        raise pickled
    with npz.opened(path, MAX_BYTES, pickled) as file:
        return dict(file)


def _required(arrays: Arrays, *names: str) -> list[np.ndarray]:
    if missing := [name for name in names if name not in arrays]:
        raise InputError(f"The arrays lack {missing[0]}. {_HOW}")
    return [arrays[name] for name in names]


def _layout_of(arrays: Arrays) -> _Layout:
    if other := next((name for name in arrays if re.search("features_extractor|lstm|shared_net", name)), None):
        raise InputError(
            f"The arrays have {other}, but only a plain MLP policy can be brought in. "
            "To copy any other, give it to BC.fit as a teacher."
        )
    if "actor.log_std" in arrays:
        raise InputError(
            "This is a SAC policy with use_sde=True, which clips its mean. Give it to BC.fit as a teacher."
        )
    for name, layout in _LAYOUTS.items():
        if name in arrays:
            return layout
    raise InputError(f"The arrays are no policy of PPO, A2C, SAC, TD3, DDPG or DQN: {list(arrays)[:5]}. {_HOW}")


def _check_spaces(spaces: Spaces) -> None:
    if not isinstance(spaces.action.structure, Leaf) or any(leaf.image_axes for leaf in spaces.observation.leaves):
        raise InputError(f"The env has {spaces}, but from_sb3 takes no images or nested actions. Use BC.fit instead.")


def _layer_names(arrays: Arrays, layout: _Layout) -> tuple[list[str], str]:
    """Returns the names of the hidden layers, and that of the output layer."""
    matches = filter(None, (re.fullmatch(rf"{layout.numbered}\.(\d+)\.weight", name) for name in arrays))
    names = [f"{layout.numbered}.{number}" for number in sorted(int(match[1]) for match in matches)]
    return (names, layout.output) if layout.output else (names[:-1], names[-1])


def _output_layer(policy: Policy) -> keras.layers.Dense:
    """Returns the layer that gives the means, the values or the logits."""
    outputs = policy.head.parts[0].outputs
    if isinstance(outputs, GaussianLayer):
        return outputs.mean
    return outputs.by_action if isinstance(outputs, ActionOutputs) else outputs


def _fill(layer: keras.layers.Dense, arrays: Arrays, name: str) -> None:
    weight, bias = _required(arrays, f"{name}.weight", f"{name}.bias")
    if weight.T.shape != layer.kernel.shape or bias.shape != layer.bias.shape:
        raise InputError(
            f"{name}.weight has shape {weight.shape}, but in this env it must be {tuple(layer.kernel.shape)[::-1]}. "
            "Give the env that the policy was trained on, with its wrappers."
        )
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        raise InputError(f"{name} holds NaN or infinity. Take an earlier checkpoint.")
    layer.set_weights([weight.T, bias])


def _into_units_of_bounds(policy: Policy, log_std: np.ndarray) -> None:
    """Their unsquashed Gaussian is in the env's units, and ours in those where the bounds are ±1."""
    head = policy.head.parts[0]
    (scale, middle), (kernel, bias) = head.units(), head.outputs.mean.get_weights()
    head.outputs.mean.set_weights([kernel / scale, (bias - middle) / scale])
    if log_std.ndim == 1:  # That of gSDE is a matrix, which no deviation stands for.
        head.outputs.free.assign((log_std - np.log(scale))[None])


def _take_statistics(policy: Policy, first: keras.layers.Dense, arrays: Arrays) -> None:
    """Our limit is fixed, so for another the features are scaled to reach ours there, and scaled back by the layer."""
    if policy.normalizer is None:
        raise InputError(f"The arrays have obs_mean, but observation_space is {policy.spaces.observation}: no Box.")
    mean, variance = _required(arrays, "obs_mean", "obs_var")
    stretch = min(float(arrays.get("clip_obs", CLIP)), _WIDEST_CLIP) / CLIP
    policy.normalizer.set(mean, (variance + arrays.get("epsilon", 1e-8)) * stretch**2)
    leaves = policy.encoder.seen.leaves
    rows = [np.full(sum(leaf.branches) or leaf.size, stretch if leaf.kind == "Box" else 1) for leaf in leaves]
    first.kernel.assign(first.kernel.numpy() * np.concatenate(rows)[:, None])


def _check_actions(agent: Agent, observations: np.ndarray, expected: np.ndarray) -> None:
    actions = agent.predict(observations)
    if np.size(actions) != expected.size:
        raise InputError(f"actions has shape {expected.shape}, but for those observations it must be {actions.shape}.")
    errors = abs(actions - expected.reshape(actions.shape)).reshape(len(actions), -1)
    if (wrong := (errors > _TOLERANCE * max(1, abs(expected).max())).any(axis=1)).mean() > 0.01:
        raise InputError(
            f"The agent differs from the saved actions on {wrong.sum()} of {len(wrong)} observations, by up to "
            f"{errors.max():.3g}. The arrays may lack activation, squash_output or VecNormalize's statistics, or the "
            f"actions were not greedy. {_HOW}"
        )
