"""FlowBC, its exports, and BC's advice to use it."""

import contextlib
import warnings

import keras
import numpy as np
import onnx
import pytest
from gymnasium import spaces

import tfrl
from tests.demonstrated import Detour, Obstacle, Pick, Picker, write_lerobot
from tests.roster import assert_same, differ, small, state_of, under_verify
from tfrl.cli import main
from tfrl.export import flatbuffer
from tfrl.learners.dataset import Demonstrations

BOX, PLAIN = spaces.Box(-9, 9, (2,)), {"jitter": 0, "history_dropout": 0}


@pytest.fixture(scope="module")
def picks():
    return tfrl.record(Picker(env := Pick()), env, 20, seed=0)


@pytest.fixture(scope="module")
def picker(picks):
    """Plays three steps of each chunk. Tests must not change it."""
    agent = small("flowbc", Pick(), relative_to="agent_pos", play_steps=3, history_steps=3, **PLAIN)
    agent.fit(picks, 10, verbose=0)
    return agent


def test_chunks_and_histories_stay_within_their_episode():
    steps = np.float32([0, 1, 2, 3, 4])[:, None].repeat(2, 1)
    agent = small("flowbc", tfrl.Spaces(BOX, BOX), chunk_size=3, history_steps=3, **PLAIN)
    data = Demonstrations(tfrl.Episodes(steps, -steps, truncations=steps[:, 0] == 2), agent.spaces)
    fields = agent.learner.fields(data, np.arange(5), np.random.default_rng(0))
    assert (-fields["actions"][..., 0]).tolist() == [[0, 1, 2], [1, 2, 2], [2, 2, 2], [3, 4, 4], [4, 4, 4]]
    assert fields["past"][:, ::2].tolist() == [[0, 0], [0, 0], [1, 0], [3, 3], [3, 3]]


@pytest.mark.parametrize("history", [1, 2])
def test_learning_moves_floats_with_their_history_and_drops_some_histories(history):
    steps = np.arange(4000)
    seen, place = (
        {"count": np.int32(steps[:, None]), "place": np.float32([steps, -steps]).T},
        spaces.Box(-4e3, 4e3, (2,)),
    )
    both = tfrl.Spaces(spaces.Dict(count=spaces.Box(0, 4000, (1,), "int32"), place=place), place)
    agent, data = small("flowbc", both, history_steps=history), Demonstrations(tfrl.Episodes(seen, seen["place"]), both)
    fields = agent.learner.fields(data, steps, np.random.default_rng(0))
    assert_same([fields["observations"]["count"], fields["actions"][:, 0]], seen.values())
    moves = fields["observations"]["place"] - seen["place"]
    assert moves[:, 0].std() == pytest.approx(0.04 * steps.std(), rel=0.05)
    np.testing.assert_allclose(moves[:, 0], -moves[:, 1])  # As in the data.
    if history > 1:
        changes = fields["observations"]["place"][:, 0] - fields["past"][:, 1]
        np.testing.assert_allclose(changes, changes > 0.5, atol=1e-3)
        assert changes.mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.backends
def test_it_plans_by_eulers_method_from_what_training_shows_it_and_plays_the_chunk(picker, picks):
    policy, data = picker.policy, Demonstrations(picks[0], picker.spaces)
    fields = picker.learner.fields(data, np.array([0, 3]), np.random.default_rng(0))
    conditions, points = policy.conditions(fields["observations"], fields["past"]), np.zeros((2, 24), "float32")
    for time in np.float32([0, 1 / 3, 2 / 3]):
        points += np.array(policy.velocity(conditions, points, np.full((2, 1), time))) / 3
    chunks = (points * np.sqrt(policy.chunks.variance.numpy()) + policy.chunks.mean.numpy()).reshape(2, 6, 4)[:, :3]
    targets = (fields["observations"]["agent_pos"][:, None] + chunks[..., 2:] / 2).clip(0, 1)
    for _ in range(2):
        picker.reset()
        played = [picker.act(each) for each in picker.spaces.observation.rows(data.observations)[:5]]
        np.testing.assert_allclose([each["target"] for each in played], targets.reshape(6, 2)[:5], atol=1e-5)
        assert [each["grip"] for each in played] == chunks[..., :2].argmax(-1).ravel()[:5].tolist()


def test_a_chunk_that_is_wider_than_the_network_keeps_none_of_its_noise():
    actions = np.random.default_rng(0).normal(size=(256, 1)).astype("float32").repeat(64, 1)
    agent = small("flowbc", tfrl.Spaces(BOX, spaces.Box(-9, 9, (64,))), chunk_size=1)
    agent.fit(tfrl.Episodes(np.zeros((256, 2), "float32"), actions), 20, verbose=0)
    sampled, _ = agent.act_batch(np.zeros((50, 2)), deterministic=False, seed=0)
    assert sampled.std(axis=1).mean() < 0.2 < sampled.mean(axis=1).std()


def test_rows_of_a_batch_plan_at_their_own_times(picker, picks):
    seen = {key: values[:2] for key, values in picks.observations.items()}
    _, state = picker.act_batch(seen)
    state[1] = 0
    together, after = picker.act_batch(seen, state)
    for row in range(2):
        alone, own = picker.act_batch(
            {key: values[row : row + 1] for key, values in seen.items()}, state[row : row + 1]
        )
        np.testing.assert_allclose(together["target"][row], alone["target"][0], atol=1e-5)
        np.testing.assert_allclose(after[row], own[0], atol=1e-5)
    assert after[:, 0].tolist() == [1, 2]


def weighted_ops(content):
    """Returns how many dense layers the first subgraph has, and the one that it calls when a chunk is due."""
    model = flatbuffer.unpacked(content)
    (choice,) = (op for graph, op in flatbuffer.operators(model, "IF") if graph is model.subgraphs[0])
    dense = [graph for graph, _ in flatbuffer.operators(model, "FULLY_CONNECTED")]
    return dense.count(model.subgraphs[0]), dense.count(model.subgraphs[choice.builtinOptions.thenSubgraphIndex])


@pytest.mark.parametrize(
    "name",
    [
        "a.tflite",
        "a.c int8",
        *under_verify("a.onnx", "served", "a.c", "a.h", "a.h int8", "a.tflite int8", "a.tflite float16"),
    ],
)
def test_every_export_plays_it_and_skips_the_network_between_chunks(name, picker, picks, tmp_path):
    name, _, mode = name.partition(" ")
    checks = {"quantize": mode, "calibration": picks, "min_agreement": 0.5} if mode else {}
    path = picker.export(tmp_path / name, **checks)
    assert "for the slowest" in str(picker.export_report)
    if name != "a.h":
        assert tfrl.verify(tfrl.runtime.load(path), picks, reference=picker, min_agreement=0.95 if mode else 1)
    if name == "a.tflite":
        assert weighted_ops(path.read_bytes()) == (0, 1 + 3 * picker.flow_steps)
    elif name == "a.c":
        before, _, rest = path.read_text().partition("static int a_run")[2].partition("if (*(")
        assert (before.count("_loop_") < 30) and rest.partition("}")[0].count("_loop_") > 30
    elif name == "a.onnx":
        assert {"If", "MatMul", "Gemm"} & {node.op_type for node in onnx.load(path).graph.node} == {"If"}


@pytest.mark.verify
def test_it_is_saved_resumed_and_handed_on(picker, picks, tmp_path):
    picker.save(tmp_path / "agent.keras")
    first, second = (tfrl.load(tmp_path / "agent.keras") for _ in range(2))
    assert_same(state_of(first), state_of(picker))
    assert_same(
        tfrl.FlowBC(Pick(), policy=picker.policy, flow_steps=2).policy.get_weights(), picker.policy.get_weights()
    )
    with pytest.raises(tfrl.InputError, match="would act differently"):
        tfrl.FlowBC(Pick(), policy=picker.policy, relative_to="object")
    with pytest.raises(tfrl.InputError, match="other weights"):
        tfrl.PPO(Pick(), policy=picker.policy)
    first.fit(picks, 1, verbose=0, callbacks=[tfrl.callbacks.Backup(tmp_path / "backup", keep=True)])
    assert differ(state_of(first), state_of(second))
    epochs = []
    watch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    second.fit(picks, 2, verbose=0, callbacks=[tfrl.callbacks.Backup(tmp_path / "backup"), watch])
    assert (epochs, second.env_steps) == ([1], first.env_steps + len(picks))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tfrl.FlowBC(Pick(), relative_to="agent"), "relative_to is 'agent'.* 'agent_pos'"),
        (lambda: tfrl.FlowBC("Pendulum-v1", relative_to=True), "needs one Box of 3 numbers"),
        (lambda: tfrl.FlowBC(Pick(), relative_to=1), "must be a key"),
        (lambda: tfrl.FlowBC(Pick(), play_steps=17), "only chunk_size=16"),
        (lambda: tfrl.FlowBC(Pick(), memory=keras.layers.GRUCell(2)), "memory"),
        (lambda: tfrl.FlowBC(Pick(), candidates="object"), "candidates"),
        (lambda: small("flowbc", Pick()).fit(Pick, 10, teacher=Detour()), "takes no teacher"),
        (lambda: small("flowbc", Pick()).export("a.tflite", trainable=True), "no trainable export"),
        (lambda: small("flowbc", Obstacle()).sample_batch([[0, 0]]), "no probabilities"),
    ],
)
def test_what_it_cannot_do_is_refused(make, message):
    with pytest.raises(tfrl.InputError, match=message):
        make()


def test_a_log_cannot_judge_its_sampled_chunks(picker, picks):
    with pytest.raises(tfrl.InputError, match="sampled chunks"):
        tfrl.estimate(picker, picks, deterministic=False)


def test_full_int8_is_refused(picker, picks, tmp_path):
    with pytest.raises(tfrl.ExportError, match="full_int8 does not work with FlowBC"):
        picker.export(tmp_path / "a.tflite", quantize="full_int8", calibration=picks)


@pytest.mark.verify
@pytest.mark.backends
@pytest.mark.parametrize(
    "settings",
    [
        {"chunk_size": 1, "history_steps": 1, "layer_norm": True, "jitter": 0},
        {"network": {"place": keras.layers.Dense(8), "hidden": False}, "play_steps": 6},
    ],
)
def test_it_takes_any_spaces_and_keeps_to_the_mask(settings, tmp_path):
    entries = {"place": BOX, "hidden": BOX, "mode": spaces.Discrete(3), "task": spaces.Text(5)}
    entries |= {"camera": spaces.Box(0, 255, (12, 12, 3), "uint8"), "action_mask": spaces.MultiBinary(3)}
    action = spaces.Tuple([spaces.Discrete(3, start=5), BOX, spaces.MultiBinary(2), spaces.Box(0, 9, (1, 3), "int32")])
    (observation := spaces.Dict(entries)).seed(0), action.seed(0)
    seen = [observation.sample() | {"action_mask": np.ones(3, "int8")} for _ in range(120)]
    taken = [(6, each["place"], *action.sample()[2:]) for each in seen]
    agent = small("flowbc", tfrl.Spaces(observation, action), relative_to="place", **settings)
    assert "val_loss" in agent.fit(tfrl.Episodes(seen, taken), 30, validation_split=0.2, verbose=0).history
    first = agent.act(seen[0])
    assert action.contains(first) and first[0] == 6
    np.testing.assert_allclose(first[1], seen[0]["place"], atol=20 if agent.chunk_size > 1 else 1e-4)
    assert agent.act(seen[1] | {"action_mask": np.int8([1, 0, 1])}, deterministic=False)[0] != 6
    for name in "a.tflite", "a.c", "a.onnx", "served":
        agent.export(tmp_path / name)


@pytest.mark.parametrize(("sides", "warns"), [((-1, 1), True), ((1,), False)])
def test_bc_points_here_where_demonstrations_fork(sides, warns):
    demonstrations, agent = tfrl.record(Detour(sides), Obstacle, 20, seed=0), small("bc", Obstacle())
    agent.jit_compile = False
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*FlowBC")
        with pytest.raises(UserWarning, match="different ways") if warns else contextlib.nullcontext():
            agent.fit(demonstrations, 1, verbose=0)


@pytest.mark.verify
def test_one_command_goes_from_a_lerobot_folder_to_a_checked_export(picks, tmp_path, capsys):
    features = {"observation.state": picks.observations["agent_pos"], "action": np.float32(picks.actions["target"])}
    folder = write_lerobot(tmp_path / "robot", features, picks.lengths)
    options = "--set", "relative_to=observation.state", "--set", "network=16,16", "--epochs", "2"
    command = ["train", "flowbc", str(folder), *options, "--out", str(tmp_path / "run"), "--quantize", "int8"]
    for refused in [], ["--export", "policy.onnx"]:
        assert main([*command, *refused]) == 2
        assert "quantize" in capsys.readouterr().err
        assert not (tmp_path / "run").exists()
    assert main([*command, "--seed", "0", "--export", "policy.c"]) == 0
    assert "It agrees with the agent on 100.0%" in capsys.readouterr().out
    actors = [tfrl.runtime.load(tmp_path / "run" / name) for name in ("policy.tflite", "policy.c")]
    np.testing.assert_allclose(*(actor.act({"observation.state": [0.5, 0.5]}) for actor in actors), atol=0.02)
    assert "int8_t" in (tmp_path / "run/policy.c").read_text()
