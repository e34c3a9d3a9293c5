"""Sphinx's settings for the manual: `make docs`."""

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
    "inherited-members": "Model, Layer, BaseTrainer, Callback, BaseException, tuple, Agent, OnPolicyAgent, "
    "ValueAgent, ContinuousAgent, Actor, Policy, RewardModel",
}


def is_hidden(app, what, name, member, skip, options):
    return skip or hasattr(member, "is_internal") or isinstance(member, tfrl.Setting) or None


def with_code_blocks(app, what, name, member, options, lines):
    """Docstrings fence their examples as Keras's do."""

    def block(match):
        return f"\n.. code-block:: python\n\n{textwrap.indent(match[1], '   ')}"

    lines[:] = re.sub(r"^```python\n(.*?)^```", block, "\n".join(lines), flags=re.MULTILINE | re.DOTALL).split("\n")


def setup(app):
    app.connect("autodoc-skip-member", is_hidden)
    app.connect("autodoc-process-docstring", with_code_blocks, priority=100)
