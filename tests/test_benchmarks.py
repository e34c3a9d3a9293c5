import ast
import importlib
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "benchmarks"


def test_the_scripts_import_only_what_the_project_still_has(monkeypatch):
    """They take too long to run here, so a renamed helper would otherwise break them unseen."""
    monkeypatch.syspath_prepend(FOLDER)
    imported = [
        (path.name, node.module, alias.name)
        for path in FOLDER.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("examples", "tfrl", "workloads"))
        for alias in node.names
    ]
    assert imported
    for script, module, name in imported:
        found = importlib.__import__(module, fromlist=[name])
        assert hasattr(found, name), f"{script} imports {name} from {module}"
