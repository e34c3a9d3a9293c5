import subprocess
import sys

from tests import cost


def test_a_failure_is_passed_on(capsys):
    assert cost.main([sys.executable, "-c", "raise SystemExit(3)"]) == 3
    assert capsys.readouterr().out.startswith("Failed after")


def test_the_memory_of_another_process_is_counted():
    program = "held = b'x' * 200_000_000; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        found = cost.bytes_in_use()
        child.communicate(b"\n")
    assert found > 200e6
