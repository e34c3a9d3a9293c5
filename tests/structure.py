"""The rules of the package's shape that no linter has: `python -m tests.structure`, which `make lint` runs."""

import ast
import graphlib
import sys
from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[1] / "tfrl"
OF_OTHER_LIBRARIES = {
    "backend/private.py": None,
    "core/litert.py": {"_interpreter"},  # The native interpreter, which runs any subgraph without resizing it.
    "policies/covariance.py": {"_matmul", "_solve", "_log_abs_determinant"},  # What a LinearOperator must define.
    "envs/compiled.py": {"_config"},  # Where Playground keeps an env's time limit.
    "envs/vector.py": {"_raise_if_errors"},  # Gymnasium's report of a worker that has failed.
    "episodes/minari.py": {"_decode_space", "_storages"},  # Minari's own rule for its columns.
    "envs/ray_cluster.py": {"_private"},  # Ray has no public way to keep a cluster on loopback.
}
"""The private names of other libraries that a file may use. None allows all."""
_OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in _OF_NAMED_TUPLES


def defined_in(tree):
    """Returns the names that a file or a class defines, or assigns to attributes of `self`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.update([node.attr] * (ast.unparse(node.value) in ("self", "agent")))
    return names


def faults(sources):
    """Yields what breaks a rule, in a dict from file names to their text."""
    trees = {name: ast.parse(text) for name, text in sources.items()}
    classes = {
        node.name: (name, node) for name, tree in trees.items() for node in tree.body if isinstance(node, ast.ClassDef)
    }

    def bases_of(node):
        for name, base in (classes[each] for each in map(ast.unparse, node.bases) if each in classes):
            yield name, base
            yield from bases_of(base)

    for name, tree in trees.items():
        own, allowed = defined_in(tree), OF_OTHER_LIBRARIES.get(name, ())
        for node in ast.walk(tree):
            used = {node.attr} - own if isinstance(node, ast.Attribute) else set()
            if isinstance(node, ast.Import | ast.ImportFrom):
                paths = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names]
                used = {part for path in paths for part in path.split(".")}
                hidden = "unittest", "tensorflow.python"
                if allowed is not None and any(path.startswith(hidden) for path in paths):
                    yield f"{name}:{node.lineno} imports {paths[0]}"
            elif isinstance(node, ast.ClassDef):
                used = {each for file, base in bases_of(node) if file != name for each in defined_in(base)}
                used &= defined_in(node) - {"_"}
            elif isinstance(node, ast.arg | ast.AnnAssign) and "agent: Any" in ast.unparse(node):
                yield f"{name}:{node.lineno} types an agent as Any"
            for each in sorted(filter(is_private, used)):
                if allowed is not None and each not in allowed:
                    yield f"{name}:{node.lineno} uses {each}, which is private to another file"


def import_cycle():
    """Counts imports within functions, but not those for annotations. A package's `__init__` is one more module."""
    graph = grimp.build_graph("tfrl", cache_dir=None, exclude_type_checking_imports=True)
    try:
        graphlib.TopologicalSorter(
            {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
        ).prepare()
    except graphlib.CycleError as error:
        return " <- ".join(error.args[1])
    return None


if __name__ == "__main__":
    found = [*faults({path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")})]
    found += [f"There is an import cycle: {cycle}" for cycle in [import_cycle()] if cycle]
    sys.exit("\n".join(found) or None)
