"""Exports on an emulated microcontroller, and in a browser."""

import functools
import http.server
import itertools
import os
import re
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

import tfrl
from saved_models.recipes import RECIPES
from tests.export import emulator
from tests.roster import STORED

pytestmark = pytest.mark.verify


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
def test_the_manuals_commands_run_the_self_test_on_the_emulator(tmp_path):
    for folder in "saved_models", "examples":
        (tmp_path / folder).symlink_to(STORED.parent / folder)
    section = (STORED.parent / "docs" / "devices.md").read_text("utf-8").partition("### On an emulator")[2]
    script = f'tfrl() {{ "{sys.executable}" -m tfrl "$@"; }}\n' + re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    printed = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=300)
    assert printed.splitlines()[-1] == b"0 steps of the self-test differ."


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("npm")), reason="It needs chromium and npm.")
def test_the_example_page_balances_the_pole(tmp_path):
    site = shutil.copytree(STORED.parent / "examples" / "browser", tmp_path / "site")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=site, check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += f" disable-sync enable-logging=stderr user-data-dir={tmp_path / 'profile'}"
        flags += " no-sandbox" * (os.geteuid() == 0)
        url = f"http://127.0.0.1:{server.server_port}/"
        command = ["timeout", "300", "chromium", *(f"--{flag}" for flag in flags.split()), url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
            logged = (re.search(r'CONSOLE.*"((Return|\w*Error): .*)", source', line) for line in browser.stderr)
            said = [match[1] for match in itertools.islice(filter(None, logged), 2)]
            browser.terminate()
        server.shutdown()
    assert said == ["Return: 500"] * 2
