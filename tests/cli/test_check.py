"""`tfrl check` prints a command that keeps the env's options, and exits with 1 only for a fault."""

import json
import shlex
import subprocess
import sys

from tfrl.cli import main


def test_the_suggested_command_has_the_options_as_they_were_typed(capsys):
    typed = ["--wrapper", "RecordEpisodeStatistics(stats_key='$a b')", "--env-kwargs", '{"is_rainy": true}']
    assert main(["check", "Taxi-v4", *typed, "--max-episode-steps", "20", "--steps", "200", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [finding["kind"] for finding in report["findings"]] == ["mask"]
    expected = ["tfrl", "train", "ppo", "Taxi-v4", *typed, "--mask-actions", "--max-episode-steps", "20"]
    assert shlex.split(report["command"]) == expected


def test_a_check_waits_for_no_slow_import():
    code = "import sys; from tfrl.cli import main; main(['check', 'CartPole-v1', '--steps', '9']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"gymnasium", "keras", "ml_dtypes", "pandas", "scipy", "tensorflow"} & {*loaded} == {"gymnasium"}


def test_a_fault_exits_with_1_and_bad_input_with_2(capsys):
    assert main(["check", "CartPole-v1", "--wrapper", "NormalizeObservation"]) == 1
    assert capsys.readouterr().out.startswith("Fault: The env is behind NormalizeObservation")
    assert main(["check", "Nothing-v0"]) == main(["check", "CartPole-v1", "--steps", "0"]) == 2
