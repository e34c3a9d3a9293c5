"""Every agent takes every space that it can, and its actions are always members of the action space."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

import tfrl
from tests.probes import Aim, Menu, Sampled, stacked
from tests.roster import BOX_ONLY, DISCRETE_ONLY, SQUASHING, small
from tests.strategies import nested_spaces

CHOICE = spaces.Discrete(3, start=-5, dtype="int8")
BOXES = spaces.Dict(
    {
        "a b": spaces.Tuple([spaces.Box(0, 1000, (2, 2)), spaces.Box(0.1, 0.3, (), "float64")]),
        "é": spaces.Dict({2: spaces.Box(-3, 3, (2,), "int16"), 10: spaces.Box(2, 2, (1,))}),
    }
)
MIXED = spaces.Dict(
    {**BOXES, "x": CHOICE, "y": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([[2], [3]])])}
)


def only_actions(algorithm):
    """Returns an odd action space for an agent that cannot take every one."""
    return (
        CHOICE
        if algorithm in DISCRETE_ONLY
        else BOXES
        if algorithm in BOX_ONLY
        else MIXED
        if algorithm == "sac"
        else None
    )


def exact_ties(agent, observations):
    """Under wild weights, C51 may put two actions' whole probability on one atom. Rounding then chooses."""
    if not isinstance(agent, tfrl.C51):
        return np.False_
    values = np.array(agent.policy.q_values(stacked(observations)))
    return (values == values.max(axis=1, keepdims=True)).sum(axis=1) > 1


def assert_acts_alike(actors, env):
    """Greedy and sampled actions are in the space, and the same from every actor."""
    observations = [env.reset(seed=number)[0] for number in range(5)]
    space, is_tie = actors[0].spaces.action, exact_ties(actors[0], observations)
    for deterministic in True, False:
        batches = [
            space.flatten(actor.act_batch(stacked(observations), deterministic=deterministic, seed=0)[0])
            for actor in actors
        ]
        for actor, batch in zip(actors, batches, strict=True):
            assert all(map(env.action_space.contains, [*space.rows(batch), actor.act(observations[0], deterministic)]))
            for leaf, found, wanted in zip(space.leaves, batch, batches[0], strict=True):
                reach = np.where(leaf.bounded, leaf.high.astype(float), 1) - np.where(leaf.bounded, leaf.low, 0).astype(
                    float
                )
                digit = 2e-3 if leaf.dtype == "float16" else 3e-7
                allowed = 1e-4 * reach + digit * abs(wanted.astype(float)) if leaf.kind == "Box" else 0
                if leaf.kind == "Box" and leaf.dtype.kind != "f":  # A half may round either way.
                    allowed = np.maximum(allowed, 1)
                assert ((abs(found.astype(float) - wanted.astype(float)) <= allowed) | is_tie).all()


@pytest.mark.parametrize("examples", [4, pytest.param(8, id="more_spaces", marks=pytest.mark.verify)])
def test_any_nested_spaces_give_the_same_action_from_agent_and_tflite(algorithm, examples):
    """The agents share the code that encodes spaces, so each one draws other spaces than the rest."""

    @seed(f"{algorithm} {examples}")
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(nested_spaces(), st.just(only) if (only := only_actions(algorithm)) else nested_spaces())
    def check(observation_space, action_space):
        env = Sampled(observation_space, action_space)
        agent = small(algorithm, env)
        random = np.random.default_rng(0)
        for weight in agent.trainable_weights:  # So that actions depend on the observation, and reach the bounds.
            weight.assign_add(random.normal(0, 0.3, weight.shape).astype("float32"))
        with tempfile.TemporaryDirectory() as folder:
            assert_acts_alike([agent, tfrl.runtime.load(agent.export(Path(folder, "policy.tflite")))], env)

    check()


def test_bytes_come_out_as_bytes_where_images_go_in(tmp_path):
    """An export turns an image into floats at once, and must leave a reshaped action of bytes alone."""
    env = Sampled(spaces.Box(0, 255, (2, 6, 6), "uint8"), spaces.Box(0, 255, (6, 5), "uint8"))
    agent = small("ppo", env)
    assert_acts_alike([agent, tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))], env)


EVERYTHING = spaces.Dict(
    {
        "a b": spaces.Tuple([spaces.Discrete(3, start=-5), spaces.MultiBinary((2, 2))]),
        "A-B": spaces.MultiDiscrete([[2, 5], [1, 3]], "int8", start=[[0, -2], [7, 1]]),
        "constant": spaces.Box(2, 2, (1,)),
        "class": spaces.Box(0.1, 0.3, (), "float64"),
        "é": spaces.Dict({2: spaces.Box(-3, 3, (2,), "int16"), 10: spaces.Box(0, 2**40, (1,), "int64")}),
        "open": spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])),
    }
)


@pytest.mark.costly
def test_every_kind_at_once_trains_saves_and_exports(algorithm, tmp_path):
    def make():
        return Sampled(
            spaces.Dict({**EVERYTHING, "camera": spaces.Box(0, 255, (3, 8, 9), "uint8"), "empty": spaces.Dict({})}),
            only_actions(algorithm) or EVERYTHING,
        )

    agent = small(algorithm, make)
    assert np.isfinite(agent.fit(make, 128, num_envs=2, verbose=0).history["loss"]).all()
    assert np.isfinite(agent.fit(gym.vector.SyncVectorEnv([make] * 2), 64, verbose=0).history["loss"]).all()
    agent.save(tmp_path / "agent.keras")
    exports = [tfrl.runtime.load(agent.export(tmp_path / name)) for name in ("policy.tflite", "policy")]
    assert_acts_alike([agent, tfrl.load(tmp_path / "agent.keras"), *exports], make())
    tfrl.record(agent, make, 7, seed=0).save(tmp_path / "episodes.npz")
    assert tfrl.verify(exports[0], tmp_path / "episodes.npz", min_agreement=1).passed


@pytest.mark.verify
def test_wide_and_narrow_bounds_learn_as_well_as_unit_ones(box_algorithm):
    def score(low, high):
        agent = small(box_algorithm, Aim(low, high))
        agent.fit(lambda: Aim(low, high), 12_000, verbose=0)
        return agent.evaluate(Aim(low, high), 50, seed=0)["episode_return"]

    unit = score(-1, 1)
    assert unit > -0.05  # Ignoring the observation gets -0.25.
    assert [score(0, 1000), score(-0.01, 0.01)] == pytest.approx([unit] * 2, abs=0.01)


def test_infinite_bounds_are_left_unscaled_and_cannot_be_squashed(box_algorithm):
    action_space = spaces.Box(np.float32([0, 0.5, -np.inf]), np.float32([10, np.inf, np.inf]))
    both = tfrl.Spaces(spaces.Discrete(1), action_space)
    if box_algorithm in SQUASHING:
        with pytest.raises(tfrl.InputError, match="needs finite bounds, but dimension 1 of action has none"):
            small(box_algorithm, both)
        return
    actions = small(box_algorithm, both).act_batch(np.zeros(20_000), deterministic=False)[0]
    assert (actions[:, 2].std(), np.median(actions[:, 0]), actions[:, 1].min()) == pytest.approx((1, 5, 0.5), rel=0.04)
    with pytest.raises(tfrl.InputError, match="needs finite bounds, but dimension 1 of action has none"):
        small(box_algorithm, both, gaussian=tfrl.Gaussian(squash=True))


@pytest.mark.costly
def test_three_legal_actions_of_1400(algorithm, tmp_path):
    if algorithm in BOX_ONLY:
        pytest.skip("It has no choices to mask.")
    agent = small(algorithm, Menu())
    history = agent.fit(Menu, 1024, verbose=0).history  # The env refuses any illegal action.
    assert all(0.5 < entropy <= np.log(3) + 1e-5 for entropy in history.get("entropy", []))
    env = Menu()
    observation = env.reset(seed=0)[0]
    probs = np.array(agent.policy.distribution(stacked([observation])).probs_parameter())[0]
    np.testing.assert_array_equal(probs > 0, env.mask)
    assert all(np.isfinite(weight).all() for weight in agent.get_weights())
    for actor in agent, tfrl.runtime.load(agent.export(tmp_path / "policy.tflite")):
        for deterministic in True, False:
            assert tfrl.evaluate(actor, Menu, 200, deterministic=deterministic, seed=0)["episode_length"] == 1
        with pytest.raises(tfrl.InputError, match="Row 0 of the observations has no legal action"):
            actor.act({"hunger": [0.0], "action_mask": np.zeros(1400)})

    # An episode's final observation allows nothing, and a next-step env asks for an action there.
    envs = gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Menu] * 8))
    assert np.isfinite(agent.fit(envs, 256, validation_env=envs, verbose=0).history["loss"]).all()
    with pytest.raises(tfrl.InputError, match="After step 0, env 0 has no legal action"):
        agent.fit(lambda: Menu(legal=0), 256, verbose=0)


@pytest.mark.parametrize(
    "space",
    [spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)],
    ids=lambda space: type(space).__name__,
)
def test_an_unsupported_space_is_named_at_construction_with_what_would_work(algorithm, space):
    message = rf"observation_space\['x'\]\[1\] is {type(space).__name__}.*, but tfrl needs Gymnasium's Box, Discrete"
    with pytest.raises(tfrl.InputError, match=message):
        small(algorithm, Sampled(spaces.Dict(x=spaces.Tuple([spaces.Discrete(2), space])), spaces.Discrete(2)))
