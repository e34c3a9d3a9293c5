"""The exported C under other compilers than this machine's C99, and on an AVR."""

import re
import subprocess

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.export import emulator
from tests.export.firmware import STRICT
from tests.export.test_plain_c import of_vectors
from tests.export.test_quantization import shaken
from tests.export.test_targets import VECTOR
from tests.probes import Sampled
from tests.roster import STORED, small

MAIN = '#include "policy.c"\nstatic policy_memory_t memory;\nint main(void) { return 7 + policy_self_test(&memory); }\n'
# It stands for an AVR's flash: the tables go to a section that the program moves away and overwrites as it starts.
PGMSPACE = """
#include <stdlib.h>
#define PROGMEM __attribute__((section("flash,\\"aw\\",@progbits #")))
#define FLASHEND 0x7FFF
extern char __start_flash[], __stop_flash[];
static char *moved;
__attribute__((constructor)) static void move(void) {
    size_t size = __stop_flash - __start_flash;
    moved = memcpy(malloc(size), __start_flash, size);
    memset(__start_flash, 0x7f, size);
}
#define memcpy_P(to, from, size) memcpy(to, moved + ((const char *) (from) - __start_flash), size)
"""
needs_avr = pytest.mark.skipif(
    not emulator.AVR_IS_INSTALLED, reason=f"It needs: apt-get install {emulator.AVR_PACKAGES}"
)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    keras.utils.set_random_seed(0)
    env = Sampled(VECTOR, spaces.Box(-np.inf, np.inf, (2,)))
    agent = shaken(small("ppo", env, network=of_vectors(), memory=keras.layers.GRUCell(2)))
    source = agent.export(tmp_path_factory.mktemp("c") / "policy.c")
    source.with_name("whole.c").write_text(MAIN)
    return source, tfrl.record(agent, env, 1, seed=0)


def assert_passes_its_self_test(source, *command):
    subprocess.run([*command, "whole.c", "-lm"], cwd=source.parent, check=True)
    assert subprocess.run([source.with_name("a.out")], check=False).returncode == 7


def test_it_compiles_as_cpp(varied):
    assert_passes_its_self_test(varied[0], "c++", "-x", "c++", "-std=c++11", *STRICT)


def test_it_has_no_word_that_msvc_lacks_by_default(varied, cartpole_file):
    for path in varied[0], cartpole_file(".h"):
        own = re.sub("#include <(math|string|stdint).h>", "", path.read_text()).replace('#include "policy.h"', "")
        command = ["cc", "-E", "-P", "-undef", "-nostdinc", "-D_MSC_VER=1930", "-x", "c", "-"]
        own = re.sub("#error.*", "", own)
        seen = subprocess.run(command, input=own, capture_output=True, text=True, check=True).stdout
        assert ("__restrict" if path.suffix == ".c" else "__declspec(align(16))") in seen
        assert not re.findall(r"\b(restrict|alignas|_Alignas|__attribute__|__extension__)\b", seen)


def test_a_macro_places_every_table(varied):
    source = varied[0]
    assert_passes_its_self_test(source, "cc", '-DTFRL_FLASH=__attribute__((section(".weights")))')
    symbols = subprocess.check_output(["objdump", "-t", "a.out"], cwd=source.parent, text=True)
    assert symbols.count(" O .weights") == source.read_text().count("[] TFRL_FLASH") > 10
    assert "[] =" not in source.read_text()


def test_every_table_is_read_as_an_avrs_flash_must_be(varied):
    source = varied[0]
    source.with_name("avr").mkdir()
    (source.with_name("avr") / "pgmspace.h").write_text(PGMSPACE)
    assert_passes_its_self_test(source, "cc", "-D__AVR__", "-I.")


@needs_avr
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_usual_layers_on_an_avr(varied, language):
    source, episode = varied
    failures, statuses, actions, _ = emulator.play_on_avr(source, episode, "atmega2560", language)
    assert (failures, statuses.any()) == (0, False)
    np.testing.assert_allclose(actions, episode.actions, atol=1e-5)


@needs_avr
def test_tables_beyond_the_reach_of_an_avrs_pointers_are_an_error(varied):
    source, episode = varied
    tables = (f"__attribute__((progmem)) const char ballast_{each}[22000] = {{1}};" for each in range(3))
    source.with_name("ballast.c").write_text("\n".join(tables))
    failures, statuses, *_ = emulator.play_on_avr(source, episode, "atmega2560", ballast=["ballast.c"])
    assert failures > 0
    assert (statuses < 0).all()


@needs_avr
@pytest.mark.verify
@pytest.mark.parametrize("mode", [None, "int8"])
def test_cartpole_fits_an_uno(mode, tmp_path):
    source = tfrl.load(STORED / "cartpole" / "agent.keras").export(tmp_path / "policy.c", quantize=mode)
    episode = tfrl.record(tfrl.runtime.load(source), gym.make("CartPole-v1", max_episode_steps=50), 1, seed=0)
    failures, statuses, actions, costs = emulator.play_on_avr(source, episode)
    print(mode, costs)
    assert (failures, statuses.any(), actions.tolist()) == (0, False, episode.actions.tolist())
    assert costs["ram"] < 700
