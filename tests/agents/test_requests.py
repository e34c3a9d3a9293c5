"""Strings, large categories and candidates in an observation."""

import functools

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import Sampled
from tests.roster import small, under_verify
from tests.shop import AtRandom, Shop, requests, share_of_best, worth
from tfrl.core import text
from tfrl.networks.ids import Vocabulary

MASKED = functools.partial(Shop, masked=True, length=2)
TWO = spaces.Discrete(2)


def test_a_numeral_is_its_own_code_and_similar_ids_do_not_collide():
    assert [text.code(each) for each in ("0", "42", "-7", str(2**31 - 1))] == [0, 42, -7, 2**31 - 1]
    assert all(text.code(each) < 0 for each in ("", "007", "4.0", str(2**31), "é"))
    assert len({text.code(f"user-{number}") for number in range(300_000)}) == 300_000
    leaf = text.TextLeaf.of(())
    assert leaf.to_tensor([12, "12", 12.0, b"12", 2**40], "id").tolist() == [12] * 4 + [text.code(str(2**40))]
    with pytest.raises(tfrl.InputError, match=r'id does not fit Text\(\): it holds None.* Give ""'):
        leaf.to_tensor([None], "id")


@pytest.mark.backends
def test_a_vocabulary_keeps_its_rows_and_when_full_the_commonest():
    vocabulary = Vocabulary("user", 7, 0)

    def rows(*codes):
        return keras.ops.convert_to_numpy(vocabulary(np.int32(codes))).tolist()

    vocabulary.learn(np.int32([5, -3, 5, 2**31 - 2]))
    assert rows(5, -3, 2**31 - 2, 4, -(2**31), 2**31 - 1) == [1, 2, 3, 0, 0, 0]
    with pytest.warns(UserWarning, match="more than the 7 strings.* max_ids"):
        vocabulary.learn(np.int32([-9, 0, 0, 6, 6, 7, 7, 8, 8, 5]))
    assert rows(5, -3, 2**31 - 2, 0, 6, 7, 8, -9) == [1, 2, 3, 4, 5, 6, 7, 0]


@functools.cache
def trained(name):
    agent = small(name, MASKED, candidates="items", network=(32, 32), max_ids=10, activation="relu")
    if name == "bc":
        teacher = AtRandom()
        teacher.act = lambda seen: np.where(seen["action_mask"], worth(seen), -np.inf).argmax()
        agent.fit(tfrl.record(teacher, MASKED, 500, seed=0), epochs=10, verbose=0)
    elif name == "iql":
        agent.fit(tfrl.record(AtRandom(), MASKED, 1500, seed=0), epochs=10, verbose=0)
    else:
        agent.fit(MASKED, 6000, verbose=0)
    return agent


@pytest.mark.backends
@pytest.mark.parametrize("name", ["ppo", "dqn", *under_verify("a2c", "impala", "c51", "pqn", "iql", "bc")])
def test_an_agent_learns_what_a_string_means_for_any_number_and_order_of_candidates(name, tmp_path):
    agent = trained(name)
    assert min(share_of_best(agent, count, masked=True) for count in (4, 9)) > 0.75
    seen = requests(1, 6, masked=True)[0] | {"action_mask": np.ones(6), "user": "someone new"}
    turned = seen | {"items": {key: part[::-1] for key, part in seen["items"].items()}}
    assert agent.act(turned) == 5 - agent.act(seen)
    agent.save(tmp_path / "agent.keras")
    assert share_of_best(tfrl.load(tmp_path / "agent.keras"), masked=True) == share_of_best(agent, masked=True)


@pytest.mark.parametrize(
    ("name", "file", "quantize", "takes_any"),
    [
        ("dqn", "policy.tflite", None, True),
        ("ppo", "policy.c", None, False),
        *(
            pytest.param(*each, marks=pytest.mark.verify)
            for each in [
                ("ppo", "served", None, True),
                ("c51", "policy.tflite", None, True),
                ("ppo", "policy.onnx", None, True),
                ("ppo", "policy.tflite", "float16", True),
                ("ppo", "policy.tflite", "dynamic", True),
                ("ppo", "policy.c", "int8", False),
                ("dqn", "policy.tflite", "int8", False),
            ]
        ),
    ],
)
def test_an_export_takes_the_same_strings(name, file, quantize, takes_any, tmp_path):
    agent = trained(name)
    path = agent.export(tmp_path / file, quantize=quantize, validation_env=MASKED if quantize else None, verbose=False)
    actor = tfrl.runtime.load(path)
    assert share_of_best(actor, masked=True) == pytest.approx(share_of_best(agent, masked=True), abs=0.03)
    if takes_any:
        assert share_of_best(actor, 9, masked=True) == pytest.approx(share_of_best(agent, 9, masked=True), abs=0.03)
    else:
        with pytest.raises(tfrl.InputError, match="9 candidates, but this export takes exactly 4"):
            share_of_best(actor, 9, masked=True)


@pytest.mark.verify
def test_candidates_without_strings_run_on_a_microcontroller(tmp_path):
    observation = spaces.Dict(user=spaces.Box(-1, 1, (2,)), items=spaces.Box(-1, 1, (3, 2)))
    agent = small("ppo", tfrl.Spaces(observation, spaces.Discrete(3)), candidates="items")
    agent.export(tmp_path / "policy.h", verbose=False)
    assert agent.export_report.agreement == 1


class Words(Sampled):
    def __init__(self):
        super().__init__(spaces.Text(3), spaces.Box(-1, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.word = ["up", "down"][self.np_random.integers(2)]
        return self.word, {}

    def step(self, action):
        return self.word, float(action[0] if self.word == "up" else -action[0]), True, False, {}


@pytest.mark.parametrize("name", under_verify("sac", "td3", "td7", "ppo"))
def test_a_lone_text_decides_a_continuous_action_and_survives_a_backup(name, tmp_path):
    def train():
        agent = small(name, Words, max_ids=3, **{"memory": keras.layers.GRUCell(8)} if name == "ppo" else {})
        agent.fit(Words, 3000, callbacks=[tfrl.callbacks.Backup(tmp_path, keep=True)], verbose=0)
        return agent

    for agent in train(), train():
        up, down = agent.act_batch(["up", "down"])[0][:, 0]
        assert up > 0.5 > -0.5 > down


def test_an_on_policy_update_takes_strings_and_an_unfinished_episode():
    agent = small("ppo", MASKED, candidates="items", passes=1)
    steps = tfrl.record(agent, MASKED, 40, seed=0, deterministic=False)
    assert agent.update(steps.part(0, 79))["env_steps"] == 79
    with pytest.raises(tfrl.InputError, match="likeliest"):
        agent.update(tfrl.record(agent, MASKED, 200, seed=0))


def test_later_demonstrations_bring_their_strings():
    def saying(word):
        return tfrl.Episodes([word] * 4, [0, 1] * 2, [1] * 4, [True] * 4)

    agent = small("dqn", tfrl.Spaces(spaces.Text(4), TWO))
    for word in "ab":
        agent.update(saying("a"), demonstrations=saying(word))
    (vocabulary,) = agent.policy.encoder.vocabularies.values()
    assert np.array(vocabulary(np.int32(list(map(text.code, "abc"))))).tolist() == [1, 2, 0]


def embedding(rows):
    return keras.Sequential([keras.layers.Embedding(rows, 3), keras.layers.Flatten()])


@pytest.mark.parametrize("space", [spaces.Discrete(50, start=1), spaces.Box(0, 49, (1,)), spaces.Text(4)])
def test_a_users_embedding_gets_ids(space):
    observation = spaces.Dict(user=space, age=spaces.Box(0, 99, (1,)))
    agent = small("bc", tfrl.Spaces(observation, TWO), network={"user": embedding(64)}, max_ids=60)
    users = {spaces.Text: np.array(list("abc")), spaces.Box: np.float32([[1], [2], [3]])}.get(type(space), [2, 3, 4])
    table = next(each for each in agent.weights if each.name == "embeddings")
    before = table.numpy().copy()
    agent.fit(tfrl.Episodes({"user": users, "age": [[20.0], [30], [40]]}, [0, 1, 0]), epochs=2, verbose=0)
    assert np.flatnonzero((table.numpy() != before).any(axis=1)).tolist() == [1, 2, 3]


def test_a_functional_model_gets_ids_only_where_it_embeds_them():
    inputs = {"user": keras.Input((1,), dtype="int32", name="user"), "day": keras.Input((7,), name="day")}
    network = keras.Model(inputs, keras.layers.Concatenate()([embedding(5000)(inputs["user"]), inputs["day"]]))
    observation = spaces.Dict([("user", spaces.Discrete(5000)), ("day", spaces.Discrete(7))])
    encoded = small("bc", tfrl.Spaces(observation, TWO), network=network).policy.encoder.encode(
        {"user": [9], "day": [1]}
    )
    assert [np.array(each).tolist() for each in encoded] == [[[9]], [[0, 1, 0, 0, 0, 0, 0]]]


def test_a_large_discrete_gets_an_embedding_unless_that_is_turned_off():
    big = tfrl.Spaces(spaces.Discrete(100_000), TWO)
    assert [small("bc", big, embed_ids=each, network=64).count_params() // 100_000 for each in (True, False)] == [
        16,
        64,
    ]


TEXT = tfrl.Spaces(spaces.Dict(user=spaces.Text(4), age=spaces.Box(0, 1)), TWO)


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("bc", TEXT, lambda: {"network": {"user": keras.layers.StringLookup()}}, "StringLookup.* Text spaces"),
        ("bc", TEXT, lambda: {"network": {"user": keras.layers.IntegerLookup()}}, "IntegerLookup.* Text spaces"),
        ("bc", TEXT, lambda: {"network": keras.utils.FeatureSpace({"user": "string_categorical"})}, "Text spaces"),
        ("bc", TEXT, lambda: {"network": {"user": embedding(10)}}, "needs input_dim=4096"),
        ("bc", TEXT, lambda: {"network": embedding(5000)}, "side by side. Give it one entry"),
        ("ppo", TEXT, lambda: {"value_network": {"age": embedding(9)}}, "the policy's network has none"),
        ("ppo", Shop, lambda: {"candidates": "item"}, "no key of the observation.* 'items'"),
        ("ppo", Shop, lambda: {"candidates": "age"}, "one row a candidate"),
        ("ppo", tfrl.Spaces(Shop().observation_space, TWO), lambda: {"candidates": "items"}, r"be Discrete\(4\)"),
        ("ppo", Shop, lambda: {"candidates": "items", "memory": keras.layers.GRUCell(2)}, "memory does not work"),
        ("ppo", Shop, lambda: {"candidates": "items", "curiosity": tfrl.ICM()}, "ICM is a reward model"),
        ("dqn", Shop, lambda: {"candidates": "items", "dueling": True}, "dueling=True does not work"),
        ("sac", Shop, lambda: {"candidates": "items"}, "SAC has no setting 'candidates'"),
    ],
)
def test_what_does_not_work_is_refused_by_name(name, env, settings, message):
    with pytest.raises(tfrl.InputError, match=message):
        small(name, env, **settings())


def test_exports_that_cannot_have_strings_are_refused(tmp_path):
    with pytest.raises(tfrl.InputError, match="cannot learn with a Text"):
        small("ppo", TEXT).export(tmp_path / "policy.tflite", trainable=True)
    with pytest.raises(tfrl.ExportError, match="full_int8 does not work with candidates, strings"):
        trained("ppo").export(tmp_path / "policy.tflite", quantize="full_int8", validation_env=MASKED)


def test_candidates_in_a_tuple_with_a_mask_of_floats_are_decided_logged_and_verified(tmp_path):
    items = spaces.Tuple([spaces.Box(0, 1, (4, 2)), spaces.Tuple([spaces.Text(4)] * 4)])
    request = spaces.Dict(items=items, action_mask=spaces.Box(0, 1, (4,)))
    agent = tfrl.Bandit(tfrl.Spaces(request, spaces.Discrete(4)), candidates="items", network=(4,), seed=0)
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite", verbose=False), log=tmp_path / "log")
    for mask in [0, 0, 0, 1], [0, 1, 0]:
        seen = {"items": (np.ones((len(mask), 2)), tuple("abcd"[: len(mask)])), "action_mask": mask}
        assert agent.act(seen) == actor.decide(seen).action == mask.index(1)
    log = tfrl.Episodes.load(tmp_path / "log", missing_reward=0)
    assert log.observations["action_mask"].tolist() == [[0, 0, 0, 1], [0, 1, 0, 0]]
    assert tfrl.verify(agent, log).agreement == 1


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"items": spaces.Box(0, 1, (2, 3)), "action_mask": spaces.MultiBinary((2, 1))}, "needs one axis"),
        ({"items": spaces.Box(0, 255, (2, 8), "uint8")}, "taken for one image"),
    ],
)
def test_candidates_that_cannot_change_in_number_are_refused(entries, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.Bandit(tfrl.Spaces(spaces.Dict(entries), TWO), candidates="items")
