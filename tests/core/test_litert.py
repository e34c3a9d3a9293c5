"""The wrapper of LiteRT, against LiteRT's own signature runner."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tfrl.core.litert import Model

CONTENT = (Path(__file__).parents[2] / "saved_models" / "cartpole" / "policy.tflite").read_bytes()


def test_signatures_take_turns_with_batches_of_any_size_and_inputs_in_any_order():
    model, random = Model(CONTENT), np.random.default_rng(0)
    for rows in 1, 5, 5, 2, 1:
        for name, signature in model.signatures.items():
            runner = Interpreter(model_content=CONTENT).get_signature_runner(name)
            widths = {key: each["shape"][1] for key, each in runner.get_input_details().items()}
            inputs = {key: random.random((rows, widths[key]), "float32") for key in random.permutation([*widths])}
            np.testing.assert_equal(model.run(name, inputs), runner(**inputs))
            assert signature.inputs.keys() == widths.keys()


def test_a_missing_input_is_an_error():
    with pytest.raises(ValueError, match=r"takes \['noise', 'observation'\], not \['observation'\]"):
        Model(CONTENT).run("sample", {"observation": np.zeros((1, 4), "float32")})
