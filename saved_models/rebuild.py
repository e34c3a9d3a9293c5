"""Trains, exports and scores the policies in this folder again: `python -m saved_models.rebuild [NAME]...`."""

import argparse
import re
import shutil
import tempfile
import zipfile
from pathlib import Path

import tfrl
from saved_models.recipes import PONG, PONG_OPTIONS, RECIPES
from tfrl import cli
from tfrl.cli.callbacks import SaveBest
from tfrl.core.files import staged

HERE = Path(__file__).parent
EPISODES, GAMES = 100, 20


def train(recipe, path):
    agent = recipe.agent(recipe.env, seed=0, **recipe.settings)
    agent.fit(recipe.env, recipe.steps, validation_env=recipe.env, callbacks=[SaveBest(path)])
    if recipe.agent is tfrl.SAC:
        save_small(tfrl.load(path), path)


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


def train_pong(path):
    with tempfile.TemporaryDirectory() as run:
        if cli.main(["train", "ppo", PONG, *PONG_OPTIONS, "--out", run]):
            raise SystemExit("Pong did not train.")
        save_small(tfrl.load(Path(run, "agent.keras")), path)


def save_small(agent, path):
    """Leaves out the optimizer's state, which is twice the size of the weights, and compresses the kept frames."""
    agent.compile()
    agent.save(path)
    with zipfile.ZipFile(path) as plain:
        members = {name: plain.read(name) for name in plain.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as compressed:
        for name, content in members.items():
            compressed.writestr(name, content)


def export_and_score_pong(folder):
    agent = tfrl.load(folder / "agent.keras")
    path = agent.export(folder / "policy_int8.tflite", quantize="int8", validation_env=PONG, validation_episodes=GAMES)
    tfrl.record(tfrl.runtime.load(path), PONG, 1, seed=0).save(folder / "recording.npz")
    report = agent.export_report
    returns = report.agent_return, report.episode_return, report.random_return
    return [*(f"{each:.2f}" for each in returns), f"{report.agreement:.1%}", f"{report.size / 1e3:.0f} kB"]


def note_in_table(name, figures):
    """Replaces the last cells of the README's row for this policy."""
    readme = HERE / "README.md"
    row = re.compile(rf"^(\| `{name}` \|.*?)(?:[^|\n]*\|){{{len(figures)}}}$", re.MULTILINE)
    with staged(readme) as draft:
        draft.write_text(row.sub(rf"\1 {' | '.join(figures)} |", readme.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {' '.join(RECIPES)} pong")
    parser.add_argument("--export-only", action="store_true", help="keep each agent.keras")
    options = parser.parse_args()
    for name in options.names or [*RECIPES, "pong"]:
        with tempfile.TemporaryDirectory() as parent:
            draft = Path(parent, name)
            draft.mkdir()
            if options.export_only:
                shutil.copy(HERE / name / "agent.keras", draft)
            elif name == "pong":
                train_pong(draft / "agent.keras")
            else:
                train(RECIPES[name], draft / "agent.keras")
            figures = export_and_score_pong(draft) if name == "pong" else export_and_score(RECIPES[name], draft)
            shutil.copytree(draft, HERE / name, dirs_exist_ok=True)
        note_in_table(name, figures)


if __name__ == "__main__":
    main()
