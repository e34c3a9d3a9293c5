"""What users stored with any release opens, whole."""

import json
import shutil

import numpy as np
import pytest

import tfrl
from tests.roster import under_verify
from tests.stored import cases, game, runs
from tests.stored.pin import HERE, computed, differences, outputs, pin_of
from tests.stored.write import NESTED, backed_up, figures
from tfrl.cli.config import Config
from tfrl.cli.settings import values_of
from tfrl.core.migrations import absent_settings

FOLDERS = [path.parent for path in sorted(HERE.glob("*/figures.json"))]
AGENTS = [
    pytest.param(path, marks=[pytest.mark.verify] * any((each / path.name).exists() for each in FOLDERS[:number]))
    for number, folder in enumerate(FOLDERS)
    for path in sorted(folder.glob("*.keras"))
]
"""`make test` takes each agent from the oldest folder that has it, and `make verify` from the later ones."""
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def assert_whole(agent, folder, name):
    """A later agent may hold more variables, and in another order."""
    stored, found = json.loads((folder / "figures.json").read_text("utf-8"))[name], figures(agent)
    sums = found.pop("sums")
    assert [each for each in stored["sums"] if not np.isclose(each, sums, rtol=1e-7, atol=0).any()] == []
    assert found == {key: pytest.approx(stored[key]) for key in found}
    return stored


def test_the_first_releases_files_are_there():
    assert len(list(FOLDERS[0].glob("*.keras"))) == 9


@pytest.mark.filterwarnings("ignore:These actions are too regular")
@pytest.mark.parametrize("path", AGENTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_agent_has_its_state_acts_as_recorded_and_computes_and_learns_as_pinned(path):
    agent = tfrl.load(path)
    assert_whole(agent, path.parent, path.stem)
    assert tfrl.verify(agent, path.with_suffix(".npz"), min_agreement=1).passed
    assert differences(computed(agent, path), path, "loaded", "updated") == []


def test_the_pins_notice_two_critics_or_two_slots_that_have_swapped_places():
    path = FOLDERS[0] / "td3.keras"
    agent = tfrl.load(path)
    slots = agent.optimizer.parts["policy"].variables
    for first, second in (slots[2], slots[3]), *zip(*(head.weights for head in agent.critic.heads), strict=True):
        values = first.numpy().copy(), second.numpy().copy()
        first.assign(values[1])
        second.assign(values[0])
    found = differences(computed(agent, path), path, "loaded", "updated")
    assert {"loaded critics 0", "loaded policy_optimizer 2", "updated policy 3"} <= set(found)


@pytest.mark.filterwarnings("ignore:These actions are too regular")
@pytest.mark.parametrize("name", ["functional", "grid", "raw_dqn"])
def test_an_agent_that_is_built_differently_today_goes_on_as_pinned(name):
    path = cases.FOLDER / f"{name}.keras"
    assert differences(computed(tfrl.load(path), path), path, "loaded", "updated") == []


def test_an_agent_from_when_variances_had_an_epsilon_acts_as_it_did_also_when_saved_again(tmp_path):
    path = cases.FOLDER / "faint.keras"
    tfrl.load(path).save(tmp_path / "again.keras")
    found = outputs(tfrl.load(tmp_path / "again.keras"), tfrl.Episodes.load(path.with_suffix(".npz")))
    with np.load(pin_of(path)) as pinned:
        for name, array in found.items():
            np.testing.assert_allclose(array, pinned[f"loaded {name} 0"], rtol=1e-5)


@pytest.mark.parametrize("name", ["raw_dqn", "raw_sac"])
def test_weights_from_before_the_default_normaliser_go_into_an_agent_made_by_the_same_call(name):
    (env, make), path = cases.CASES[name], cases.FOLDER / f"{name}.keras"
    agent = make(env)
    agent.load_weights(path.with_suffix(".weights.h5"))
    computations = [f"{stage} {each}" for stage in ("loaded", "updated") for each in ("value", "mode", "sampled")]
    assert differences(computed(agent, path), path, *computations) == []


@pytest.mark.parametrize("named", [{}, {"images": True}])
def test_weights_for_a_grid_that_was_taken_for_an_image_go_into_an_agent_made_by_the_same_call(named):
    path, options = cases.FOLDER / "grid.keras", cases.QUICK | {"share_network": True}
    agent = tfrl.A2C(cases.grid, **options, **named)
    agent.load_weights(path)
    assert tfrl.verify(agent, path.with_suffix(".npz"), min_agreement=1).passed
    assert differences(computed(agent, path), path, "loaded value", "loaded sampled", "loaded policy") == []


@each_folder
@pytest.mark.parametrize("name", ["ppo.tflite", "ppo/1"])
def test_an_export_acts_as_recorded_and_samples(folder, name):
    actor, episodes = tfrl.runtime.load(folder / name, seed=0), tfrl.Episodes.load(folder / "ppo.npz")
    assert tfrl.verify(actor, episodes, min_agreement=1).passed
    choices, amounts = actor.act_batch(episodes.observations, deterministic=False)[0]
    assert all(NESTED[1].contains(action) for action in zip(choices, amounts, strict=True))
    assert len(np.unique(amounts)) > 12


@pytest.mark.parametrize(
    "name",
    [
        "1b/ppo_model.h",
        "2/ppo_model.h",
        "2/ppo.c",
        "2/ppo.onnx",
        "3/ppo_model.h",
        "3/ppo.c",
        "3/ppo.onnx",
        "4/ppo.c",
        "5/ppo.c",
    ],
)
def test_a_greedy_export_acts_as_recorded(name):
    """The header in 1b is of the agent in 1."""
    assert tfrl.verify(tfrl.runtime.load(HERE / name), HERE / name[0] / "ppo.npz", min_agreement=1).passed


@each_folder
def test_episodes_have_every_field(folder):
    episodes = tfrl.Episodes.load(folder / "ppo.npz")
    assert episodes.observations["camera"].shape == (12, 6, 6)
    assert episodes.final_observations["joints"].shape == (4, 2)
    assert (episodes.rewards.sum(), episodes.terminations.sum(), episodes.truncations.sum()) == (12, 4, 0)


@each_folder
def test_a_backup_comes_back_and_goes_on(folder, tmp_path):
    backup = shutil.copytree(folder / "backup", tmp_path / "backup")
    agent, _ = backed_up(backup, 256)
    stored = assert_whole(agent, folder, "backup")
    ours, theirs = agent.replay.to_episodes(), tfrl.Episodes.load(folder / "replay.npz")
    for field in "observations", "actions", "rewards", "terminations", "final_observations":
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))
    agent, history = backed_up(backup, 512)
    assert (agent.env_steps, len(agent.replay), history["loss"][:2]) == (512, 512, stored["loss"])
    assert agent.epsilon == pytest.approx(1 - 512 / 10_000 * (0.95 if folder.name == "1" else 0.85))


@each_folder
def test_a_runs_settings_are_read(folder):
    assert Config(folder / "settings.toml").choose(["ppo"], "ppo", None, "CartPole-v1") == {
        **absent_settings(int(folder.name)),
        **({"fine_tuning": False} if folder.name < "5" else {}),
        **(
            {"learning_rate": 6e-4, "gae_lambda": 0.98, "batch_size": 64, "entropy_weight": 0}
            if folder.name < "4"
            else {}
        ),
        **({"learning_rate": 3e-4, "gae_lambda": 0.95} if folder.name == "1" else {}),
        "gamma": 0.9,
        "network": [4],
    }


def test_a_run_from_before_a_default_changed_goes_on_with_the_earlier_one(tmp_path):
    def run(steps, **settings):
        agent, backup = tfrl.A2C("CartPole-v1", seed=0, network=4, **settings), tmp_path / "backup"
        agent.fit("CartPole-v1", steps, epochs=1, callbacks=[tfrl.callbacks.Backup(backup, keep=True)], verbose=0)
        return agent

    run(160, learning_rate=5e-4, final_decay=False)
    manifest = tmp_path / "backup" / "backup.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 1}))
    run(240)  # It is now of today's version, and still remembers.
    agent = run(480)
    assert (agent.env_steps, agent.learning_rate, float(agent.optimizer.learning_rate)) == pytest.approx(
        (480, 5e-4, 5e-4)
    )
    assert agent.history.history["learning_rate"][-1] == pytest.approx(5e-4)  # It has not decayed.
    (path := tmp_path / "settings.toml").write_text('[run]\nformat_version = 1\nalgorithm = "a2c"\n')
    earlier = absent_settings(1) | {"learning_rate": 5e-4, "fine_tuning": False}
    assert Config(path).choose(["a2c"], "a2c", None, "CartPole-v1") == earlier


def test_a_settings_file_from_before_a_schedule_changed_gives_the_earlier_one(tmp_path):
    (path := tmp_path / "settings.toml").write_text('[run]\nformat_version = 1\nalgorithm = "dqn"\n')
    keys = Config(path).choose(["dqn"], "dqn", "box2d", "LunarLander-v3")
    assert values_of(keys)["epsilon"] == tfrl.schedules.Linear(1, 0.05, 10_000)
    assert "epsilon" not in Config(path).choose(["dqn"], "dqn", "atari", "ALE/Pong-v5")


def test_a_run_on_a_game_goes_on_with_its_settings_and_with_pixels_that_are_not_standardised(tmp_path):
    agent, values = game.make(), np.load(game.FOLDER / "values.npy")
    assert (agent.passes, agent.normalize_observations) == (3, True)
    agent.load_weights(*game.FOLDER.glob("*.weights.h5"))
    np.testing.assert_allclose(agent.value(game.frames()), values, rtol=1e-5)

    agent = game.run(shutil.copytree(game.FOLDER, tmp_path / "backup"), 4096)
    assert agent.history.history["gradient_steps"][-1] == 2 * 320  # Ten passes in minibatches of 64.
    assert (agent.entropy_weight, agent.policy.normalizer.mean.numpy().max()) == (0, 0)


@pytest.mark.parametrize("folder", ["2", "3", "3b"])
@pytest.mark.parametrize("name", ["log", "logged.npz"])
def test_a_log_has_its_rewards_and_the_actions_and_probabilities_that_its_policy_gave(folder, name):
    """The log in 3b has format version 2, and is of the policy in 3."""
    log, actor = tfrl.Episodes.load(HERE / folder / name), tfrl.runtime.load(HERE / folder[0] / "ppo.tflite")
    assert (log.rewards.tolist(), log.terminations.tolist()) == ([0, 1, 2] * 4, [False, False, True] * 4)
    assert set(log.model_versions) == {actor.model_version}
    first = {key: part[:1] for key, part in log.observations.items()}
    (choice, amounts), _, log_probs = actor.sample_batch(first, seed=0)
    assert (choice[0], *amounts[0], log_probs[0]) == pytest.approx(
        (log.actions[0][0], *log.actions[1][0], log.log_probs[0]), abs=1e-4
    )


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", runs.RUNS)
def test_weights_of_an_agent_that_is_built_differently_today_open_with_no_extra_argument(name):
    agent = runs.make(name)
    agent.load_weights(*(runs.HERE / name).glob("*.weights.h5"))
    np.testing.assert_allclose(runs.values(name, agent), np.load(runs.HERE / name / "values.npy")[0], atol=1e-5)


@pytest.mark.parametrize("name", ["1c/grid", "2b/float_image", "2b/c51", *under_verify("1c/keys")])
def test_its_backup_goes_on_as_it_did_in_that_release_and_can_be_opened_again(name, tmp_path):
    backup, wanted = shutil.copytree(runs.HERE / name, tmp_path / "backup"), np.load(runs.HERE / name / "values.npy")[1]
    for _ in range(2):  # The second call finds a finished run in today's format.
        np.testing.assert_allclose(
            runs.values(name, runs.run(name, backup, 3 * runs.STEPS)), wanted, rtol=1e-3, atol=1e-4
        )


def test_a_settings_file_of_version_2_keeps_its_rate_its_scales_and_its_support(tmp_path):
    text = 'learning_rate = 0.01\ncuriosity = "ICM(width=8)"\n[run]\nformat_version = 2\nalgorithm = "c51"\n'
    (path := tmp_path / "settings.toml").write_text(text)
    keys = values_of(Config(path).choose(["c51"], "c51", "classic", "CartPole-v1"))
    curiosity = keys.pop("curiosity")
    assert (curiosity.scale, curiosity.width) == (0.01, 8)
    earlier = {"float_images": False, "final_decay": False, "reward_scale": 1, "v_min": -100, "v_max": 100}
    assert keys == {"learning_rate": 0.01, "batch_norm": False, "embed_ids": False, **earlier}
