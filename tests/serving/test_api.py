"""What TF Serving's REST documentation promises and the clients rely on. Here the server is what is tested."""

import urllib3


def post(server, model, **body):
    response = urllib3.request("POST", server.url("http", f"{model}:predict"), json=body)
    return response.status, response.json()


def test_rows_and_columns(server):
    rows = [{"x": 0.5, "n": 1}, {"x": 2, "n": 3}]
    assert post(server, "add", instances=rows)[1] == {"predictions": [{"sum": 1.5, "twice": 2}, {"sum": 5, "twice": 6}]}
    columns = {"x": [0.5, 2], "n": [1, 3]}
    assert post(server, "add/versions/1", inputs=columns)[1] == {"outputs": {"sum": [1.5, 5], "twice": [2, 6]}}


def test_a_lone_input_or_output_has_no_name(server):
    leaning = [[0, 0, 0.1, 1], [0, 0, -0.1, -1]]
    assert post(server, "cartpole", instances=leaning) == (200, {"predictions": [1, 0]})
    assert post(server, "cartpole", inputs={"observation": leaning}) == (200, {"outputs": [1, 0]})


def test_metadata_names_the_version_and_the_signatures(server):
    answer = urllib3.request("GET", server.url("http", "add/metadata")).json()
    assert answer["model_spec"] == {"name": "add", "signature_name": "", "version": "1"}
    assert answer["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"].keys() == {"x", "n"}


def test_errors_are_json(server):
    assert post(server, "half", instances=[1]) == (404, {"error": "Servable not found for request: Latest(half)"})
    for body in {}, {"inputs": {"x": [1]}}, {"inputs": {"x": [1], "n": [0.5]}}, {"inputs": [1], "signature_name": "no"}:
        status, answer = post(server, "add", **body)
        assert (status, list(answer)) == (400, ["error"])


def test_xla_is_off(server):
    status, answer = post(server, "xla", instances=[1.0])
    assert status != 200
    assert "XLA" in answer["error"]
