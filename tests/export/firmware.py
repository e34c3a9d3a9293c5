"""Programs that call exported C as firmware would. They take a recording as raw bytes, and give back their actions."""

import subprocess

import numpy as np

import tfrl
from tfrl.export.c import text

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wdouble-promotion"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_MAIN = """
#include <stdio.h>
#include <string.h>
#include "{header}"

static {name}_memory_t memory;
{tensors}

int main(void) {{
    int starts;
    memset(&memory, 0x7f, sizeof memory);
    if ({name}_self_test(&memory)) return 1;
    while ((starts = getchar()) != EOF) {{
        if (starts) {name}_reset(&memory);
        {reads}
        putchar({name}_{function}(&memory, {arguments}));
        {writes}
    }}
    return 0;
}}
"""


def row_types(spaces, *, frames=False):
    """Returns NumPy's types for what a step sends and gets back."""

    def fields(space, shapes):
        leaves = zip(space.tensor_names, space.leaves, strict=True)
        return [(name, leaf.tensor_dtype, shapes.get(name, leaf.shape)) for name, leaf in leaves]

    shapes = {name: stack.shape for name, stack in spaces.frame_stacks.items() if frames}
    sent, received = fields(spaces.observation, shapes), fields(spaces.action, {})
    return np.dtype([("starts", "uint8"), *sent]), np.dtype([("status", "int8"), *received])


def rows_of(sent, observations, ends):
    rows = np.zeros(len(ends), sent)
    for name, values in zip(sent.names, [np.append(True, ends[:-1]), *observations], strict=True):
        rows[name] = values
    return rows


def play_in_c(source, spaces, observations, ends, *, frames=False):
    """Builds the source with every warning and sanitizer, and returns each step's status and the actions' leaves."""
    sent, received = row_types(spaces, frames=frames)
    fields = {name: types[name] for types in (sent, received) for name in types.names[1:]}
    main = _MAIN.format(
        header=source.with_suffix(".h").name,
        name=text.identifier(source.stem),
        function="act_on_frame" if frames else "act",
        tensors="\n".join(
            f"static {text.TYPES[each.base.name]} {name}[{each.itemsize // each.base.itemsize}];"
            for name, each in fields.items()
        ),
        reads="\n        ".join(f"if (!fread({name}, sizeof {name}, 1, stdin)) return 2;" for name in sent.names[1:]),
        arguments=", ".join(fields),
        writes="\n        ".join(f"fwrite({name}, sizeof {name}, 1, stdout);" for name in received.names[1:]),
    )
    (source.parent / "main.c").write_text(main, "utf-8")
    command = ["cc", "-std=c99", "-O1", *STRICT, *SANITIZED, "main.c", source.name, "-o", "main", "-lm"]
    subprocess.run(command, cwd=source.parent, check=True)
    given = rows_of(sent, observations, ends).tobytes()
    rows = np.frombuffer(
        subprocess.run([source.parent / "main"], input=given, stdout=subprocess.PIPE, check=True).stdout, received
    )
    return rows["status"], [rows[name] for name in received.names[1:]]


def assert_c_acts_as_its_actor(source, episodes):
    actor = tfrl.runtime.load(source)
    spaces = actor.spaces
    statuses, actions = play_in_c(source, spaces, spaces.observation.flatten(episodes.observations), episodes.ends)
    assert not statuses.any()
    actions = spaces.action.unflatten(spaces.action.from_tensors(actions))
    played = tfrl.Episodes(episodes.observations, actions, episodes.rewards, episodes.ends, spaces=spaces)
    assert tfrl.verify(actor, played, tolerance=1e-4, min_agreement=1).passed
