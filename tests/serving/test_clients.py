import contextlib
import copy
import json
import os
import pickle
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import urllib3
from gymnasium import spaces

import tfrl
from saved_models.recipes import RECIPES
from tests.probes import Sampled, stacked
from tests.roster import STORED, small
from tests.runtime.batches import FIRST_OBSERVATION, FIRST_RELEASE, assert_no_actions, random_rows
from tests.serving.conftest import free_port
from tests.shop import AtRandom, Shop
from tfrl.cli import main
from tfrl.runtime.serving.endpoint import Endpoint

LEANING = [0, 0, 0.1, 1]


@pytest.mark.parametrize("name", RECIPES)
def test_a_served_policy_acts_like_its_file_in_batches_of_1_and_64(server, protocol, name):
    served, local = tfrl.runtime.load(server.url(protocol, name)), tfrl.runtime.load(STORED / name / "policy.tflite")
    recording = tfrl.record(served, RECIPES[name].env, steps=64, seed=0)
    assert tfrl.verify(local, recording, min_agreement=1).passed
    found, wanted = (
        actor.spaces.action.flatten(actor.act_batch(recording.observations, deterministic=False, seed=0)[0])
        for actor in (served, local)
    )
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("name", ["cartpole", "recurrent", "duel"])
def test_an_empty_batch_gives_an_empty_result(server, protocol, name):
    assert_no_actions(tfrl.runtime.load(server.url(protocol, name)))


def test_the_state_is_float32(server, protocol):
    assert tfrl.runtime.load(server.url(protocol, "recurrent")).act_batch([[0, 0]])[1].dtype == "float32"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda actor: pickle.loads(pickle.dumps(actor))])
def test_a_copy_goes_on_with_the_episode(server, protocol, duplicate):
    actor = tfrl.runtime.load(server.url(protocol, "recurrent"), seed=0)
    first, *rest = random_rows(actor, 10)
    actor.act(first, deterministic=False)
    twin = duplicate(actor)
    assert [twin.act(row, deterministic=False) for row in rest] == [actor.act(row, deterministic=False) for row in rest]
    np.testing.assert_array_equal(twin._carried, actor._carried)
    assert twin.version == 1


def test_a_forked_child_has_a_connection_of_its_own(server, protocol, monkeypatch):
    actor = tfrl.runtime.load(server.url(protocol, "cartpole"))
    parents = actor._transport
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert actor.act(LEANING) == 1
    assert actor._transport is not parents


def test_the_manuals_clients(server, capsys):
    code = (STORED.parent / "docs" / "serving.md").read_text("utf-8").split("```py\n")[1].split("```")[0]
    for port, protocol in (8501, "http"), (8500, "grpc"):
        code = code.replace(f"localhost:{port}", f"127.0.0.1:{server.ports[protocol]}")
    assert "localhost" not in code
    exec(code, namespace := {"tfrl": tfrl})
    assert (capsys.readouterr().out, namespace["actions"].tolist()) == ("1\n", [1] * 100)


def test_each_actor_keeps_its_own_memory_and_threads_may_share_one(server, protocol):
    url, rows = server.url(protocol, "recurrent"), np.random.default_rng(0).normal(0, 0.05, (20, 2))
    first, second, local = map(tfrl.runtime.load, [url, url, STORED / "recurrent"])
    interleaved = [(first.act(row), second.act(-row))[0] for row in rows]
    assert interleaved == list(map(local.act, rows))
    with ThreadPoolExecutor(8) as threads:
        states = list(threads.map(lambda row: first.act_batch([row])[1][0], rows))
    np.testing.assert_allclose(states, local.act_batch(rows)[1], atol=1e-5)


def test_an_episode_stays_on_its_version(server, protocol, tmp_path):
    contrary = tfrl.load(STORED / "cartpole" / "agent.keras")
    for weight in contrary.policy.head.weights:
        weight.assign(-weight.numpy())
    folder = server.folder / protocol
    actor, left_behind = (tfrl.runtime.load(server.url(protocol, protocol)) for _ in range(2))
    contrary.export(folder)
    server.wait_for(f"{protocol}/versions/2")
    assert (actor.act(LEANING), actor.version) == (1, 1)
    actor.reset()
    assert (actor.act(LEANING), actor.version) == (0, 2)
    for choice in "versions/1", "labels/first":
        fixed = tfrl.runtime.load(server.url(protocol, f"{protocol}/{choice}"))
        fixed.reset()
        assert (fixed.act(LEANING), fixed.version) == (1, 1)

    (tmp_path / "3").symlink_to(STORED / "recurrent" / "1")
    (tmp_path / "3").rename(folder / "3")
    server.wait_for(f"{protocol}/versions/1", 404)
    with pytest.raises(tfrl.ServingError, match=r"Servable not found for request: Specific.*reset\(\) moves"):
        left_behind.act(LEANING)
    with pytest.raises(tfrl.InputError, match="under another name"):
        actor.reset()
    assert (actor.act(LEANING), actor.version) == (0, 2)


def test_a_client_logs_each_versions_steps_with_the_probabilities_that_it_gives(server, tmp_path):
    actors = [tfrl.runtime.load(server.url(each, "logged"), log=tmp_path / each, seed=0) for each in ("http", "grpc")]

    def step(actor):
        actor.act(FIRST_OBSERVATION, deterministic=False)
        actor.reward(actor.version, truncated=True)

    list(map(step, actors))
    (agent := tfrl.load(FIRST_RELEASE / "ppo.keras")).export(server.folder / "logged")
    server.wait_for("logged/versions/2")
    list(map(step, actors))
    noise = np.random.default_rng(0).random((2, agent.noise_size), "float32")
    (wanted,) = agent.sample_batch([FIRST_OBSERVATION], noise=noise[1:])[2]
    for log in map(tfrl.Episodes.load, (tmp_path / "http", tmp_path / "grpc")):
        assert log.model_versions.tolist() == log.rewards.tolist() == [1, 2]
        assert log.log_probs == pytest.approx([np.nan, wanted], abs=1e-5, nan_ok=True)  # The first export gives none.


def test_a_served_bandit_takes_json_with_strings_and_any_candidates_and_logs_its_decisions(server, tmp_path):
    bandit = small("bandit", Shop, candidates="items", max_ids=10)
    bandit.fit(tfrl.record(AtRandom(), Shop, 200, seed=0), epochs=3, verbose=0)
    bandit.export(server.folder / "shop")
    server.wait_for("shop/versions/2")
    items = {"x": [[1, 0], [-1, 0], [0, 0]], "name": ["i1", "never seen", "é"]}
    seen = [{"user": user, "age": 30, "zone": 0, "items": items} for user in ("ann", "bob", "new")]
    body = {
        "signature_name": "scores",
        "instances": [{"user": each["user"], "age": 30, "zone": 0} | items for each in seen],
    }
    answer = urllib3.request("POST", server.url("http", "shop:predict"), json=body).json()
    np.testing.assert_allclose(answer["predictions"], bandit.scores(seen), atol=1e-5)
    assert np.argmax(answer["predictions"], axis=1)[:2].tolist() == [0, 1]

    actors = [tfrl.runtime.load(server.url(each, "shop"), log=tmp_path, seed=0) for each in ("http", "grpc")]
    decisions = [actor.decide(seen[1]) for actor in actors]
    for number, (actor, decision) in enumerate(zip(actors[::-1], decisions, strict=True)):
        actor.reward(number, id=decision.id)
    log, wanted = tfrl.Episodes.load(tmp_path), bandit.sample_batch(seen[1:2], seed=0)
    assert (log.rewards.tolist(), log.model_versions.tolist()) == ([0, 1], [2, 2])
    assert (log.actions.tolist(), log.observations["user"].tolist()) == ([*wanted[0]] * 2, ["bob"] * 2)
    assert log.log_probs == pytest.approx([*wanted[2]] * 2, abs=1e-3)


def test_a_server_follows_training_and_the_printed_request_works(server, capsys):
    def make():
        camera, mask = spaces.Box(0, 255, (130, 130, 3), "uint8"), spaces.Box(1, 1, (2,), "int8")
        env = Sampled(
            spaces.Dict({"it's": camera, "n": spaces.Discrete(2, start=5), "action_mask": mask}), spaces.Discrete(2)
        )
        return env

    scores = iter([1, 3, 2, 3])
    agent, follow = small("ppo", make, rollout_steps=4), tfrl.callbacks.ExportBest(server.folder / "followed")
    follow.set_model(agent)
    follow.set_params({"validates": True})
    for epoch, score in enumerate(scores):
        follow.on_epoch_end(epoch, {"val_episode_return": score})
    assert ([path.name for path in follow.paths], follow.best) == (["2", "3"], 3)
    server.wait_for("followed/versions/3")
    observations = stacked([make().reset(seed=0)[0]])
    assert tfrl.runtime.load(server.url("http", "followed")).act_batch(observations)[0] == agent.predict(observations)

    local = [str(STORED / "recurrent" / "policy.tflite"), "--url", server.url("http", "recurrent")]
    for arguments in [server.url("http", "followed")], local:
        assert main(["inspect", *arguments]) == 0
        command = capsys.readouterr().out.splitlines()[-1]
        assert '"outputs"' in subprocess.run(["sh"], input=command, capture_output=True, text=True, check=True).stdout


def test_a_batch_above_the_servers_limit_is_refused_once_and_then_sent_in_parts(server, protocol, monkeypatch):
    actor, local = map(tfrl.runtime.load, [server.url(protocol, "recurrent"), STORED / "recurrent"])
    rows, sizes, predict = np.random.default_rng(0).normal(size=(2001, 2)), [], actor._transport.predict

    def counting(model, signature, inputs, *others):
        sizes.append(len(inputs["state"]))
        return predict(model, signature, inputs, *others)

    monkeypatch.setattr(actor._transport, "predict", counting)
    for count in 2001, 1002:
        found, wanted = (each.act_batch(rows[:count], deterministic=False, seed=0) for each in (actor, local))
        np.testing.assert_allclose(np.column_stack(found), np.column_stack(wanted), atol=1e-5)
    assert sizes == [2001, 1000, 1000, 1, 1000, 2]


def test_the_servers_own_words_are_passed_on(server, protocol):
    with pytest.raises(tfrl.ServingError, match=r"Servable not found for request: Latest\(nothing\)"):
        tfrl.runtime.load(server.url(protocol, "nothing"))
    with pytest.raises(tfrl.InputError, match="was not exported by tfrl"):
        tfrl.runtime.load(server.url(protocol, "add"))
    actor = tfrl.runtime.load(server.url(protocol, "cartpole"))
    with pytest.raises(tfrl.ServingError, match=r"refused the request. The server said: .*no_such"):
        actor.call_signature("no_such", {"observation": np.float32([LEANING])})


def test_a_server_that_is_down(server, protocol, capsys):
    assert main(["evaluate", server.url(protocol, "cartpole", free_port()), "CartPole-v1"]) == 2
    assert "Check that the server runs" in capsys.readouterr().err


def test_a_server_that_never_answers(server, protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(tfrl.ServingError, match=r"within 0\.2 s"):
        tfrl.runtime.load(server.url(protocol, "cartpole", silent.getsockname()[1]), timeout=0.2)


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()


def test_a_dropped_connection_is_tried_again(server, protocol):
    connections = []

    def pipe(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(self.request)
            with socket.create_connection(("127.0.0.1", server.ports[protocol])) as upstream:
                threading.Thread(target=pipe, args=(upstream, self.request), daemon=True).start()
                pipe(self.request, upstream)

    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.daemon_threads = True
    with serving(relay) as port:
        actor = tfrl.runtime.load(server.url(protocol, "cartpole", port))
        connections[0].shutdown(socket.SHUT_RDWR)
        assert (actor.act(LEANING), len(connections)) == (1, 2)


@pytest.mark.parametrize(("status", "attempts"), [(503, 4), (500, 1), (400, 1), (200, 1)])
def test_only_an_unavailable_server_is_asked_again(status, attempts):
    requests = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>Try later</html>")

    with serving(HTTPServer(("127.0.0.1", 0), Proxy)) as port, pytest.raises(tfrl.ServingError, match="Try later"):
        tfrl.runtime.load(f"http://127.0.0.1:{port}/team/v1/models/a/labels/stable")
    assert requests == ["/team/v1/models/a/labels/stable/metadata"] * attempts


def test_the_servers_time_limit_is_named_with_its_flag():
    requests = []

    class OutOfTime(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(504)
            self.end_headers()
            self.wfile.write(json.dumps({"error": "Timed out"}).encode())

    message = "longer than the server allows.*30 s.*--rest_api_timeout_in_ms.*Timed out"
    with serving(HTTPServer(("127.0.0.1", 0), OutOfTime)) as port, pytest.raises(tfrl.ServingError, match=message):
        tfrl.runtime.load(f"http://127.0.0.1:{port}/v1/models/a", timeout=60)
    assert len(requests) == 1


@pytest.mark.parametrize(
    "url", ["http://h:1/v1/models/a:predict", " http://h:1/v1/models/a/", "HTTP://h:1/v1/models/a"]
)
def test_urls_as_people_paste_them(url):
    assert Endpoint.parse(url).url == "http://h:1/v1/models/a"


@pytest.mark.parametrize("url", ["http://h:8501", "http://h:8501/a", "grpc://h:x/a", "grpc:///a", "gs://bucket/a"])
def test_a_wrong_url_shows_the_right_form(url):
    with pytest.raises(tfrl.InputError, match="Write http://HOST:8501/v1/models/NAME"):
        tfrl.runtime.load(url)
