"""The functions that firmware calls, which are the same around plain C and around an interpreter."""

import numpy as np

from tfrl.core import Leaf
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.evaluation.verifying import TOLERANCE, allowed_distance
from tfrl.export.c import text
from tfrl.runtime.description import GREEDY
from tfrl.runtime.exported import ExportedActor

_STATUSES = """\
#define {NAME}_ACT_OK 0
#define {NAME}_ACT_SATURATED 1 /* It acted, but on an observation beyond the calibrated ranges. */
#define {NAME}_ACT_BAD_OBSERVATION (-1) /* NaN, infinity, no such choice or no legal action. Nothing changed. */
#define {NAME}_ACT_FAILED (-2) /* The interpreter reported an error, or an AVR's tables end beyond 64 kB. */"""
_OTHER_KERNELS = 0.02
"""The self-test's tolerance for a quantised model, whose last bits depend on the interpreter's kernels."""
_STATE_SLACK = 5
"""A state has no range to measure an error against, so it may be off by so many times the tolerance."""
_COMMENTS = {
    "reset": "Call this before the first step of every episode.",
    "act": "Writes the greedy action for one observation, both in the env's own units, and returns a status.",
    "act_on_frame": "The same for one frame of what was stacked in training. The memory keeps the stack.",
    "self_test": "Replays some recorded steps, and returns how many gave another result. It leaves the memory reset.",
}


class Interface:
    """Writes the public C functions around a function `run`, which takes what `act` takes and advances the state.

    Args:
        actor: Plays the converted model. The self-test expects its results for the `examples`, which are its inputs.
        interpreted: Whether the functions are C++ templates whose first argument is an interpreter.

    Attributes:
        declarations: Of the functions, each after its comment. So are the `definitions`.
    """

    def __init__(self, name: str, actor: ExportedActor, examples: list[np.ndarray], *, interpreted: bool) -> None:
        self._name, self._description, self._interpreted = name, actor.description, interpreted
        self._stacks = actor.spaces.frame_stacks
        self.observations = dict(zip(actor.description.observation_names, actor.spaces.observation.leaves, strict=True))
        self.actions = dict(zip(actor.description.action_names, actor.spaces.action.leaves, strict=True))
        bodies = {"reset": self._reset(), "act": self._act()}
        if self._stacks:
            bodies["act_on_frame"] = self._act_on_frame()
        bodies["self_test"] = self._self_test(actor, examples)
        heads = {f"/* {_COMMENTS[each]} */\n{self.head(each)}": body for each, body in bodies.items()}
        self.declarations = [f"{head};" for head in heads]
        self.definitions = [text.block(head, *body) for head, body in heads.items()]

    def types(self, scratch: dict[str, int]) -> str:
        """Returns the statuses and the memory's type. `scratch` has the length of a further array of each dtype."""
        fields = ["uint32_t saturated_steps; /* Since the last reset. */"]
        fields += [f"float state[{size}];" for size in [self._description.state_size] if size]
        fields += ["uint8_t has_frames;"] * bool(self._stacks)
        fields += [f"{_type(self.observations[name])} {name}[{self.observations[name].size}];" for name in self._stacks]
        fields += [f"{text.TYPES[dtype]} scratch_{dtype}[{length}];" for dtype, length in scratch.items()]
        comment = "/* All that changes while the policy acts. Each robot, or each thread, needs its own. */"
        memory = f"{text.block('typedef struct', *fields)} {self._name}_memory_t;"
        return f"{_STATUSES.format(NAME=self._name.upper())}\n\n{comment}\n{memory}"

    def head(self, function: str) -> str:
        parameters = [f"{self._name}_memory_t *memory"]
        if function not in ("reset", "self_test"):
            parameters += [f"const {_type(leaf)} *{name}" for name, leaf in self.observations.items()]
            parameters += [f"{_type(leaf)} *{name}" for name, leaf in self.actions.items()]
        start = f"{'void' if function == 'reset' else 'int'} {self._name}_{function}"
        if self._interpreted and function != "reset":
            return f"template <class Interpreter>\nstatic {start}(Interpreter &interpreter, {', '.join(parameters)})"
        return f"{'static inline ' * self._interpreted}{start}({', '.join(parameters)})"

    def _call(self, function: str, observations: list[str]) -> str:
        arguments = [*["interpreter"] * self._interpreted, "memory", *observations, *self.actions]
        return f"{self._name}_{function}({', '.join(arguments)})"

    def _reset(self) -> list[str]:
        lines = ["memory->saturated_steps = 0;"] + ["memory->has_frames = 0;"] * bool(self._stacks)
        return lines + ["memset(memory->state, 0, sizeof memory->state);"] * bool(self._description.state_size)

    def _act(self) -> list[str]:
        macro = self._name.upper()
        lines = [f"int status = {macro}_ACT_OK;", *self._refusals({})]
        for name, (low, high) in self._description.limits().items():
            test = f"if ({name}[i] < {{low}} || {name}[i] > {{high}}) status = {macro}_ACT_SATURATED;"
            lines.append(for_each(len(low), test, low=low, high=high))
        return [
            *lines,
            f"if ({self._call('run', list(self.observations))} != {macro}_ACT_OK) return {macro}_ACT_FAILED;",
            f"if (status == {macro}_ACT_SATURATED) memory->saturated_steps++;",
            "return status;",
        ]

    def _refusals(self, frames: dict[str, int]) -> list[str]:
        """Returns the C that refuses a bad observation. `frames` has the size of each stack that gets one frame."""
        lines, refuse = [], f"return {self._name.upper()}_ACT_BAD_OBSERVATION;"
        for name, leaf in self.observations.items():
            size = leaf.size // frames.get(name, 1)
            if leaf.tensor_dtype == "float32":
                test = f"if (!(fabsf({name}[i]) < {{limit}})) {refuse}"
                lines.append(for_each(size, test, limit=np.array(LARGEST_VALUE)))
            elif leaf.kind != "Box":
                test = f"if ({name}[i] < {{low}} || {name}[i] > {{high}}) {refuse}"
                lines.append(for_each(size, test, low=_flat(leaf, leaf.low)[:size], high=_flat(leaf, leaf.high)[:size]))
        if mask := self._description.spaces.mask:
            flags = list(self.observations)[mask.index]
            search = (
                f"int32_t k = {{start}};\nwhile (k < {{stop}} && {flags}[k] == 0) k++;\nif (k == {{stop}}) {refuse}"
            )
            edges = np.array([*mask.starts, mask.size], "int32")
            lines.append(for_each(len(mask.starts), search, start=edges[:-1], stop=edges[1:]))
        return lines

    def _act_on_frame(self) -> list[str]:
        lines = self._refusals({name: stack.size for name, stack in self._stacks.items()})
        for name, stack in self._stacks.items():
            leaf = self.observations[name]
            size = leaf.size // stack.size
            older = leaf.size - size
            fill = f"for (int32_t k = i; k < {leaf.size}; k += {size}) memory->{name}[k] = "
            if stack.padding is None:
                padding = for_each(size, f"{fill}{name}[i];")
            else:
                padding = for_each(size, f"{fill}{{padding}};", padding=_flat(leaf, stack.padding))
            lines += [
                text.block("if (!memory->has_frames)", padding),
                f"memmove(memory->{name}, memory->{name} + {size}, {older} * sizeof *{name});",
                f"memcpy(memory->{name} + {older}, {name}, {size} * sizeof *{name});",
            ]
        stacked = [f"memory->{name}" if name in self._stacks else name for name in self.observations]
        return [*lines, "memory->has_frames = 1;", f"return {self._call('act', stacked)};"]

    def _self_test(self, actor: ExportedActor, examples: list[np.ndarray]) -> list[str]:
        results = actor.run_policy(examples, GREEDY)
        results[: len(self.actions)] = actor.spaces.action.from_tensors(results)
        state_size, outputs = self._description.state_size, dict(self.actions)
        tolerance = _OTHER_KERNELS if self._interpreted and self._description.quantization else TOLERANCE
        inputs = dict(zip([*self.observations, "state"], examples, strict=False))
        lines = [text.table(f"recorded_{name}", values) for name, values in inputs.items()]
        lines += [f"{_type(leaf)} {name}[{leaf.size}] = {{0}};" for name, leaf in outputs.items()]
        step = [
            f"TFRL_ROW({text.TYPES[values.dtype.name]}, {name}, recorded_{name}, step, {values[0].size});"
            for name, values in inputs.items()
        ]
        if state_size:
            outputs["next_state"] = Leaf("Box", *np.full((2, state_size), [[-np.inf], [np.inf]], "float32"))
            lines.append("const float *next_state = memory->state;")
            step.append("memcpy(memory->state, state, sizeof memory->state);")
        step.append(f"int differs = {self._call('run', list(self.observations))} != {self._name.upper()}_ACT_OK;")
        for (name, leaf), wanted in zip(outputs.items(), results, strict=True):
            slack = allowed_distance(leaf, wanted, tolerance if name in self.actions else _STATE_SLACK * tolerance)
            for end, values in ("least", wanted - slack), ("most", wanted + slack):
                limits = values if leaf.tensor_dtype == "float32" else np.clip(np.rint(values), leaf.low, leaf.high)
                lines.append(text.table(f"{end}_{name}", _flat(leaf, limits)))
            element = f"{name}[step * {leaf.size} + i]"
            least, most = (text.read(leaf.tensor_dtype, f"{end}_{element}") for end in ("least", "most"))
            step.append(for_each(leaf.size, f"differs |= !({least} <= {name}[i] && {name}[i] <= {most});"))
        loop = f"for (int32_t step = 0; step < {len(examples[0])}; step++)"
        loop = text.block(loop, *step, "failures += differs;")
        return [*lines, "int failures = 0;", loop, f"{self._name}_reset(memory);", "return failures;"]


def for_each(count: int, statement: str, **constants: np.ndarray) -> str:
    """Returns a loop over `i`. The statement names each array in braces, which stands for its element `i`."""
    terms, tables = {}, []
    for key, values in constants.items():
        if (values == values.flat[0]).all():
            terms[key] = text.literals(values.flat[0])[0]
        else:
            terms[key] = text.read(values.dtype.name, f"{key}[i]")
            tables.append(text.table(key, values))
    return text.block(f"for (int32_t i = 0; i < {count}; i++)", *tables, statement.format(**terms))


def _type(leaf: Leaf) -> str:
    return text.TYPES[leaf.tensor_dtype]


def _flat(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    return np.ravel(values).astype(leaf.tensor_dtype)
