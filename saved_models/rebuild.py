"""Trains, exports and scores the policies in this folder again: `python -m saved_models.rebuild [NAME]...`."""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

import tfrl
from saved_models.recipes import RECIPES
from tfrl.cli.outputs import SaveBest
from tfrl.files import staged

HERE = Path(__file__).parent
EPISODES = 100


def train(recipe, path):
    agent = recipe.agent(recipe.env, seed=0, **recipe.settings)
    agent.fit(recipe.env, recipe.steps, validation_env=recipe.env, callbacks=[SaveBest(path)])


def export_and_score(recipe, folder):
    agent = tfrl.load(folder / "agent.keras")
    paths = [
        agent.export(folder),
        agent.export(folder / "policy.tflite"),
        agent.export(folder / "policy_int8.tflite", quantize="int8", validation_env=recipe.env),
    ]
    actors = [agent, *map(tfrl.runtime.load, paths)]
    scores = [tfrl.evaluate(actor, recipe.env, EPISODES, seed=0)["episode_return"] for actor in actors]
    return [*(f"{score:.2f}" for score in scores), f"{agent.export_report.agreement:.1%}"]


def note_in_table(name, figures):
    """Replaces the last cells of the README's row for this policy."""
    readme = HERE / "README.md"
    row = re.compile(rf"^(\| `{name}` \|.*?)(?:[^|\n]*\|){{{len(figures)}}}$", re.MULTILINE)
    with staged(readme) as draft:
        draft.write_text(row.sub(rf"\1 {' | '.join(figures)} |", readme.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {' '.join(RECIPES)}")
    parser.add_argument("--export-only", action="store_true", help="keep each agent.keras")
    options = parser.parse_args()
    for name in options.names or RECIPES:
        with tempfile.TemporaryDirectory() as parent:
            draft = Path(parent, name)
            draft.mkdir()
            if options.export_only:
                shutil.copy(HERE / name / "agent.keras", draft)
            else:
                train(RECIPES[name], draft / "agent.keras")
            figures = export_and_score(RECIPES[name], draft)
            shutil.copytree(draft, HERE / name, dirs_exist_ok=True)
        note_in_table(name, figures)


if __name__ == "__main__":
    main()
