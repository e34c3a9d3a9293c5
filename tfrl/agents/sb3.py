"""Bringing in a policy that Stable-Baselines3 trained, from plain arrays."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from tfrl.agents.agent import Agent
from tfrl.agents.dqn import DQN
from tfrl.agents.ppo import PPO
from tfrl.agents.sac import SAC
from tfrl.agents.td3 import TD3
from tfrl.core import InputError, Leaf, Spaces
from tfrl.envs.factory import EnvSource, spaces_of
from tfrl.episodes import npz
from tfrl.episodes.limits import MAX_BYTES
from tfrl.networks.normalizers import CLIP
from tfrl.policies import Policy
from tfrl.policies.gaussian import Gaussian, GaussianLayer
from tfrl.policies.value_policy import ActionOutputs

_AS_SETTINGS = {"Tanh()": "tanh", "ReLU()": "relu", "SiLU()": "silu", "ELU(alpha=1.0)": "elu"}
_ACTIVATIONS = _AS_SETTINGS | {"GELU(approximate='none')": "gelu", "Mish()": "mish", "SELU()": "selu"}
_ACTIVATIONS |= {"Sigmoid()": "sigmoid", "ReLU6()": "relu6", "LeakyReLU(negative_slope=0.01)": "leaky_relu"}
"""Keras's names by what torch prints of a layer with its default parameters."""
_FOR_TRAINING = r"(critic|critic_target|actor_target|q_net_target|value_net|mlp_extractor\.value_net)\."
_WIDEST_CLIP = 1e6
_TOLERANCE = 1e-3
_HOW = 'Save them as "Weights from Stable-Baselines3" in docs/migrating.md shows.'
_TEACH = "To copy any other, give it to BC.fit as a teacher."

Arrays = dict[str, np.ndarray]
"""Whatever is read is taken out, so that what is left at the end has been ignored."""


class _Layout(NamedTuple):
    """Where the arrays of one kind of policy are. Without `output`, the last of the numbered layers is that."""

    algorithm: type[Agent]
    activation: str
    numbered: str
    output: str | None


_LAYOUTS = {
    "action_net.weight": _Layout(PPO, "Tanh", "mlp_extractor.policy_net", "action_net"),
    "actor.log_std.weight": _Layout(SAC, "ReLU", "actor.latent_pi", "actor.mu"),
    "actor.mu.0.weight": _Layout(TD3, "ReLU", "actor.mu", None),
    "q_net.q_net.0.weight": _Layout(DQN, "ReLU", "q_net.q_net", None),
}
"""By a name that only that kind has."""


def from_sb3(arrays: Mapping[str, Any] | str | os.PathLike[str], env: EnvSource | Spaces, **settings: Any) -> Agent:
    """Returns an agent that has the greedy actions of an MLP policy of Stable-Baselines3. Any critic is untrained.

    A policy of PPO or A2C becomes a `tfrl.PPO`, and one of TD3 or DDPG a `tfrl.TD3`. SAC and DQN keep their names.

    Args:
        arrays: A dict or an `.npz` file with the arrays of `model.policy.state_dict()`, under their own names. It may
            also have `activation`, such as "ReLU" or "LeakyReLU(negative_slope=0.2)", where that is not the
            algorithm's default; `squash_output`; `normalize_images`; `VecNormalize`'s `obs_mean`, `obs_var`, `epsilon`
            and `clip_obs`; and some `observations` in the env's units with the greedy `actions` for them, which the
            agent is then checked on. Any other array is an error.
        env: The env without `VecNormalize`, or its spaces.
        **settings: Further settings of the agent.
    """
    found = _read(arrays)
    layout, spaces = _layout_of(found), spaces_of(env)
    _check_spaces(spaces)
    is_checked = "observations" in found or "actions" in found
    hidden, output = _layer_names(found, layout, is_checked=is_checked)
    widths = tuple(len(found[f"{name}.weight"]) for name in hidden)
    shaping = _network(widths, str(found.pop("activation", layout.activation)))
    shaping |= {"normalize_observations": "obs_mean" in found or "obs_var" in found, "images": False}
    shaping |= {"key_torsos": False, "layer_norm": False, "batch_norm": False, "embed_ids": False, "memory": None}
    shaping |= {"dueling": False} if layout.algorithm is DQN else {}
    if found.pop("squash_output", False) and layout.algorithm is PPO:
        shaping["gaussian"] = Gaussian(squash=True)
        found.pop("log_std", None)  # It belongs to gSDE, as only that squashes.
    if clashing := sorted(settings.keys() & {*shaping, "activation", "gaussian", "policy", "privileged"}):
        raise InputError(f"{clashing[0]} follows from the arrays, so leave it out of the settings. {_HOW}")
    agent = layout.algorithm(env, **shaping, **settings)
    policy = agent.policy
    if isinstance(agent, DQN) and agent.follows_reward_size():
        agent.reward_unit.unit.assign(1.0)  # Its values are in the env's units, and a new unit must keep them.
    variables = [*policy.torso.weights, *_output_layer(policy).weights]
    for name, kernel, bias in zip([*hidden, output], variables[::2], variables[1::2], strict=True):
        _fill(found, name, kernel, bias)
    if layout.algorithm is SAC:
        _fill(found, "actor.log_std", *policy.head.parts[0].outputs.context.weights)
    elif layout.algorithm is PPO and spaces.action.leaves[0].kind == "Box" and "gaussian" not in shaping:
        _into_units_of_bounds(policy, *_required(found, "log_std"))
    brightest = 255 if found.pop("normalize_images", True) else 1
    if shaping["normalize_observations"]:
        _take_statistics(policy, variables[0], found)
    elif _is_their_image(leaf := spaces.observation.structure):
        _take_pixels(variables[0], leaf.shape, brightest)
    checked = _required(found, "observations", "actions") if is_checked else None
    if unused := [name for name in found if not re.match(_FOR_TRAINING, name)]:
        raise InputError(f"The arrays have {unused[0]}, which is no part of a plain MLP policy. {_TEACH} {_HOW}")
    if checked:
        _check_actions(agent, *checked)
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
    return [arrays.pop(name) for name in names]


def _layout_of(arrays: Arrays) -> _Layout:
    if other := next((name for name in arrays if re.search("features_extractor|lstm|shared_net", name)), None):
        raise InputError(f"The arrays have {other}, but only a plain MLP policy can be brought in. {_TEACH}")
    if "actor.log_std" in arrays:
        raise InputError(
            "This is a SAC policy with use_sde=True, which clips its mean. Give it to BC.fit as a teacher."
        )
    for name, layout in _LAYOUTS.items():
        if name in arrays:
            return layout
    raise InputError(f"The arrays are no policy of PPO, A2C, SAC, TD3, DDPG or DQN: {list(arrays)[:5]}. {_HOW}")


def _check_spaces(spaces: Spaces) -> None:
    action = spaces.action.structure
    if not isinstance(action, Leaf) or (action.kind == "Box" and action.dtype.kind != "f"):
        raise InputError(f"The env has {spaces}, but from_sb3 takes no nested action, nor a Box of integers. {_TEACH}")
    for leaf in [*spaces.observation.leaves, action]:
        if leaf.branches and leaf.low.any():
            raise InputError(
                f"The env has {leaf}, but Stable-Baselines3 counts choices from 0. Give the env that the policy was "
                "trained on, with its wrappers."
            )


def _layer_names(arrays: Arrays, layout: _Layout, *, is_checked: bool) -> tuple[list[str], str]:
    """Returns the names of the hidden layers, and that of the output layer."""
    matches = filter(None, (re.fullmatch(rf"{layout.numbered}\.(\d+)\.weight", name) for name in arrays))
    numbers = sorted(int(match[1]) for match in matches if arrays[match[0]].ndim == 2)
    if numbers != list(range(0, 2 * len(numbers), 2)) and not is_checked:  # A layer without weights leaves no array.
        raise InputError(
            f"The dense layers of {layout.numbered} have the numbers {numbers}, so there is more than an activation "
            f"between them, and only a plain MLP policy can be brought in. {_TEACH}"
        )
    names = [f"{layout.numbered}.{number}" for number in numbers]
    return (names, layout.output) if layout.output else (names[:-1], names[-1])


def _network(widths: tuple[int, ...], activation: str) -> dict[str, Any]:
    """Returns the settings of the hidden layers. A bare name stands for torch's layer with its default parameters."""
    defaults = {each.partition("(")[0].lower(): each for each in _ACTIVATIONS}
    printed = defaults.get(activation.lower().replace("_", ""), re.sub("(, )?inplace=True", "", activation))
    slope = re.fullmatch(r"LeakyReLU\(negative_slope=(\d+\.?\d*(e-\d+)?)\)", printed)
    if printed in _AS_SETTINGS or not widths:
        return {"network": widths, "activation": _AS_SETTINGS.get(printed, "relu")}
    if not slope and printed not in _ACTIVATIONS:
        raise InputError(
            f"activation is {activation!r}, but must be one of {', '.join(_ACTIVATIONS)}, the last with any slope. "
            f"{_TEACH}"
        )
    network = keras.Sequential([keras.layers.Flatten("channels_last")])
    for width in widths:
        network.add(keras.layers.Dense(width))
        network.add(
            keras.layers.LeakyReLU(float(slope[1])) if slope else keras.layers.Activation(_ACTIVATIONS[printed])
        )
    return {"network": network}


def _output_layer(policy: Policy) -> keras.Layer:
    """Returns the layer that gives the means, the values or the logits."""
    outputs = policy.head.parts[0].outputs
    if isinstance(outputs, GaussianLayer):
        return outputs.mean
    return outputs.by_action if isinstance(outputs, ActionOutputs) else outputs


def _fill(arrays: Arrays, name: str, kernel: keras.Variable, bias: keras.Variable) -> None:
    weights, biases = _required(arrays, f"{name}.weight", f"{name}.bias")
    if weights.T.shape != kernel.shape or biases.shape != bias.shape:
        raise InputError(
            f"{name}.weight has shape {weights.shape}, but in this env it must be {tuple(kernel.shape)[::-1]}. "
            "Give the env that the policy was trained on, with its wrappers."
        )
    if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
        raise InputError(f"{name} holds NaN or infinity. Take an earlier checkpoint.")
    kernel.assign(weights.T)
    bias.assign(biases)


def _into_units_of_bounds(policy: Policy, log_std: np.ndarray) -> None:
    """Their unsquashed Gaussian is in the env's units, and ours in those where the bounds are ±1."""
    head = policy.head.parts[0]
    (scale, middle), (kernel, bias) = head.units(), head.outputs.mean.get_weights()
    head.outputs.mean.set_weights([kernel / scale, (bias - middle) / scale])
    if log_std.ndim == 1:  # That of gSDE is a matrix, which no deviation stands for.
        head.outputs.free.assign((log_std - np.log(scale))[None])


def _is_their_image(space: Any) -> bool:
    """Unlike ours, their rule takes any size. Behind `VecNormalize` a Box has floats, and in a Dict it needs a CNN."""
    is_of_bytes = isinstance(space, Leaf) and (space.kind, space.dtype, len(space.shape)) == ("Box", "uint8", 3)
    return is_of_bytes and not space.low.any() and (space.high == 255).all()


def _take_pixels(kernel: keras.Variable, shape: tuple[int, ...], brightest: int) -> None:
    """They divide the pixels, and move the last axis to the front unless the first is the shortest."""
    places = np.arange(math.prod(shape)).reshape(shape)
    theirs = np.moveaxis(places, -1, 0) if np.argmin(shape) else places
    kernel.assign(kernel.numpy()[np.argsort(theirs.ravel())] / brightest)


def _take_statistics(policy: Policy, kernel: keras.Variable, arrays: Arrays) -> None:
    """Our limit is fixed, so for another the features are scaled to reach ours there, and scaled back by the layer."""
    mean, variance = _required(arrays, "obs_mean", "obs_var")
    if policy.normalizer is None or mean.size != policy.normalizer.mean.shape[0]:
        raise InputError(
            f"obs_mean has {mean.size} numbers, but must have one for each number in the Boxes of "
            f"{policy.spaces.observation}. A policy for which VecNormalize left a Box out cannot be brought in."
        )
    stretch = min(float(arrays.pop("clip_obs", CLIP)), _WIDEST_CLIP) / CLIP
    policy.normalizer.set(mean, (variance + arrays.pop("epsilon", 1e-8)) * stretch**2)
    leaves = policy.encoder.seen.leaves
    rows = [np.full(leaf.width, stretch if leaf.kind == "Box" else 1) for leaf in leaves]
    kernel.assign(kernel.numpy() * np.concatenate(rows)[:, None])


def _check_actions(agent: Agent, observations: np.ndarray, expected: np.ndarray) -> None:
    actions, head = agent.predict(observations), agent.policy.head.parts[0]
    if np.size(actions) != expected.size:
        raise InputError(f"actions has shape {expected.shape}, but for those observations it must be {actions.shape}.")
    errors = abs(actions - expected.reshape(actions.shape).astype("float64")).reshape(len(actions), -1)
    # Rounding may decide a tie between two choices.
    tolerance, ties = (_TOLERANCE * head.units()[0], 0) if head.leaf.kind == "Box" else (0, 0.01)
    if (wrong := ~(errors <= tolerance).all(axis=1)).mean() > ties:
        raise InputError(
            f"The agent differs from the saved actions on {wrong.sum()} of {len(wrong)} observations, by up to "
            f"{errors.max():.3g}. The arrays may lack activation, squash_output or VecNormalize's statistics, or the "
            f"actions were not greedy. {_HOW}"
        )
