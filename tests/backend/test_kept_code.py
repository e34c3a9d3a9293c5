"""Both backends can keep compiled code between processes."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.roster import STORED, assert_same

pytestmark = [pytest.mark.backends, pytest.mark.verify]
TRAIN = """
import sys
import numpy as np
from tests.roster import small, state_of

agent = small("ppo", "CartPole-v1", gamma=float(sys.argv[2]))
agent.fit("CartPole-v1", 512, verbose=0)
np.savez(sys.argv[1], *state_of(agent))
"""


def test_kept_compiled_code_changes_no_result(tmp_path):
    """The variables are those that `docs/backends.md` gives."""
    (folder := tmp_path / "compiled").mkdir()
    variables = {
        "TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={folder}",
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def train(gamma):
        command = [sys.executable, "-c", TRAIN, tmp_path / "state.npz", gamma]
        subprocess.run(command, env=os.environ | variables, cwd=STORED.parent, check=True)
        with np.load(tmp_path / "state.npz") as state:
            return list(state.values()), set(folder.iterdir())

    (first, files), (second, files_then), (_, files_last) = map(train, ["0.9", "0.9", "0.5"])
    assert_same(first, second)
    assert set() < files == files_then < files_last
