"""Sphinx's settings for the manual: `make docs`."""

import inspect
import re
import textwrap

import tfrl

project, release = "tfrl", tfrl.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "tfrl", False
myst_heading_anchors = 3
default_role = "code"
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    # A class shows the members that it has from private bases, but not those from these.
    "inherited-members": "Model, Layer, Operation, BaseTrainer, Callback, BaseException, OSError, tuple, Agent, "
    "OnPolicyAgent, ValueAgent, ContinuousAgent, Actor, Policy, RewardModel",
}


def is_hidden(app, what, name, member, skip, options):
    """Of a class, only methods and properties are public. Its settings have a page of their own."""
    is_code = inspect.isroutine(member) or inspect.isclass(member) or isinstance(member, property)
    is_internal = hasattr(member, "is_internal") or name == "build"
    return skip or is_internal or not is_code or None


def with_code_blocks(app, what, name, member, options, lines):
    """Docstrings fence their examples as Keras's do. An agent's ends with its settings, which have their own page."""

    def block(match):
        return f"\n.. code-block:: python\n\n{textwrap.indent(match[1], '   ')}"

    text = "\n".join(lines).partition("\nSettings:")[0]
    lines[:] = re.sub(r"^```python\n(.*?)^```", block, text, flags=re.MULTILINE | re.DOTALL).split("\n")


def setup(app):
    app.connect("autodoc-skip-member", is_hidden)
    app.connect("autodoc-process-docstring", with_code_blocks, priority=100)
