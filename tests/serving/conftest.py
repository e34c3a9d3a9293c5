"""One server for these tests: the real `tensorflow_model_server` if it is on the PATH, and otherwise the double.

It starts with the flags of the shipped `compose.yaml`, and with batching.
"""

import re
import shutil
import socket
import subprocess
import sys
import time

import pytest
import tensorflow as tf
import urllib3

from tests.roster import STORED
from tests.runtime.batches import FIRST_RELEASE

CHANGING = "http", "grpc", "followed", "shop"
"""Models to which tests add versions. The server keeps two."""
COMPOSE = (STORED / "compose.yaml").read_text()
COMPOSE_FLAGS = re.findall(r"^ +- (--\S+)$", COMPOSE, re.MULTILINE)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.folder, self.ports = folder, {"grpc": free_port(), "http": free_port()}

    def url(self, protocol, name, port=None):
        return f"{protocol}://127.0.0.1:{port or self.ports[protocol]}{'/v1/models' * (protocol == 'http')}/{name}"

    def wait_for(self, model, status=200):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            try:
                if urllib3.request("GET", self.url("http", f"{model}/metadata"), retries=False).status == status:
                    return
            except urllib3.exceptions.HTTPError:
                pass
            time.sleep(0.05)
        raise TimeoutError(f"The server never gave {status} for {model}.")


def save_foreign_models(folder):
    """One that adds, with two outputs, and one that needs XLA."""
    specs = [tf.TensorSpec([None], name="x"), tf.TensorSpec([None], "int32", name="n")]
    add = tf.function(lambda x, n: {"sum": x + tf.cast(n, "float32"), "twice": 2 * n}, input_signature=specs)
    compiled = tf.function(lambda x: x / 2, jit_compile=True)
    halve = tf.function(lambda x: {"y": compiled(x)}, input_signature=specs[:1])
    for name, function in ("add", add), ("xla", halve):
        tf.saved_model.save(tf.Module(), str(folder / name / "1"), function)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(folder := tmp_path_factory.mktemp("models"))
    save_foreign_models(folder)
    for name in CHANGING:
        shutil.copytree(STORED / "cartpole" / "1", folder / name / "1")
    shutil.copytree(FIRST_RELEASE / "ppo", folder / "logged")
    policy = "model_platform: 'tensorflow' model_version_policy { latest { num_versions: 2 } }"
    policy += " version_labels { key: 'first' value: 1 }"
    entries = [f"config {{ name: '{path.name}' base_path: '{path}' {policy} }}" for path in folder.iterdir()]
    shipped = (STORED / "models.config").read_text().replace('"/models/', f'"{STORED}/')
    (folder / "models.config").write_text(
        shipped.replace("model_config_list {", "\n".join(["model_config_list {", *entries]))
    )
    real = shutil.which("tensorflow_model_server")
    command = [
        *([real] if real else [sys.executable, "-m", "tests.serving.double"]),
        f"--port={server.ports['grpc']}",
        f"--rest_api_port={server.ports['http']}",
        "--enable_batching=true",
        *(flag.replace("=/models/", f"={folder}/") for flag in COMPOSE_FLAGS),
    ]
    with subprocess.Popen(command, cwd=STORED.parent) as process:
        try:
            server.wait_for("cartpole")
            yield server
        finally:
            process.kill()


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param
