import subprocess
import sys

import pytest

import tfrl
from tests.roster import STORED


def test_help_and_the_light_names_load_no_framework():
    program = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "jax"]))
import tfrl, tfrl.cli
tfrl.runtime.load, tfrl.evaluate, tfrl.envs.make, tfrl.Spaces
tfrl.cli.main(["train", "--help"])
"""
    assert (
        "--steps" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    )


def test_without_keras_an_agent_is_refused_with_the_way_out():
    program = "import sys, tfrl.cli; sys.modules['keras'] = None; sys.exit(tfrl.cli.main(sys.argv[1:]))"
    command = [sys.executable, "-c", program, "inspect", STORED / "cartpole" / "agent.keras"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr[:52]) == (2, "tfrl: tfrl.load needs keras, which is not installed.")


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'PP0'"):
        _ = tfrl.PP0
