"""Exports on an emulated microcontroller, and in a browser."""

import functools
import http.server
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tfrl
from saved_models.recipes import RECIPES
from tests.export import emulator
from tests.export.test_micro import Repeated
from tests.roster import STORED, small
from tfrl.export import runtimes

pytestmark = pytest.mark.verify
RUN_ALL = """<script type="module">
  const { loadAndCompile, loadLiteRt, Tensor } = await import("@litertjs/core");
  await loadLiteRt("./node_modules/@litertjs/core/wasm/");
  const arrays = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };
  const ones = ({ dtype, shape }) => new Tensor(new arrays[dtype](shape.reduce((a, b) => a * b)).fill(1), [...shape]);
  for (const file of %s) {
    try {
      const model = await loadAndCompile(file, { accelerator: "wasm" }), found = {};
      for (const [key, signature] of Object.entries(model.signatures)) {
        const inputs = signature.getInputDetails().map((each) => [each.name, ones(each)]);
        const outputs = await signature.run(Object.fromEntries(inputs));
        found[key] = Object.fromEntries(Object.entries(outputs).map(([name, each]) => [name, each.toTypedArray()[0]]));
      }
      console.log(`Outputs: ${JSON.stringify(found)}`);
    } catch (error) {
      console.log(`${error}`);
    }
  }
</script>"""


@pytest.mark.skipif(not emulator.IS_INSTALLED, reason=f"It needs: apt-get install {emulator.PACKAGES}")
@pytest.mark.parametrize("mode", [None, "int8"])
@pytest.mark.parametrize("name", ["cartpole", "pendulum_sac", "recurrent"])
def test_plain_c_reproduces_a_recording_on_a_bare_cortex_m4(name, mode, tmp_path):
    source = tfrl.load(STORED / name / "agent.keras").export(tmp_path / "policy.c", quantize=mode)
    episodes = tfrl.record(tfrl.runtime.load(source), RECIPES[name].env, 2, seed=0)
    actions, costs = emulator.play_on_emulator(source, episodes)
    print(name, mode, costs)
    np.testing.assert_allclose(actions, episodes.actions, atol=1e-4)
    if name == "cartpole":  # Its network is 64×64.
        assert costs["flash"] < (12_000 if mode else 30_000)


@pytest.mark.skipif(not emulator.IS_INSTALLED, reason=f"It needs: apt-get install {emulator.PACKAGES}")
def test_pusht_reproduces_its_recording_on_a_bare_cortex_m4(tmp_path):
    for name in "policy.c", "policy.h":
        shutil.copy(STORED / "pusht" / name, tmp_path)
    episodes = tfrl.Episodes.load(STORED / "pusht" / "recording.npz")
    actions, costs = emulator.play_on_emulator(tmp_path / "policy.c", episodes)
    print(costs)
    np.testing.assert_allclose(actions, episodes.actions, atol=1e-3)  # The range is 512.
    assert costs["flash"] < 400_000
    assert costs["instructions"] < costs["most_instructions"] / 1000  # Most steps only play the chunk.


@pytest.mark.skipif(not emulator.IS_INSTALLED, reason=f"It needs: apt-get install {emulator.PACKAGES}")
def test_the_manuals_commands_run_the_self_test_on_the_emulator(tmp_path):
    for folder in "saved_models", "examples":
        (tmp_path / folder).symlink_to(STORED.parent / folder)
    section = (STORED.parent / "docs" / "devices.md").read_text("utf-8").partition("### On an emulator")[2]
    script = f'tfrl() {{ "{sys.executable}" -m tfrl "$@"; }}\n' + re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    printed = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=300)
    assert printed.splitlines()[-1] == b"0 steps of the self-test differ."


@pytest.mark.skipif(
    not (emulator.AVR_IS_INSTALLED and shutil.which("arduino-builder")),
    reason=f"It needs: apt-get install {emulator.AVR_PACKAGES} arduino-builder arduino-core-avr",
)
def test_the_arduino_sketch_balances_the_pole_on_an_emulated_uno(tmp_path):
    sketch = shutil.copytree(STORED.parent / "examples" / "arduino" / "balance", tmp_path / "balance")
    tfrl.load(STORED / "cartpole" / "agent.keras").export(sketch / "policy.c", quantize="int8")
    build = ["arduino-builder", "-tools=/usr/bin", "-fqbn=arduino:avr:uno"]
    build += ["-hardware=/usr/share/arduino-builder", "-hardware=/usr/share/arduino/hardware"]
    build += ["-prefs=compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"]  # Debian 12's Arduino core lacks it.
    (built := tmp_path / "built").mkdir()
    subprocess.run([*build, f"-build-path={built}", sketch / "balance.ino"], check=True)
    command = ["simavr", "-m", "atmega328p", "-f", "16000000", built / "balance.ino.elf"]
    assert b"The pole stayed up. Steps: 500" in subprocess.check_output(command, stderr=subprocess.STDOUT, timeout=600)


@pytest.fixture
def site(tmp_path):
    if not (shutil.which("chromium") and shutil.which("npm")):
        pytest.skip("It needs chromium and npm.")
    site = shutil.copytree(STORED.parent / "examples" / "browser", tmp_path / "site")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=site, check=True)
    return site


def console_of(site, count):
    """Opens the site's page in Chromium, and returns its first results or errors."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += f" disable-sync enable-logging=stderr user-data-dir={site.parent / 'profile'}"
        flags += " no-sandbox" * (os.geteuid() == 0)
        url = f"http://127.0.0.1:{server.server_port}/"
        command = ["timeout", "300", "chromium", *(f"--{flag}" for flag in flags.split()), url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
            logged = (re.search(r'CONSOLE.*"((Return|Outputs|\w*Error): .*)", source', line) for line in browser.stderr)
            said = [match[1] for match in itertools.islice(filter(None, logged), count)]
            browser.terminate()
        server.shutdown()
    return said


def test_the_example_page_balances_the_pole(site):
    assert console_of(site, 2) == ["Return: 500"] * 2


def test_a_browser_runs_just_the_files_that_say_so_and_acts_as_litert_does(site):
    agent = tfrl.load(STORED / "reacher" / "agent.keras")
    episodes = tfrl.record(agent, "Reacher-v5", 40, deterministic=False, seed=0)
    paths = [
        agent.export(site / f"{mode}.tflite", quantize=mode, calibration=episodes, min_agreement=0.8)
        for mode in (None, "float16", "dynamic", "int8", "full_int8")
    ]
    paths += [
        small("ppo", "Pendulum-v1", network=network).export(site / f"{name}.tflite", trainable=name == "trainable")
        for name, network in [("gelu", keras.layers.Dense(4, "gelu")), ("loop", Repeated()), ("trainable", (4,))]
    ]
    paths += [
        shutil.copyfile(STORED / name / "policy_int8.tflite", site / f"{name}.tflite") for name in [*RECIPES, "pong"]
    ]
    head = (site / "index.html").read_text("utf-8").partition('<script type="module">')[0]
    (site / "index.html").write_text(head + RUN_ALL % [path.name for path in paths], "utf-8")
    for path, said in zip(paths, console_of(site, len(paths)), strict=True):
        assert said.startswith("Outputs") == (runtimes.obstacles(path.read_bytes())[runtimes.BROWSER] is None), path
        for signature, outputs in json.loads(said.partition(" ")[2]).items() if said.startswith("Outputs") else ():
            run = Interpreter(str(path)).get_signature_runner(signature)
            inputs = {name: np.ones(each["shape"], each["dtype"]) for name, each in run.get_input_details().items()}
            for name, wanted in run(**inputs).items():
                assert outputs[name] == pytest.approx(wanted.flat[0], abs=0.05, rel=0.05), (path, signature)
