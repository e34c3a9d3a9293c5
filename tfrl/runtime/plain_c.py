"""Acting from a policy in plain C, which is compiled when it is loaded."""

import ctypes
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tfrl.core import InputError, check_version
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.runtime.description import GREEDY, Description
from tfrl.runtime.exported import ExportedActor

FORMAT_VERSION = 1
MARK = "A policy from tfrl, in plain C"
"""Both files begin with these words."""
DESCRIPTION = "tfrl_description "
"""The source has its description in a comment, on one line after this."""
_FACTS = re.compile(
    rf'#include "(?P<header>[^"/\\]+)".*?#if (?P<name>\w+)_CHECKSUM != .*?/\* {DESCRIPTION}(?P<description>[^\n]*) \*/',
    re.DOTALL,
)
# It takes a batch, and puts each row's state into the memory, where `act` would have left it. It returns how
# many rows it acted on.
_CALLER = """
#include "policy.c"
static {name}_memory_t memory;
int self_test(void) {{ return {name}_self_test(&memory); }}
long run(long rows, char **tensors) {{
    for (long row = 0; row < rows; row++) {{
        {before};
        if ({name}_act(&memory, {arguments}) < 0) return row;
        {after};
    }}
    return rows;
}}
"""


def compiler() -> str | None:
    """Finds a C compiler. CC is not read, since people who write firmware set it to one for another processor."""
    return next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)


class CActor(ExportedActor):
    """An actor for a policy in plain C. It keeps both files in memory, and compiles them in a temporary folder."""

    KIND = "plain C"
    HANDLES = "_lock", "_library"

    def __init__(self, path: Path) -> None:
        self._path, self._source = path, path.read_text("utf-8", "replace")
        facts = _FACTS.search(self._source) if MARK in self._source else None
        if facts is None:
            raise InputError(f"{path} is not the whole source of a policy from tfrl. Write one with `agent.export`.")
        self._name, self._header_name = facts["name"].lower(), facts["header"]
        self._header = path.with_name(self._header_name).read_text("utf-8", "replace")
        for version in re.findall(r"_FORMAT_VERSION (\d+)", self._header):
            check_version(str(path), int(version), FORMAT_VERSION)
        super().__init__(Description.loads(facts["description"], str(path)), None)
        self.connect()

    def connect(self) -> None:
        if (program := compiler()) is None:
            raise InputError(
                f"{self._path} must be compiled, but there is no cc, gcc or clang on the PATH. Install one."
            )
        files = {"policy.c": self._source, self._header_name: self._header, "caller.c": self._caller()}
        with tempfile.TemporaryDirectory(prefix="tfrl-", ignore_cleanup_errors=True) as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, "utf-8")
            command = [program, "-std=c99", "-O2", "-shared", "-fPIC", "caller.c", "-o", "policy.so", "-lm"]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if result.returncode:
                raise InputError(
                    f"{self._path} does not compile. Export it again. The compiler said: {result.stderr[:600]}"
                )
            self._library = ctypes.CDLL(str(Path(folder, "policy.so")))
        self._lock = threading.Lock()
        if self._library.self_test():
            raise InputError(f"{self._path} fails its self-test, so it is damaged. Copy or export it again.")

    def _caller(self) -> str:
        specs = self.inputs[GREEDY] | self.outputs[GREEDY]
        rows = {
            name: f"(void *) (tensors[{index}] + row * {np.empty(*spec).nbytes})"
            for index, (name, spec) in enumerate(specs.items())
        }
        before = after = ""
        if self.state_size:
            before = f"memcpy(memory.state, {rows.pop('state')}, sizeof memory.state)"
            after = f"memcpy({rows.pop('next_state')}, memory.state, sizeof memory.state)"
        return _CALLER.format(name=self._name, before=before, arguments=", ".join(rows.values()), after=after)

    def run_signature(self, signature: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs = [np.zeros((len(inputs[0]), *shape), dtype) for shape, dtype in self.outputs[signature].values()]
        arrays = [*map(np.ascontiguousarray, inputs), *outputs]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        with self._lock:
            row = self._library.run(ctypes.c_long(len(inputs[0])), pointers)
        if row < len(inputs[0]):
            raise InputError(
                f"The C of {self._path} refuses the observation in row {row}: {[each[row] for each in inputs]}. Its "
                f"numbers must be below {LARGEST_VALUE:g} in size, its choices must exist, and an action must be legal."
            )
        return outputs
