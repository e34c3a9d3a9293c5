"""The examples, and the code in the README and docs/, run."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import tfrl
from tfrl.cli import main
from tfrl.training.settings import declared_settings

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, short_training):
    """Python blocks share a namespace. Of shell blocks, the `tfrl` commands run, and `make` targets must exist."""
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for program, *arguments in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
            if program == "tfrl":
                assert main(arguments) == 0
            elif program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_an_example_runs_and_reports(example, short_training, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "return" in capsys.readouterr().out.splitlines()[-1]


def test_the_docs_list_the_settings_as_declared():
    rows = [
        f"| `{name}` | `{setting.default}` | {setting.allowed} | {setting.doc} |"
        for name, setting in declared_settings(tfrl.PPO).items()
    ]
    table = "\n".join(rows)
    assert table in (ROOT / "docs" / "training.md").read_text("utf-8"), f"docs/training.md should have:\n{table}"


@pytest.mark.parametrize("name", ["agent.keras", "policy.tflite", "1"])
def test_the_stored_cartpole_policy_plays(name):
    path = ROOT / "saved_models" / "cartpole" / name
    actor = tfrl.load(path) if name == "agent.keras" else tfrl.runtime.load(path)
    assert tfrl.evaluate(actor, "CartPole-v1", seed=0)["episode_return"] == 500
