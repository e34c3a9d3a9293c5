"""Several agents in one PettingZoo env."""

import functools

import gymnasium as gym
import imageio_ffmpeg
import keras
import numpy as np
import pytest
from mpe2 import simple_adversary_v3, simple_spread_v4

import tfrl
from tests.envs.relay import SHIFTS, Relay
from tests.envs.sources import rollout_of, source_on
from tests.roster import BOX_ONLY, FIRST_OF_A_FAMILY, IMITATORS, SMALL, small
from tfrl.cli import main
from tfrl.envs.factory import open_envs

ID = "pettingzoo:tests.envs.relay"


@pytest.fixture(scope="module")
def agent():
    return small("ppo", Relay)


class Counting:
    """Plays how many steps it has taken, up to 2."""

    def reset(self):
        self.steps = -1

    def act(self, observation):
        self.steps += 1
        return min(self.steps, 2)


@pytest.mark.parametrize("steps", [1, 7, 32])
def test_a_rollout_has_only_true_transitions_and_marks_where_a_column_changes_its_agent(steps):
    with open_envs(Relay, num_envs=2) as envs:
        source = source_on(envs)
        rollouts = [rollout_of(source, steps) for _ in range(3)]
    for rollout in rollouts:
        (seen,), (following,), ends = (
            rollout.observations,
            rollout.next_observations,
            rollout.terminations | rollout.truncations,
        )
        assert rollout.rewards.tolist() == [[1] * 8] * steps
        np.testing.assert_array_equal(following, seen + [0, 1] * (seen[..., :1] != 1))
        is_last = (following == [0, 2]).all(axis=-1) | (following == [2, 5]).all(axis=-1)
        np.testing.assert_array_equal(rollout.terminations, is_last)
        np.testing.assert_array_equal(seen[1:][~ends[:-1]], following[:-1][~ends[:-1]])
    shares = np.bincount(np.concatenate([each.observations[0][..., 0].ravel() for each in rollouts]).astype(int))
    assert shares / shares.sum() == pytest.approx(np.array([2, 3, 4]) / 9, abs=0.3 / steps)


@pytest.mark.parametrize(
    "algorithm",
    [
        name if name in FIRST_OF_A_FAMILY else pytest.param(name, marks=pytest.mark.verify)
        for name in sorted(SMALL.keys() - IMITATORS - BOX_ONLY)
    ],
)
def test_agents_that_leave_at_different_steps_have_the_known_values(algorithm):
    """With γ = 0.5, n more steps are worth 2 − 2¹⁻ⁿ, and an agent that is only ever truncated 2."""
    options = {"v_min": 0, "v_max": 2} if algorithm == "c51" else {}
    agent = small(algorithm, Relay, gamma=0.5, network=(32, 32), batch_size=64, final_decay=True, **options)
    history = agent.fit(Relay, 8192, verbose=0).history
    observations = [[0, 0], [0, 1], [1, 0], [2, 1], [2, 3], [2, 4]]
    assert agent.value(observations) == pytest.approx([1.5, 1, 2, 1.875, 1.5, 1], abs=0.1)
    assert history["episode_return"][-1] == pytest.approx(3, abs=0.05)


def test_evaluate_and_record_report_by_agent(agent):
    scores = tfrl.evaluate(agent, Relay, 5, seed=0, info_keys=["time"])
    found = {name: (each["episode_returns"], each["time"]) for name, each in scores["by_agent"].items()}
    assert found == {"early": ([2] * 5, 2), "cut": ([3] * 5, 3), "late": ([4] * 5, 5)}
    assert (scores["episode_return"], len(scores["episode_returns"])) == (3, 15)
    recorded = tfrl.record(agent, Relay(), 2, by_agent=True)
    assert recorded["late"].observations[:, 1].tolist() == [1, 2, 3, 4] * 2
    ends = {name: (each.terminations.sum(), each.truncations.sum()) for name, each in recorded.items()}
    assert ends == {"early": (2, 0), "cut": (0, 2), "late": (2, 0)}
    assert tfrl.record(agent, ID, 2).lengths.tolist() == [2, 3, 4] * 2
    assert tfrl.record(agent, ID, 1, max_episode_steps=2).lengths.tolist() == [2, 2, 1]


@pytest.mark.parametrize("name", ["mpe2.simple_spread_v4", "mpe/simple_spread-v4"])
def test_a_module_or_a_registered_id_takes_a_longer_limit(name):
    for limit, length in (None, 25), (40, 40), (7, 7):
        with open_envs(f"pettingzoo:{name}", max_episode_steps=limit) as envs:
            steps, _ = source_on(envs).rows(None, at_random=True)
        assert (len(steps.rewards), steps.truncations.sum()) == (3 * length, 3)


def test_an_agent_that_comes_back_starts_a_new_episode(agent):
    class Returning(Relay):
        def on_shift(self):
            return super().on_shift() + ["early"] * (self.time == 3)

    assert tfrl.record(agent, Returning, 1, by_agent=True)["early"].lengths.tolist() == [2, 1]


class Staying(Relay):
    """Breaks PettingZoo's rule: all stay among `agents`, and need actions. `early` is terminated at the given steps."""

    def __init__(self, deaths, shows="flags", flag=0):
        super().__init__({"early": (0, 99, True), "late": (0, 99, True)})
        self.deaths, self.shows, self.flag = deaths, shows, flag

    def step(self, actions):
        observations, rewards, *ends, infos = super().step(actions)
        assert self.time <= 8
        ends[self.flag]["early"] = self.time in self.deaths
        ends[1]["late"] = self.time == 8
        ends[1]["early"] |= self.time == 8
        if self.shows == "mask" and self.time >= self.deaths[0]:
            infos["early"]["action_mask"] = np.zeros(3)
        if self.shows == "nothing" and self.time > self.deaths[0]:
            del observations["early"]
        return observations, rewards, *ends, infos


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ([range(3, 9)], [3]),
        ([range(3, 9), "flags", 1], [3]),
        ([[3], "mask"], [3]),
        ([[3], "nothing"], [3]),
        ([[3, 7]], [3, 4, 1]),
        ([[2, 5, 6, 7, 8]], [2, 3]),
    ],
    ids=["dead", "truncated", "masked", "unseen", "born again", "two lives"],
)
def test_an_agent_that_stays_after_its_end_is_dead_or_born_again(agent, options, lengths):
    def make():
        return tfrl.envs.with_action_mask(Staying(*options))

    with open_envs(make) as envs:
        _, rows = source_on(envs).rows(2 * (8 + sum(lengths)), at_random=True)
        finished = envs.pop_finished()
    assert [[each.total_reward for each in finished if each.env == row] for row in (0, 1)] == [lengths * 2, [8] * 2]
    assert np.bincount(rows).tolist() == [2 * sum(lengths), 16]
    match = tfrl.envs.team(Staying(*options), ["late"], others=Counting())
    assert tfrl.evaluate(agent, match, 2)["episode_returns"] == [8, 8]


def test_the_return_counts_every_life_and_no_step_of_the_dead(agent):
    for deaths, returns in (range(3, 9), [3]), ([3, 7], [3, 4, 1]):
        assert tfrl.evaluate(agent, Staying(deaths), 1)["by_agent"]["early"]["episode_returns"] == returns


@pytest.mark.parametrize("limit", [None, 2])
def test_the_state_is_read_after_a_truncation_but_not_once_all_have_terminated(limit):
    class Vanishing(Relay):
        def state(self):
            return np.float32([self.time, self.agents[0]][:1])

    with open_envs(Vanishing, entries=["state"], max_episode_steps=limit) as envs:
        steps, _ = source_on(envs).rows(None, at_random=True)
    assert steps.next_observations[1][-1] == (limit or 4)


def test_others_have_a_memory_each_and_play_on_after_the_team_has_left(agent):
    env = Relay()
    scores = tfrl.evaluate(agent, tfrl.envs.team(env, "early", others=Counting()), 2)
    assert scores["by_agent"].keys() == {"early"}
    assert [each["late"] for each in env.played if "late" in each] == [0, 1, 2, 2] * 2
    assert [each["cut"] for each in env.played if "cut" in each] == [0, 1, 2] * 2


def test_a_recurrent_actor_plays_the_others_as_it_would_alone():
    rival, env = small("ppo", Relay, memory=keras.layers.SimpleRNNCell(8)), Relay()
    random = np.random.default_rng(0)
    for variable in rival.policy.trainable_variables:
        variable.assign(random.normal(0, 0.5, variable.shape))
    tfrl.evaluate(Counting(), tfrl.envs.team(env, ["early"], others=rival), 2)
    alone = [rival.act(np.float32([2, time])) for time in range(1, 5)]
    assert [each["late"] for each in env.played if "late" in each] == alone * 2


def test_a_critic_sees_the_state_and_the_export_needs_only_an_agents_own_view(tmp_path):
    def make():
        return tfrl.envs.team(tfrl.envs.with_action_mask(Relay()), identity=True)

    agent = small("ppo", make, privileged=["state"], memory=keras.layers.SimpleRNNCell(4))
    agent.fit(make, 256, verbose=0)
    assert agent.spaces.observation.entries.keys() == {"observation", "agent_id", "action_mask"}
    assert agent.critic.encoder.normalizer.mean.numpy()[-1] == pytest.approx(14 / 9, abs=0.1)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    late = tfrl.record(actor, Relay, 1, by_agent=True)["late"]
    assert late.observations["agent_id"].tolist() == [2] * 4
    assert late.actions.tolist() == [1, 2, 0, 1]


def test_a_video_has_a_frame_for_each_step(agent, tmp_path):
    tfrl.evaluate(agent, ID, 2, video=tmp_path / "relay.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "relay.mp4")[0] == 12


class Forgetful(Relay):
    def observe(self, names):
        return super().observe([name for name in names if name in self.agents])


class Stateless(Relay):
    state_space = property()


class Suited(gym.vector.VectorEnv):
    """Like SuperSuit's vector envs, it has the spaces of one agent under the names of the batch's."""

    num_envs, observation_space, action_space = 3, gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(3)


class Wild(Relay):
    def observe(self, names):
        return {name: each * (np.nan if name == "late" else 1) for name, each in super().observe(names).items()}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (simple_spread_v4.env, "turn-based.*parallel_env"),
        (simple_adversary_v3.parallel_env, "cannot share a policy.*tfrl.envs.team"),
        (tfrl.envs.team(Relay, ["erly"]), "Did you mean 'early'"),
        (tfrl.envs.team(Relay, ["early"]), "'cut' does not learn.*others="),
        (tfrl.envs.team(Relay, others=Counting()), "give others for the rest only"),
        (tfrl.envs.team("CartPole-v1"), "a team is for a PettingZoo"),
        ("pettingzoo:mpe2.simple_sprad_v4", "Cannot import"),
        (functools.partial(Staying, [3, 4]), "'early' ended, stayed .* PettingZoo's rule"),
        (Suited, "no single_observation_space.*SuperSuit.*give the ParallelEnv itself"),
        ("pettingzoo:sisl/persuit-v6", "Did you mean 'sisl/pursuit-v6'"),
        ("pettingzoo:classic/chess-v6", "act at once, not in turns"),
        ("pettingzoo:json", "no parallel_env"),
        (Forgetful, "'cut' acted and was not terminated"),
        (Wild, "Env 0, for 'late', returned NaN"),
        (functools.partial(Relay, {"never": SHIFTS["never"]}), "no agents after its reset"),
    ],
)
def test_what_cannot_work_is_refused(agent, env, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        tfrl.evaluate(agent, env, 1)


def test_other_refusals(agent):
    cartpole_agent = small("ppo", "CartPole-v1")
    with pytest.raises(tfrl.InputError, match=r"needs state\(\) and its state_space"):
        small("ppo", Stateless, privileged=["state"])
    with pytest.raises(tfrl.InputError, match=r"The actor for .*'cut'.* cannot play them"):
        tfrl.evaluate(agent, tfrl.envs.team(Relay, ["early"], others=cartpole_agent))
    with pytest.raises(tfrl.InputError, match="by_agent is for a PettingZoo env"):
        tfrl.record(cartpole_agent, gym.make("CartPole-v1"), by_agent=True)


@pytest.mark.verify
def test_the_command_line(tmp_path, capsys, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))  # A worker imports the env before it refuses it.
    monkeypatch.chdir(tmp_path)
    short = "--steps", "512", "--epochs", "1", "--set", "rollout_steps=32"
    assert main(["train", "ppo", ID, *short, "--out", "all", "--identity", "--set", "privileged=state"]) == 0
    assert main(["evaluate", "all/policy.tflite", ID]) == 0
    assert "late: mean return 4 ± 0" in capsys.readouterr().out
    match = ID, "--agents", "late", "--others", "all/policy.tflite"
    assert main(["train", "dqn", ID, *short[:4], "--out", "plain", "--set", "warmup_steps=64"]) == 0
    assert main(["record", "plain/agent.keras", ID, "all.npz", "--episodes", "2"]) == 0
    assert tfrl.Episodes.load("all.npz").lengths.tolist() == [2, 2, 3, 3, 4, 4]
    assert main(["evaluate", "plain/policy.tflite", *match]) == 2  # Its identities count four agents, not three.
    assert main(["evaluate", "plain/policy.tflite", *match[:-1], "plain/policy.tflite"]) == 0
    assert "mean return 4.0 ± 0.0 over 10 episodes" in capsys.readouterr().out
    assert main(["train", "ppo", ID, *short, "--async"]) == main(["train", "ppo", ID, *short, "--workers", "1"]) == 2
    assert capsys.readouterr().err.count("cannot run an env with several agents") == 2
