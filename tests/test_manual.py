"""The examples, and the code in the README and docs/, run."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import tfrl
from tfrl.cli import main
from tfrl.settings import declared_settings

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, short_training):
    """Python blocks share a namespace. Of shell blocks, the `tfrl` commands run, and `make` targets must exist.

    A TOML block is given to `tfrl train`. A block marked `py` needs a server, and runs in tests/serving.
    """
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        if language == "toml":
            Path("page.toml").write_text(code)
            assert main(["train", "ppo", "CartPole-v1", "--config", "page.toml"]) == 0
            continue
        for program, *arguments in filter(
            None, (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
        ):
            if program == "tfrl":
                assert main(arguments) == 0
            elif program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_an_example_runs_and_reports(example, short_training, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [example.name, "1"])  # Its seeds or steps, if it takes any.
    runpy.run_path(str(example), run_name="__main__")
    assert "return" in capsys.readouterr().out.splitlines()[-1]


def settings_table(*agents):
    """A default on which the agents differ names each of them."""
    declared = {agent.__name__: declared_settings(agent) for agent in agents}
    rows = []
    for name, setting in {name: each for own in declared.values() for name, each in own.items()}.items():
        defaults = {}
        for agent, own in declared.items():
            if each := own.get(name):
                atari = f" (Atari: `{each.atari_default}`)" * (each.atari_default != each.default)
                memory = f" (with memory: `{each.memory_default}`)" * (each.memory_default is not ...)
                defaults.setdefault(f"`{each.default}`{atari}{memory}", []).append(agent)
        cell = "; ".join(
            default if len(users) == len(agents) else f"{', '.join(users)}: {default}"
            for default, users in defaults.items()
        )
        rows.append(f"| `{name}`{' †' * setting.fixed} | {cell} | {setting.allowed()} | {setting.doc} |")
    return "\n".join(rows)


FAMILIES = [
    (tfrl.PPO, tfrl.A2C, tfrl.IMPALA, tfrl.GAIL),
    (tfrl.DQN, tfrl.C51),
    (tfrl.PQN,),
    (tfrl.SAC, tfrl.TD3, tfrl.TD7),
    (tfrl.BC,),
    (tfrl.IQL,),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[0].__name__)
def test_the_docs_list_the_settings_as_declared(family):
    table = settings_table(*family)
    assert table in (ROOT / "docs" / "settings.md").read_text("utf-8"), f"docs/settings.md should have:\n{table}"
