"""A C program, with nothing but the header, scales an observation as the runtime does."""

import subprocess

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.roster import small
from tfrl.export import flatbuffer

PROGRAM = r"""
#include <math.h>
#include <stdio.h>
#include "2 arms.h"
#include "2 arms.h"
#include "plain.h"

int main(void) {
    const float seen[POLICY_2_ARMS_OBSERVATION_SIZE] = {0.6f, -0.8f, 2.0f};
    for (int i = 0; i < POLICY_2_ARMS_OBSERVATION_SIZE; i++) {
        int k = i % POLICY_2_ARMS_OBSERVATION_SCALING_SIZE;
        float scaled = (seen[i] - policy_2_arms_observation_offset[k]) / policy_2_arms_observation_scale[k];
        printf("%d ", (policy_2_arms_observation_t) lroundf(scaled));
    }
    printf("%.9g %.9g\n", policy_2_arms_state_scale[0], policy_2_arms_state_offset[0]);
    printf("%d %d %d\n", POLICY_2_ARMS_OBSERVATION_INDEX, POLICY_2_ARMS_STATE_INDEX, POLICY_2_ARMS_ACTION_INDEX);
    printf("%.9g %.9g ", policy_2_arms_action_scale[0], policy_2_arms_action_offset[0]);
    printf("%g\n%d ", policy_2_arms_action_high[0], plain_observation_shape[1]);
    printf("%d %d\n", (int) sizeof(plain_action_t), (int) ((uintptr_t) plain_model % 16));
    fwrite(policy_2_arms_model, 1, POLICY_2_ARMS_MODEL_SIZE, stderr);
    return 0;
}
"""


@pytest.mark.parametrize(("compiler", "source", "standard"), [("cc", "main.c", "c11"), ("c++", "main.cc", "c++11")])
def test_it_compiles_and_its_constants_run_the_model(headers, compiler, source, standard):
    agent, _, reports = headers
    folder = reports[None].path.parent
    (folder / source).write_text(PROGRAM)
    subprocess.run(
        [compiler, f"-std={standard}", "-Wall", "-Werror", "-pedantic", source, "-lm"], cwd=folder, check=True
    )
    result = subprocess.run([folder / "a.out"], capture_output=True, check=True)
    (*observation, state_scale, state_offset), places, (scale, offset, high), plain = (
        list(map(float, line.split())) for line in result.stdout.splitlines()
    )
    assert (high, plain) == (2, [3, 4, 0])

    interpreter = Interpreter(model_content=result.stderr)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.set_tensor(inputs[int(places[0])]["index"], np.int8([observation]))
    interpreter.set_tensor(inputs[int(places[1])]["index"], np.full((1, 4), round(-state_offset / state_scale), "int8"))
    interpreter.invoke()
    action = interpreter.get_tensor(outputs[int(places[2])]["index"])[0] * scale + offset
    assert action == pytest.approx(agent.predict([[0.6, -0.8, 2.0]])[0], abs=0.05)

    model = flatbuffer.unpacked(result.stderr)
    start = np.frombuffer(result.stderr, "uint8").ctypes.data
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in model.buffers if buffer.data is not None} == {0}


@pytest.mark.verify
def test_headers_get_distinct_names_or_do_not_compile_together(tmp_path):
    for seed, stem in enumerate(["左", "右", "a-b", "a_b"]):
        small("ppo", "Pendulum-v1", seed=seed).export(tmp_path / f"{stem}.h")

    def compile_with(*stems, uses):
        includes = "".join(f'#include "{stem}.h"\n' for stem in stems)
        (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ return {uses}; }}\n", "utf-8")
        return subprocess.run(["cc", "-c", "main.c"], cwd=tmp_path, capture_output=True, text=True, check=False)

    assert compile_with("左", "右", uses="u5de6_model[0] - u53f3_model[0]").returncode == 0
    assert "redefinition" in compile_with("a-b", "a_b", uses="a_b_model[0]").stderr
