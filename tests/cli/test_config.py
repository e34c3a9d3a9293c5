import tomllib
from pathlib import Path

import pytest

import tfrl
from tests.roster import STORED, small
from tfrl.cli import config, main
from tfrl.cli.settings import ALGORITHMS, values_of
from tfrl.core import settings_file
from tfrl.settings import Settings, declared_settings

LAYERED = """
gamma = 0.9
passes = 1
[PPO]
passes = 2
rollout-steps = 8
gaussian.squash = true
[ppo.mujoco]
rollout_steps = 16
gaussian.std_init = 0.5
[ppo.Hopper-v5]
rollout_steps = 32
[dqn]
n_step = 2
"""


@pytest.fixture
def agents(monkeypatch, tmp_path):
    """Stops `tfrl train` before it trains, and collects the agent and the arguments of `fit`."""
    found = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tfrl.cli.train._train", lambda agent, task, *_: found.append((agent, task)))
    return found


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_narrower_section_wins(saved, tmp_path):
    (path := tmp_path / "a.toml").write_bytes(saved(LAYERED))
    file, both = config.Config(path), {"squash": True, "std_init": 0.5}
    assert file.choose(ALGORITHMS, "a2c", "mujoco", "Hopper-v5") == {"gamma": 0.9, "passes": 1}
    ppo = {"gamma": 0.9, "passes": 2, "rollout_steps": 8, "gaussian": {"squash": True}}
    assert file.choose(ALGORITHMS, "ppo", None, "Mine-v0") == ppo
    assert file.choose(ALGORITHMS, "ppo", "mujoco", "Ant-v5") == ppo | {"rollout_steps": 16, "gaussian": both}
    assert file.choose(ALGORITHMS, "ppo", "mujoco", "a.b:Hopper-v5") == ppo | {"rollout_steps": 32, "gaussian": both}


def test_every_tuned_setting_is_one_that_its_agent_takes():
    file = config.Config(config.TUNED)
    file.check_keys({word: declared_settings(getattr(tfrl, name)) for word, name in ALGORITHMS.items()}, "ppo", "")
    sections = {place: keys for place, keys in file._sections(ALGORITHMS, "").items() if keys}
    assert {place[-1] for place in sections} >= set(config.FAMILIES)
    for place, keys in sections.items():
        own = {key: value for key, value in keys.items() if key not in (*config.RUN_KEYS, config.ENV_KWARGS)}
        Settings(getattr(tfrl, ALGORITHMS[place[0]]), values_of(own, steps=1000))


def test_tuned_settings_follow_the_family_and_yield_to_the_command(agents, monkeypatch):
    Path("tuned.toml").write_text(
        '[ppo.classic]\nsteps = 5000\nnetwork = [4]\npasses = 3\nlearning_rate = "Linear(1e-3, 0, steps)"\n'
        "[ppo.mujoco]\npasses = 7"
    )
    monkeypatch.setattr(config, "TUNED", Path("tuned.toml"))
    Path("mine.toml").write_text("gamma = 0.5\nvalidation_episodes = 2")
    for arguments in "CartPole-v1", "CartPole-v1 --steps 70 --set passes=4", "Reacher-v5", "Taxi-v4":
        assert main(["train", "ppo", *arguments.split()]) == 0
    assert [(agent.passes, task["steps"]) for agent, task in agents] == [
        (3, 5000),
        (4, 70),
        (7, 100_000),
        (10, 100_000),
    ]
    assert agents[1][0].setting_values.given["learning_rate"] == tfrl.schedules.Linear(1e-3, 0, 70)

    assert main(["train", "ppo", "CartPole-v1", "--config", "mine.toml"]) == 0
    agent, task = agents.pop()
    assert (agent.gamma, agent.passes, task["validation_episodes"]) == (0.5, 10, 2)
    assert main(["train", "ppo", "CartPole-v1", "--policy", str(STORED / "cartpole" / "agent.keras")]) == 0
    assert agents.pop()[0].policy.count_params() > 4000  # Its own network, not the tuned one.


@pytest.mark.verify
def test_a_runs_saved_settings_repeat_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tfrl.Agent, "export", lambda *_, **__: None)
    command = ["train", "a2c", "CartPole-v1", "--out"]
    options = "--steps 320 --validation-episodes 1 --set network=4,4 --set learning_rate=Linear(1e-2,0,steps)"
    assert main([*command, "first", *options.split()]) == 0
    assert "  learning_rate = Linear(1e-2,0,steps)\n" in capsys.readouterr().out
    assert main([*command, "second", "--config", "first/settings.toml"]) == 0
    first, second = (tfrl.load(f"{name}/agent.keras") for name in ("first", "second"))
    assert [each.tolist() for each in first.get_weights()] == [each.tolist() for each in second.get_weights()]
    saved = tomllib.loads(Path("second/settings.toml").read_text())
    assert (saved["seed"], saved["steps"], saved["run"]["format_version"]) == (first.seed, 320, 5)


@pytest.mark.parametrize("steps", ["20000", " 2e4", "20_000", "20,000", "20 000", "20'000"])
def test_numbers_may_be_text(steps, agents):
    others = (
        'epochs = "2"\nenvs = "3"\nvalidation_episodes = "4"\ngamma = "0,9"\nnetwork = ["4"]\nrollout_steps = "1,024"'
    )
    Path("mine.toml").write_text(f'steps = "{steps}"\n{others}\n[run]\nformat_version = "1"')
    assert main(["train", "ppo", "CartPole-v1", "--config", "mine.toml"]) == 0
    agent, task = agents.pop()
    assert [task[key] for key in ("steps", "epochs", "num_envs", "validation_episodes")] == [20_000, 2, 3, 4]
    assert (agent.gamma, agent.rollout_steps) == (0.9, 1024)
    assert values_of({"network": ["4", 8]}) == {"network": [4, 8]}


@pytest.mark.parametrize("saved", ["# Größe\ngamma = 0.9".encode("cp1252"), "gamma\u00a0= 0.9".encode()])
def test_a_comment_in_another_encoding_or_a_pasted_space_does_no_harm(saved, tmp_path):
    (path := tmp_path / "a.toml").write_bytes(saved)
    assert config.Config(path).choose(ALGORITHMS, "ppo", None, "Mine-v0") == {"gamma": 0.9}


@pytest.mark.parametrize("algorithm", ["dqn", "c51", "sac", "td3"])
def test_a_run_of_format_version_1_did_not_normalise(algorithm, tmp_path):
    def chosen(keys="", version=1, saved_by=algorithm, used_by=algorithm, **options):
        (path := tmp_path / "a.toml").write_text(f'{keys}\n[run]\nformat_version = {version}\nalgorithm = "{saved_by}"')
        return config.Config(path).choose(ALGORITHMS, used_by, None, "Mine-v0", **options).get("normalize_observations")

    assert chosen() is False
    assert chosen("normalize-observations = true") is True
    assert [chosen(version=2), chosen(saved_by="ppo"), chosen(used_by="ppo"), chosen(policy={"memory": None})] == [
        None
    ] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = 0.9", "the key gama, which ppo does not know. Did you mean 'gamma'?"),
        ("[dqn.atari]\npasses = 2", "the key dqn.atari.passes, which dqn does not know"),
        ("[ppo.mujocco]\npasses = 2", "Did you mean 'mujoco'?"),
        ("[pppo]\npasses = 2", "Did you mean 'ppo'?"),
        ("gamma: 0.9", "not TOML in UTF-8: Expected '=' after a key in a key/value pair (at line 1"),
        ("steps = '20.000'", "may be a decimal mark or separate thousands. Write 20 or 20000"),
        ("env_kwargs = 3", "env_kwargs is 3, but must be a table"),
        ("steps = 0.5", "steps is 0.5"),
        ("gamma = 'high'", "gamma is 'high'"),
        ("memory = '__import__(1)'", "cannot be a __import__"),
        ("[run]\nformat_version = 6", "Upgrade tfrl"),
    ],
)
def test_a_bad_file_is_named(text, message, agents, capsys):
    Path("mine.toml").write_text(text)
    assert main(["train", "ppo", "CartPole-v1", "--config", "mine.toml"]) == 2
    assert message in capsys.readouterr().err


def test_a_file_has_arguments_for_the_env(agents):
    Path("mine.toml").write_text("[ppo.classic]\nenv_kwargs.g = 3.0")
    for given, gravity in ("{}", 3), ('{"g": 5}', 5):
        assert main(["train", "ppo", "Pendulum-v1", "--config", "mine.toml", "--env-kwargs", given]) == 0
        task = agents.pop()[1]
        assert task["env"]().unwrapped.g == task["validation_env"]().unwrapped.g == gravity


def test_a_game_has_the_tuned_frames_unless_a_policy_or_a_recording_had_others(agents):
    def shape_of(algorithm, *options):
        assert main(["train", algorithm, game, *options]) == 0
        agent, task = agents.pop()
        assert task["validation_env"]().observation_space.shape == agent.spaces.observation.leaves[0].shape
        return agent.spaces.observation.leaves[0].shape

    game = "PongNoFrameskip-v4"
    earlier = small("ppo", tfrl.envs.make(game, screen_size=12))
    earlier.save("earlier.keras")
    tfrl.record(earlier, game, steps=4).save("earlier.npz")
    assert shape_of("ppo") == (4, 42, 42)
    assert shape_of("ppo", "--env-kwargs", '{"obs_type": "ram"}') == (128,)
    assert shape_of("ppo", "--policy", "earlier.keras") == (4, 12, 12)
    assert shape_of("bc", "--demonstrations", "earlier.npz") == (4, 12, 12)


def test_a_tuned_shared_torso_yields_to_a_typed_value_network(agents):
    for options, is_shared in ([], True), (["--set", "value_network=TinyCNN"], False):
        assert main(["train", "a2c", "PongNoFrameskip-v4", "--set", "network=TinyCNN", *options]) == 0
        assert agents.pop()[0].get_config()["share_network"] is is_shared


def test_an_unfinished_run_keeps_the_tuned_settings_that_it_began_with(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(config, "TUNED", tuned := Path("tuned.toml"))
    monkeypatch.setattr(tfrl.Agent, "export", interrupt)
    command = ["train", "a2c", "CartPole-v1", "--validation-episodes", "1", "--epochs", "1", "--steps"]
    tuned.write_text("network = [4]\ngamma = 0.9")
    assert main([*command, "160"]) == 130
    tuned.write_text("network = [8]")
    monkeypatch.setattr(tfrl.Agent, "export", lambda *_, **__: None)
    assert main([*command, "320"]) == 0
    (folder,) = Path("runs").iterdir()
    saved = tomllib.loads((folder / "settings.toml").read_text())
    assert (saved["network"], saved["gamma"], saved["steps"]) == ([4], 0.9, 320)
    assert len((folder / "history.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize(("version", "words"), [(4, {"obs_sky": ["rain", "sun"]}), (5, None)])
def test_a_run_reads_the_words_of_a_table_as_its_version_did(version, words, agents):
    Path("log.csv").write_text("obs_sky,obs_room,action,episode\n" + "sun,1.5,0,0\n" * 3 + "rain,2.5,1,1\n" * 3)
    Path("old.toml").write_text(f'[run]\nformat_version = {version}\nalgorithm = "bc"\n')
    assert main(["train", "bc", "log.csv", "--config", "old.toml"]) == 0
    assert agents[-1][0].env_spaces.observation_words == words


@pytest.mark.parametrize(("algorithm", "share"), [("bc", 0.2), ("iql", 0.2), ("bandit", 0.1), ("flowbc", 0)])
def test_each_agent_says_how_much_of_a_log_is_held_out(algorithm, share, agents):
    Path("log.csv").write_text("obs,action,reward,terminated\n" + "0.5,0,1,0\n1.5,1,0,1\n" * 10)
    for flags in [], ["--validation-split", "0.5"]:
        assert main(["train", algorithm, "log.csv", "--set", "network=2", *flags]) == 0
    assert [task["validation_split"] for _, task in agents] == [share, 0.5]


def test_a_games_run_of_format_version_1_is_repeated_with_its_defaults(agents):
    Path("old.toml").write_text('passes = 4\n[run]\nformat_version = 1\nalgorithm = "ppo"')
    command = ["train", "ppo", "PongNoFrameskip-v4", "--env-kwargs", '{"screen_size": 12}', "--config"]
    assert main([*command, "old.toml"]) == 0
    settings_file.save(Path("new.toml"), config.Config(Path("old.toml")).choose(ALGORITHMS, "ppo", "atari", ""), {})
    assert main([*command, "new.toml"]) == 0
    found = [(agent.passes, agent.batch_size, agent.final_decay, agent.policy.normalizer) for agent, _ in agents]
    assert found == [(4, 64, False, None)] * 2
