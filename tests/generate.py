"""Writes what follows from the agents' declarations of their settings: `python -m tests.generate`.

That is the tables of `docs/settings.md`, and `tfrl/completion.pyi`, from which editors complete and explain keywords.
"""

import collections
import inspect
from pathlib import Path

import tfrl
from tfrl.settings import declared_settings

ROOT = Path(__file__).parents[1]
AGENTS = {name: getattr(tfrl, name) for name in tfrl.ALGORITHMS}
SECTIONS = {
    "Shared settings": [*AGENTS],
    "PPO, A2C, IMPALA and GAIL": ["PPO", "A2C", "IMPALA", "GAIL"],
    "Agents with a replay buffer": ["DQN", "C51", "SAC", "TD3", "TD7"],
    "DQN, C51 and PQN": ["DQN", "C51", "PQN"],
    "SAC, TD3 and TD7": ["SAC", "TD3", "TD7"],
    **{name: [name] for name in AGENTS},
}
"""A setting stands in the smallest section that has all of its agents. One that means something else is another."""
STUB = """# `python -m tests.generate` writes this file for editors, which cannot run the declarations.
# fmt: off
# ruff: noqa
from typing import Any

from tfrl import agents
from tfrl.agents import {}
"""


def defaults(name, owners, section):
    """Returns a cell with any default that most agents have, those that have another, and those that lack one."""
    users = collections.defaultdict(list)
    for agent, setting in owners.items():
        users[setting.defaults("`")].append(agent)
    usual = max(users, key=lambda default: len(users[default]))
    if 2 * len(users[usual]) <= len(section):
        return "; ".join(f"{', '.join(agents)}: {default}" for default, agents in users.items())
    for agent in (agent for agent in section if agent not in owners):
        users["see below" if name in declared_settings(AGENTS[agent]) else "not taken"].append(agent)
    return "; ".join([usual, *(f"{', '.join(users[other])}: {other}" for other in users if other != usual)])


def tables():
    found, rows = collections.defaultdict(dict), {title: [] for title in SECTIONS}
    for agent, cls in AGENTS.items():
        for name, setting in declared_settings(cls).items():
            found[name, setting.doc][agent] = setting
    for (name, doc), owners in found.items():
        fitting = [title for title, agents in SECTIONS.items() if owners.keys() <= set(agents)]
        title = min(fitting, key=lambda title: len(SECTIONS[title]))
        marks = "†" * any(each.fixed for each in owners.values())
        marks += "‡" * any("a schedule" in each.allowed() for each in owners.values())
        rows[title].append(f"| `{name}`{marks} | {doc} | {defaults(name, owners, SECTIONS[title])} |\n")
    head = "| name | meaning | default |\n| --- | --- | --- |\n"
    return "\n".join(f"## {title}\n\n{head}{''.join(lines)}" for title, lines in rows.items() if lines)


def stub():
    names = [name for name in tfrl.__all__ if name in vars(tfrl.agents) and not inspect.ismodule(getattr(tfrl, name))]
    text = STUB.format(", ".join(f"{name} as {name}" for name in names if name not in AGENTS))
    for name, cls in AGENTS.items():
        keywords = ", ".join(
            f"{key}: Any = {each.default if isinstance(each.default, int | float | str | tuple | None) else ...!r}"
            for key, each in declared_settings(cls).items()
        ).replace("Ellipsis", "...")
        text += (
            f"\nclass {name}(agents.{name}):\n    {cls.__doc__!r}\n    def __init__(self, env: Any, *, "
            f"name: str | None = None, policy: Any = None, {keywords}, **settings: Any) -> None: ...\n"
        )
    return text


def files():
    """Returns each path with the text that it should have."""
    page = ROOT / "docs" / "settings.md"
    introduction = page.read_text("utf-8").partition("\n## ")[0]
    return {page: f"{introduction}\n{tables()}", ROOT / "tfrl" / "completion.pyi": stub()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
