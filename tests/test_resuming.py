import subprocess
import sys
from pathlib import Path


def test_a_second_run_repeats_only_what_had_not_passed(tmp_path):
    (tmp_path / "test_two.py").write_text("def test_good(): pass\ndef test_bad(): assert False\n")
    command = [sys.executable, "-m", "pytest", "-p", "tests.resuming", f"--resume={tmp_path / 'passed'}", tmp_path]
    first, second = (
        subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False).stdout
        for _ in range(2)
    )
    assert "1 failed, 1 passed" in first
    assert "1 failed, 1 skipped" in second
