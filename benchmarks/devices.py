"""Times one action of the stored 64×64 policy in plain C, LiteRT and ONNX Runtime: `python -m benchmarks.devices`."""

import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import tfrl

AGENT = Path(__file__).parents[1] / "saved_models" / "cartpole" / "agent.keras"
CALLS, REPEATS = 20_000, 15
MAIN = f"""
#include <stdio.h>
#include <time.h>
#include "policy.h"

int main(void) {{
    static policy_memory_t memory;
    int32_t action;
    for (int repeat = 0; repeat < {REPEATS}; repeat++) {{
        clock_t start = clock();
        for (int call = 0; call < {CALLS}; call++) {{
            const float observation[] = {{0, 0, 1e-5f * call - 0.1f, 0.5f}};
            policy_act(&memory, observation, &action);
        }}
        printf("%g\\n", (double) (clock() - start) / CLOCKS_PER_SEC);
    }}
}}
"""


def report(name, seconds):
    print(f"{name}: {statistics.median(seconds) / CALLS * 1e6:.2f} µs")


agent, observation = tfrl.load(AGENT), np.float32([[0, 0, 0.1, 0.5]])
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "main.c").write_text(MAIN)
    for mode in None, "int8":
        agent.export(folder / "policy.c", quantize=mode, verbose=False)
        subprocess.run(["cc", "-std=c99", "-O2", "main.c", "policy.c", "-lm"], cwd=folder, check=True)
        report(f"Plain C, {mode or 'float32'}", map(float, subprocess.check_output(folder / "a.out").split()))

    interpreter = Interpreter(str(agent.export(folder / "policy.tflite", verbose=False)))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], observation)
    report("LiteRT's invoke, from Python", timeit.repeat(interpreter.invoke, number=CALLS, repeat=REPEATS))

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(agent.export(folder / "policy.onnx", verbose=False), options)
    (binding := session.io_binding()).bind_cpu_input("observation", observation)
    binding.bind_output("action")
    seconds = timeit.repeat(lambda: session.run_with_iobinding(binding), number=CALLS, repeat=REPEATS)
    report("ONNX Runtime with bound tensors, from Python", seconds)
