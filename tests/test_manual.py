"""The examples, and the code in the README and docs/, run."""

import ast
import inspect
import json
import pydoc
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import keras
import pytest
from gymnasium import spaces

import tfrl
from tests import generate
from tests.surface import members, public
from tfrl.cli import main
from tfrl.cli.settings import ALGORITHMS
from tfrl.settings import declared_settings

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, short_training):
    """Python blocks share a namespace. Of shell blocks, the `tfrl` commands run, and `make` targets must exist.

    A TOML block is given to `tfrl train`. A block marked `py` needs a server, a peer or several devices, and runs in
    that feature's tests.
    """
    namespace, text = {"__name__": "__main__"}, page.read_text("utf-8")
    if page.name == "api.md":
        text += "".join(f"\n{inspect.cleandoc(value.__doc__)}" for value in public().values())
    for language, code in BLOCK.findall(text):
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
                assert main(arguments) <= (arguments[0] == "estimate")  # A log may not cover a barely trained policy.
            elif program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_an_example_runs_and_reports(name, short_training, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, "1"])  # Its seeds or steps, if it takes any.
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "return" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_the_notebook_runs(short_training, capsys):
    cells = json.loads((ROOT / "examples" / "tutorial.ipynb").read_text("utf-8"))["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    agent, export = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert agent == export > 8


def test_the_site_builds_with_whole_links_and_every_public_name(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "-q", "--fail-on-warning", ROOT / "docs", tmp_path], check=True)
    listed = {
        name.rpartition(".")[2] for name in re.findall(r'id="(tfrl[\w.]+)"', (tmp_path / "api.html").read_text("utf-8"))
    }
    names = {value.__name__ for value in public().values()}
    names |= {name for value in filter(inspect.isclass, public().values()) for name in members(value)}
    assert listed == names
    assert "hindsight" in (tmp_path / "searchindex.js").read_text("utf-8")


BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
FEATURES = {
    "Discrete": {"action": CHOICE},
    "Box": {"action": BOX},
    "hybrid": {"action": spaces.Tuple([BOX, spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])},
    "masks": {"action": CHOICE, "entries": {"action_mask": spaces.MultiBinary(2)}},
    "memory": {"memory": keras.layers.SimpleRNNCell(2)},
    "curiosity": {"curiosity": tfrl.ICM(network=2, width=2)},
    "prioritized": {"prioritized": True},
    "hindsight": {"hindsight": True},
    "privileged": {"privileged": ["friction"]},
    "smoothness": {"action": BOX, "smoothness": 0.1},
}


@pytest.mark.parametrize("name", ALGORITHMS.values())
def test_an_agent_takes_what_the_table_says_and_refuses_the_rest(name):
    lines = (ROOT / "docs" / "choosing.md").read_text("utf-8").splitlines()
    head, row = (next(line for line in lines if line.startswith(f"| {first} |")) for first in ("agent", name))
    table = dict(zip(*(re.findall(r"\w+", line)[1:] for line in (head, row)), strict=True))

    def answer(action=CHOICE if table["Discrete"] == "yes" else BOX, entries=(), **settings):
        observation = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal", "friction"], BOX) | dict(entries))
        settings |= {"key_torsos": False} if getattr(tfrl, name).key_torsos else {}  # One torso is built sooner.
        try:
            getattr(tfrl, name)(tfrl.Spaces(observation, action), network=2, **settings)
        except tfrl.InputError:
            return "no"
        return "yes"

    assert table == {feature: answer(**options) for feature, options in FEATURES.items()}


def test_the_page_of_settings_and_the_stub_for_editors_are_current():
    stale = [path.name for path, text in generate.files().items() if path.read_text("utf-8") != text]
    assert stale == [], "Run: python -m tests.generate"


def test_the_page_has_each_setting_once_with_every_agents_default():
    rows = generate.tables().splitlines()
    assert [row for row in rows if row.startswith("| `clip_range`")] == [
        f"| `clip_range`‡ | {tfrl.PPO.clip_range.doc} | PPO, GAIL: `0.2` |"
    ]
    for name in tfrl.ALGORITHMS:
        for key, setting in declared_settings(getattr(tfrl, name)).items():
            (row,) = (row for row in rows if row.startswith(f"| `{key}`") and f"| {setting.doc} |" in row)
            assert setting.defaults("`") in row


@pytest.mark.parametrize("name", tfrl.ALGORITHMS)
def test_help_an_editor_and_the_command_line_explain_every_setting(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", name.lower(), "--help"])
    stub = ast.parse((ROOT / "tfrl" / "completion.pyi").read_text("utf-8"))
    (for_editors,) = (node for node in stub.body if isinstance(node, ast.ClassDef) and node.name == name)
    agent, keywords = getattr(tfrl, name), for_editors.body[1].args.kwonlyargs
    assert [keyword.arg for keyword in keywords] == [*inspect.signature(agent).parameters][1:]
    for text in capsys.readouterr().out, pydoc.getdoc(agent), ast.get_docstring(for_editors):
        for key, setting in declared_settings(agent).items():
            assert f"{key}:{setting.doc}".replace(" ", "") in "".join(text.split())


def test_the_index_of_examples_has_them_all():
    page = (ROOT / "docs" / "examples.md").read_text("utf-8")
    examples = [path.name for path in ROOT.glob("examples/[!_.]*")]
    assert [name for name in examples if f"](../examples/{name}" not in page] == []
