"""GAIL and BC. Their demonstrations come from the scripts in `tests/experts.py`."""

import contextlib
import json

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import ops

import tfrl
from tests.conformance.test_spaces import EVERYTHING, assert_acts_alike
from tests.episodes.test_episodes import Guess
from tests.evaluation.test_recording import Script
from tests.experts import TOPPLE, Scripted
from tests.probes import Aim, Counter, Cue, Sampled
from tests.roster import assert_same, differ, small
from tfrl.backend.batch import Batch
from tfrl.cli import main


class Corridor(gym.Env):
    """Only action 1 moves on, and the fourth cell ends the episode. It pays for dawdling, which GAIL must not learn."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.cell = self.t = 0
        return 0, {}

    def step(self, action):
        self.cell, self.t = self.cell + (action == 1), self.t + 1
        return self.cell, 1.0, self.cell == 4, self.t == 30, {}


@pytest.fixture(scope="module")
def hasty():
    """GAIL after an expert who goes straight to the goal."""
    agent = small("gail", Corridor())
    history = agent.fit(Corridor, 4000, demonstrations=tfrl.record(Script([1] * 4), Corridor, 3), verbose=0).history
    return agent, history


@pytest.mark.verify
@pytest.mark.backends
def test_gail_does_not_dawdle_to_collect_reward(hasty):
    agent, history = hasty
    assert history["episode_return"][0] > 9  # The env's own is reported.
    assert history["episode_length"][-1] < 4.4
    assert {"discriminator_loss", "expert_accuracy", "agent_accuracy", "policy_loss"} <= history.keys()
    wait, go = agent.discriminate([1, 1], [0, 1])
    assert wait < go == pytest.approx(0.5, abs=0.1)  # Both sides now go.


def test_a_loaded_gail_discriminates_alike_and_trains_on_alike(hasty, tmp_path):
    hasty[0].save(tmp_path / "agent.keras")
    loaded, inputs = tfrl.load(tmp_path / "agent.keras"), ([0, 1, 2], [2, 1, 0])
    np.testing.assert_array_equal(loaded.discriminate(*inputs), hasty[0].discriminate(*inputs))
    with pytest.raises(tfrl.InputError, match=r"needs demonstrations=.* not saved with the agent"):
        loaded.fit(Corridor, 256)
    before = loaded.get_weights()
    tfrl.record(Script([1] * 4), Corridor, 3).save(tmp_path / "expert.npz")
    loaded.fit(Corridor, 256, demonstrations=tmp_path / "expert.npz", verbose=0)
    hasty[0].fit(lambda: gym.wrappers.TransformReward(Corridor(), lambda _: -7.0), 256, verbose=0)  # It goes unused.
    assert_same(loaded.get_weights(), hasty[0].get_weights())
    assert differ(loaded.get_weights(), before)
    changed = tfrl.load(
        tmp_path / "agent.keras", discriminator_learning_rate=0.5, discriminator_passes=3
    ).reward_models[0]
    assert (float(changed.optimizer.learning_rate), changed.passes) == (0.5, 3)


@pytest.mark.verify
def test_gail_topples_the_pole_like_an_expert_who_fails_on_purpose_in_the_callers_loop():
    """CartPole is solved by any positive reward, so that proves nothing. This is the test that such a reward fails."""
    expert, agent = tfrl.record(TOPPLE, "CartPole-v1", 10, seed=0), small("gail", "CartPole-v1")
    for round in range(16):
        own = tfrl.record(
            agent, gym.make_vec("CartPole-v1", 16, "sync"), steps=256, deterministic=False, seed=16 * round
        )
        agent.update(tfrl.Episodes(**own._fields() | {"rewards": None}), demonstrations=expert)
    lengths = agent.evaluate("CartPole-v1", 50, deterministic=False, seed=0)["episode_length"]
    still = tfrl.Episodes(np.zeros((129, 4)), [0] * 129, terminations=np.arange(129) == 128)  # Padded to 256.
    logits = np.log(1 / (1 / agent.discriminate(np.zeros((1, 4)), [0]) - 1))
    agent.needs_own_samples = False  # These steps are made up, so that their reward is known.
    assert agent.update(still, demonstrations=still)["imitation_reward"] == pytest.approx(logits[0], abs=1e-3)
    assert lengths == pytest.approx(expert.lengths.mean(), abs=2)  # Random play lasts 22 steps.


@pytest.mark.parametrize(("expert_rate", "sign"), [(0.5, 1), (0.25, 0), (0.0, -1)])
def test_ending_pays_only_if_the_expert_ends_sooner(expert_rate, sign):
    """A new discriminator gives even odds, which leaves the absorbing state's share and the env's."""
    (model,) = small("gail", Counter(), gamma=0.9, env_reward_weight=0.5).reward_models
    batch = Batch(
        observations=np.ones((4, 2), "float32"),
        actions=np.zeros(4, "int32"),
        rewards=np.full(4, 6, "float32"),
        terminations=np.array([False, False, False, True]),
        agent_ending_rate=np.full(4, 0.25, "float32"),
        expert_ending_rate=np.full(4, expert_rate, "float32"),
    )
    rewards = np.array(model.compute_rewards(batch.map(ops.convert_to_tensor))[0]) - 3
    absorbed = [10 * rate / (1 + 10 * rate) for rate in (expert_rate, 0.25)]
    assert rewards[0] == pytest.approx(np.log((1 - absorbed[0]) / (1 - absorbed[1])), abs=1e-5)
    assert rewards[3] - rewards[0] == pytest.approx(9 * np.log((absorbed[0] + 1e-3) / (absorbed[1] + 1e-3)), abs=1e-4)
    assert np.sign((rewards[3] - rewards[0]).round(3)) == sign


@pytest.mark.backends
def test_the_discriminators_loss_matches_a_hand_calculation():
    options = {"discriminator_network": (), "gradient_penalty": 0.1, "normalize_observations": False}
    (model,) = small("gail", Counter(), **options).reward_models
    model.set_weights([np.float32([[1], [2], [0], [-1]]), np.zeros(1)])
    sides = {"observations": [[1.0, 0]], "actions": [0], "expert_observations": [[0.0, 2]], "expert_actions": [1]}
    loss, logs = model.compute_loss(
        Batch(**{name: ops.array(side) for name, side in sides.items()}, expert_share=ops.ones(1))
    )
    entropy = (np.log1p(np.exp(-3)) + np.log1p(np.exp(1))) / 2
    assert (float(logs["discriminator_loss"]), float(loss)) == pytest.approx((entropy, entropy + 0.1 * 6))
    assert (bool(logs["expert_accuracy"][0, 0]), bool(logs["agent_accuracy"][0, 0])) == (True, False)


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", ["gail", "bc"])
def test_every_kind_of_space_trains_saves_and_exports(algorithm, tmp_path):
    env = Sampled(spaces.Dict({**EVERYTHING, "camera": spaces.Box(0, 255, (3, 8, 9), "uint8")}), EVERYTHING)
    expert, agent = (
        tfrl.record(Guess(EVERYTHING), env, 5, seed=0),
        small(algorithm, env, memory=keras.layers.GRUCell(4)),
    )
    if algorithm == "bc":
        logs = agent.update(expert)
    else:
        logs = agent.update(tfrl.record(agent, env, 9, deterministic=False), demonstrations=expert)
    assert np.isfinite(list(logs.values())).all()
    agent.save(tmp_path / "agent.keras")
    assert_acts_alike(
        [agent, tfrl.load(tmp_path / "agent.keras"), tfrl.runtime.load(agent.export(tmp_path / "a.tflite"))], env
    )


@pytest.mark.backends
def test_bc_learns_holds_out_whole_episodes_and_starts_other_agents():
    expert = tfrl.record(Scripted(lambda seen: [250 + 500 * (seen[0] > 5.005)]), Aim(0, 1000), 300, seed=0)
    expert.actions[-64:] = 1000 - expert.actions[-64:]  # The held-out ones contradict the rest.
    agent, stop = small("bc", Aim(0, 1000)), keras.callbacks.EarlyStopping(start_from_epoch=20, patience=1)
    history = agent.fit(
        expert, epochs=90, validation_split=64 / 300, callbacks=[stop], validation_env=Aim(0, 1000), verbose=0
    ).history
    assert agent.env_steps == 236 * len(history["loss"]) < 236 * 30
    held_out = agent.policy.distribution(expert.observations[-64:]).log_prob(expert.actions[-64:] / 500 - 1)
    assert history["val_loss"][-1] == pytest.approx(-np.array(held_out).mean(), rel=1e-4)
    assert history["val_episode_return"][-1] > -0.03

    for algorithm in tfrl.PPO, tfrl.GAIL:
        other = algorithm(Aim(0, 1000), policy=agent.policy)
        assert_same(other.policy.get_weights(), agent.policy.get_weights())
        assert other.policy is not agent.policy
    with pytest.raises(tfrl.InputError, match="policy has other weights"):
        tfrl.PPO(Aim(0, 1000), policy=agent.policy, network=(8,))
    with pytest.raises(tfrl.InputError, match="policy was made for"):
        tfrl.PPO(Aim(), policy=agent.policy)


def test_bc_with_memory_copies_an_expert_who_remembers_and_passes_that_on(tmp_path):
    cues = [0, 1] * 20
    steps = [observation for cue in cues for observation in ([2 * cue - 1, 0], [0, 0], [0, 0], [0, 1])]
    expert = tfrl.Episodes(steps, [action for cue in cues for action in (0, 0, 0, cue)], terminations=[0, 0, 0, 1] * 40)
    agent = small("bc", Cue(3), memory=keras.layers.GRUCell(8))
    agent.fit(expert, epochs=40, verbose=0)
    tfrl.A2C(Cue(3), policy=agent.policy).save(tmp_path / "agent.keras")
    assert tfrl.load(tmp_path / "agent.keras").evaluate(lambda: Cue(3), 30, seed=0)["episode_return"] == 1


@pytest.mark.parametrize("algorithm", ["gail", "bc"])
@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (np.ones((2, 3)), [0.0, 0.0], r"observation has shape \(3,\)"),
        (np.ones((2, 2)), [0.0, 57.3], r"action is \[57.3\] at step 1, which is outside Box"),
        (np.ones((2, 2)), [0.0, np.nan], "NaN or infinity in row 1"),
    ],
)
def test_demonstrations_are_checked_before_any_step(algorithm, observations, actions, message):
    agent, episodes = small(algorithm, Aim()), tfrl.Episodes(observations, actions)
    with pytest.raises(tfrl.InputError, match=message):
        agent.fit(episodes) if algorithm == "bc" else agent.fit(Aim, 256, demonstrations=episodes)
    assert agent.env_steps == 0


CUT = {"spaces": tfrl.Spaces(Counter.observation_space, Counter.action_space), "final_observations": np.ones((1, 2))}


@pytest.mark.parametrize(
    ("ends", "agent_terminates", "confirmed", "refused"),
    [
        ({"truncations": [1, 0, 1, 0, 0, 1]}, True, False, True),
        ({"truncations": [0, 1, 0, 0, 0, 1]}, True, False, True),
        ({}, True, False, True),
        ({}, True, True, False),
        ({}, False, False, False),
        (CUT, True, False, False),
        ({"truncations": [0, 0, 1, 0, 0, 1]}, True, False, False),
        ({"terminations": [0, 0, 0, 0, 0, 1]}, True, False, False),
    ],
)
def test_gail_refuses_demonstrations_that_seem_to_lack_their_terminations(ends, agent_terminates, confirmed, refused):
    agent = small("gail", Counter(), expert_never_terminates=confirmed)
    agent._take_expert(tfrl.Episodes(np.ones((6, 2)), [0] * 6, **ends))
    refusal = pytest.raises(tfrl.InputError, match="no demonstration is marked as terminated")
    with refusal if refused else contextlib.nullcontext():
        fields = agent._draw_expert(np.array([[False], [agent_terminates]]), 2, np.random.default_rng(0))
        assert fields["expert_ending_rate"] == pytest.approx(np.full((2, 1), np.mean(ends.get("terminations", 0))))


def test_a_subclass_of_bc_may_change_the_actions_that_it_learns():
    class Contrary(tfrl.BC):
        def compute_loss(self, batch):
            return super().compute_loss(batch.replace(actions=1 - batch.actions))

    agent = Contrary(Counter(), seed=0, network=4, learning_rate=0.1)
    agent.fit(tfrl.Episodes(np.ones((6, 2)), [0] * 6), 5, verbose=0)
    assert agent.act([1, 1]) == 1


def test_doubtful_uses_are_named():
    unmarked = tfrl.Episodes(np.ones((6, 2)), [0] * 6, truncations=[1, 0, 1, 0, 0, 1])
    agent = small("bc", Counter())
    with pytest.raises(tfrl.InputError, match="leaves none of these 3 to learn from"):
        agent.fit(unmarked, validation_split=0.9)
    with pytest.raises(tfrl.InputError, match="learns from episodes, and has no argument 'steps'"):
        agent.fit(unmarked, steps=1000)


def test_the_command_line_reads_a_log(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("x;v;angle;spin;Push\n" + "0;0;0,1;0;1\n0;0;-0,1;0;0\n" * 40)
    options = ["--demonstrations", "log.csv", "--observation-columns", "x,v,angle,spin", "--action-columns", "push"]
    assert (
        main(["train", "bc", "CartPole-v1", *options, "--epochs", "2", "--set", "learning_rate=0.01", "--out", "bc"])
        == 0
    )
    assert tfrl.runtime.load("bc/policy.tflite").act_batch([[0, 0, 0.1, 0], [0, 0, -0.1, 0]])[0].tolist() == [1, 0]
    for arguments, message in (["gail"], "Give --demonstrations"), (["ppo", *options], "has no demonstrations to read"):
        assert main(["train", arguments[0], "CartPole-v1", *arguments[1:]]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.verify
@pytest.mark.parametrize("algorithm", ["bc", "gail"])
def test_the_words_of_a_log_reach_the_saved_agent_and_its_export_and_number_later_logs(algorithm, tmp_path):
    def env():
        return Sampled(gym.spaces.Box(0, 40, (1,)), gym.spaces.Discrete(3))

    log, words = tmp_path / "heating.csv", {"action": ["heat", "off", "cool"]}
    log.write_text("obs,action,terminated\n18.5,heat,0\n21.0,off,0\n26.5,cool,1\n")
    agent, episodes = small(algorithm, env), tfrl.Episodes.load(log, action_words=words["action"])
    if algorithm == "bc":
        agent.fit(episodes, 1, verbose=0)
    else:
        agent.fit(env, 1, demonstrations=episodes, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = tfrl.load(tmp_path / "agent.keras")
    assert tfrl.runtime.load(loaded.export(tmp_path / "policy.tflite", verbose=False)).action_words == words
    assert tfrl.Episodes.load(log, spaces=loaded.spaces).actions.tolist() == [0, 1, 2]


@pytest.mark.parametrize("algorithm", ["gail", "bc"])
def test_the_demonstrations_or_the_teacher_outlast_an_older_backup_that_needs_other_networks(algorithm, tmp_path):
    """Up to version 2, an image of floats got no CNN."""

    class Kill(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            raise KeyboardInterrupt

    class Still:
        def reset(self): ...

        def act(self, observation):
            return 0

    def fit(*callbacks, **settings):
        env = Sampled(spaces.Box(0, 1, (8, 8)), spaces.Discrete(2))
        expert = tfrl.Episodes(np.zeros((4, 8, 8)), np.zeros(4, int), None, np.ones(4, bool))
        given = {"demonstrations": expert} if algorithm == "gail" else {"teacher": Still()}
        agent = small(algorithm, env, network=2, rollout_steps=4, passes=1, **settings)
        agent.fit(env, 4, callbacks=[*callbacks, tfrl.callbacks.Backup(tmp_path)], verbose=0, **given)
        return agent

    with pytest.raises(KeyboardInterrupt):
        fit(Kill(), float_images=False)
    manifest = tmp_path / "backup.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    agent = fit()
    assert (agent.float_images, agent.env_steps) == (False, 4)
