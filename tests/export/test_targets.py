"""Across agents, spaces and modes, each export acts like the agent in the runtime that it is for."""

import collections
import functools
import warnings

import keras
import pytest
from gymnasium import spaces

import tfrl
from tests.conformance.test_spaces import EVERYTHING, MIXED
from tests.export.firmware import assert_c_acts_as_its_actor
from tests.export.test_quantization import shaken
from tests.pairs import pairs
from tests.probes import Sampled
from tests.roster import BOX_ONLY, DISCRETE_ONLY, SMALL, small
from tfrl.runtime.micro import MicroActor

VECTOR, CHOICE, AMOUNTS = spaces.Box(-1, 1, (3,)), spaces.Discrete(3), spaces.Box(-1, 1, (2,))
IMAGE = spaces.Box(0, 255, (2, 12, 12), "uint8")


class Masked(Sampled):
    def allowing_one(self, observation, *rest):
        observation["action_mask"][[0, 3]] = 1
        return observation, *rest

    def reset(self, **options):
        return self.allowing_one(*super().reset(**options))

    def step(self, action):
        return self.allowing_one(*super().step(action))


CASES = {
    "vector": (VECTOR, None, {}),
    "choices": (spaces.Tuple([spaces.Discrete(4), spaces.MultiDiscrete([2, 2, 5], start=[0, 1, -2])]), None, {}),
    "image": (IMAGE, None, {"network": None, "normalize_observations": False}),
    "small_cnn": (IMAGE, None, {"network": tfrl.networks.SmallCNN(), "memory": keras.layers.GRUCell(4)}),
    "lstm": (VECTOR, None, {"memory": keras.layers.LSTMCell(4)}),
    "masked_hybrid": (
        spaces.Dict(seen=VECTOR, action_mask=spaces.MultiBinary(5)),
        spaces.Dict(aim=AMOUNTS, flags=spaces.MultiBinary(2), pick=spaces.MultiDiscrete([3, 2])),
        {},
    ),
    "everything": (spaces.Dict({**EVERYTHING, "camera": IMAGE}), EVERYTHING, {"activation": "tanh"}),
}
"""Each has an observation space, any action space that it needs, and settings."""
TARGETS = [(".c", None), (".c", "int8"), (".h", None), (".h", "int8"), (".h", "full_int8"), (".onnx", None)]
TARGETS += [(".tflite", None), (".tflite", "int8")]
IN_MAKE_TEST = "ppo", "masked_hybrid"
NEARLY_CONSTANT = "sac", "small_cnn"
"""Its actions vary by 1% of their range, and 8 bits lose a third of that, which an export must notice."""


def grid():
    """Every two of an algorithm, a case and a target meet. The targets of one algorithm and case share their agent."""

    def is_possible(algorithm, case, target):
        if algorithm == "flowbc" and target[1] == "full_int8":
            return False
        if algorithm in ("bandit", "flowbc") and "memory" in CASES[case][2]:
            return False
        return not (CASES[case][1] and algorithm in BOX_ONLY | DISCRETE_ONLY)

    targets = collections.defaultdict(list)
    for algorithm, case, target in pairs(SMALL, CASES, TARGETS, where=is_possible):
        targets[algorithm, case].append(target)
    targets["pqn", "vector"].append((".h", "full_int8"))  # Only all three together meet a LayerNormalization.
    targets[IN_MAKE_TEST] = TARGETS
    for key, chosen in targets.items():
        yield pytest.param(*key, chosen, id="-".join(key), marks=[] if key == IN_MAKE_TEST else [pytest.mark.verify])


@pytest.mark.parametrize(("algorithm", "case", "targets"), list(grid()))
def test_each_target_acts_like_the_agent(algorithm, case, targets, tmp_path):
    observation, action, settings = CASES[case]
    if algorithm == "sac" and action is EVERYTHING:  # SAC needs finite bounds.
        action = MIXED
    action = action or (CHOICE if algorithm in DISCRETE_ONLY | {"a2c", "bc"} else AMOUNTS)
    env = (Masked if case == "masked_hybrid" else Sampled)(observation, action)
    agent = shaken(small(algorithm, env, **settings))
    calibration, unseen = (tfrl.record(agent, env, steps=steps, seed=steps) for steps in (400, 60))
    for index, (suffix, mode) in enumerate(targets):
        path = tmp_path / f"policy{index}{suffix}"
        if mode == "full_int8" and agent.policy.style.value.layer_norm and case != "small_cnn":
            with pytest.raises(tfrl.ExportError, match=r"\(in layer_normalization"):
                agent.export(path, quantize=mode, calibration=calibration)
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*reads it as the end of that range")
            # These policies are random, so more of their choices are close than in a trained one.
            export = functools.partial(agent.export, path, quantize=mode, calibration=calibration)
            if mode and (algorithm, case) == NEARLY_CONSTANT:
                with pytest.raises(tfrl.ExportError, match="acts like the agent on only"):
                    export(min_agreement=0.8)
                assert tfrl.verify(tfrl.runtime.load(export(min_agreement=0)), calibration, min_agreement=0.8).passed
            else:
                export(min_agreement=0.8 if mode else 1)
            actor = tfrl.runtime.load(path)
            assert tfrl.verify(actor, unseen, min_agreement=0.7 if mode else 1).passed
        assert isinstance(actor, MicroActor) == (suffix == ".h")
        assert not any(agent.export_report.runtimes.values())
        if suffix == ".c":
            assert_c_acts_as_its_actor(path, unseen)
