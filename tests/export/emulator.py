"""Building a policy's C for a Cortex-M4 or an AVR, and running it bare in an emulator from Debian's packages."""

import re
import shlex
import shutil
import subprocess

import numpy as np

from tests.export.firmware import STRICT
from tfrl.export.c import text

PACKAGES = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
IS_INSTALLED = all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm")))
COMPILE = shlex.split("arm-none-eabi-gcc -std=c99 -O2 -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16")
# With -icount shift=0 an instruction takes a nanosecond, and the board's SysTick counts at 25 MHz.
EMULATE = shlex.split("qemu-system-arm -M mps2-an386 -nographic -semihosting -nic none -icount shift=0 -kernel")
_INSTRUCTIONS_A_TICK = 40
_MAIN = """
#include <stdio.h>
#include "policy.h"

#define REGISTER(address) (*(volatile uint32_t *) (address))
extern void _start(void);
static void on_reset(void) {{
    REGISTER(0xE000ED88) |= 0xFu << 20; /* Turns the floating-point unit on. */
    _start();
}}
__attribute__((section(".vectors"), used))
static void (*const vectors[])(void) = {{(void (*)(void)) 0x20100000, on_reset}};

{tables}
static policy_memory_t memory;

int main(void) {{
    {action_type} action[POLICY_ACTION_SIZE];
    REGISTER(0xE000E014) = 0xFFFFFF;
    REGISTER(0xE000E010) = 5; /* Starts SysTick on the processor's clock. */
    printf("%d %d\\n", policy_self_test(&memory), (int) sizeof memory);
    for (unsigned step = 0; step < sizeof starts; step++) {{
        if (starts[step]) policy_reset(&memory);
        uint32_t before = REGISTER(0xE000E018);
        int status = policy_act(&memory, {arguments}, action);
        printf("%d %d", status, (int) ((before - REGISTER(0xE000E018)) & 0xFFFFFF));
        for (int i = 0; i < POLICY_ACTION_SIZE; i++) printf(" %.9g", (double) action[i]);
        puts("");
    }}
    return 0;
}}
"""
AVR_PACKAGES = "gcc-avr avr-libc simavr"
AVR_IS_INSTALLED = all(map(shutil.which, ("avr-gcc", "simavr")))
_AVR_MAIN = """
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include "policy.h"

{tables}
static policy_memory_t memory;

static void send(const void *data, unsigned size) {{
    for (unsigned i = 0; i < 2 * size; i++) {{
        while (!(UCSR0A & 1 << UDRE0)) continue;
        UDR0 = 'A' + (((const uint8_t *) data)[i / 2] >> (i % 2 ? 0 : 4) & 15);
    }}
}}

int main(void) {{
    float observation[POLICY_OBSERVATION_SIZE];
    {action_type} action[POLICY_ACTION_SIZE] = {{0}};
    UCSR0B = 1 << TXEN0;
    int8_t status = policy_self_test(&memory);
    send(&status, 1);
    for (unsigned step = 0; step < sizeof observations / sizeof observation; step++) {{
        memcpy_P(observation, observations + step * POLICY_OBSERVATION_SIZE, sizeof observation);
        status = policy_act(&memory, observation, action);
        send(&status, 1);
        send(action, sizeof action);
    }}
    while (!(UCSR0A & 1 << UDRE0)) continue;
    UDR0 = '\\n';
    cli();
    sleep_mode(); /* That ends the emulator. */
}}
"""


def play_on_avr(source, episode, chip="atmega328p", language="c", ballast=()):
    """Returns the self-test's result, each step's status and action, and the bytes of flash and of static RAM."""
    folder, dtype = source.parent, "float32" if episode.actions.dtype.kind == "f" else "int32"
    tables = [text.array("static const float observations", episode.observations, " PROGMEM")]
    (folder / "main.c").write_text(_AVR_MAIN.format(tables="\n".join(tables), action_type=text.TYPES[dtype]))
    # An AVR's double is a float, and its library declares the functions of both as one.
    flags = [f"-mmcu={chip}", "-Os", *(each for each in STRICT if "double" not in each)]
    flags += ["-x", language, "-std=c99" if language == "c" else "-std=c++11"]
    subprocess.run(["avr-gcc", *flags, *ballast, "main.c", "policy.c", "-o", "main.elf"], cwd=folder, check=True)
    sizes = subprocess.check_output(["avr-size", "main.elf"], cwd=folder, text=True).splitlines()[1]
    code, data, zeros = map(int, sizes.split()[:3])
    command = ["simavr", "-m", chip, "-f", "16000000", "main.elf"]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=120).stderr
    digits = np.uint8([ord(each) - ord("A") for each in re.findall("[A-P]", printed)])
    sent = (digits[::2] * 16 + digits[1::2]).tobytes()
    rows = np.frombuffer(sent[1:], [("status", "int8"), ("action", dtype, episode.actions.shape[1:])])
    return sent[0], rows["status"], rows["action"], {"flash": code + data, "ram": data + zeros}


def play_on_emulator(source, episodes):
    """Returns the actions of a `policy.c` for observations that are Boxes, and its flash, RAM and instructions."""
    folder, is_float, space = source.parent, episodes.actions.dtype.kind == "f", episodes.spaces.observation
    leaves = dict(zip(space.tensor_names, space.flatten(episodes.observations), strict=True))
    arguments = ", ".join(f"{name} + step * POLICY_{name.upper()}_SIZE" for name in leaves)
    tables = [
        *(text.array(f"static const float {name}", np.float32(rows)) for name, rows in leaves.items()),
        text.array("static const uint8_t starts", np.append(True, episodes.ends[:-1])),
    ]
    main = _MAIN.format(tables="\n".join(tables), arguments=arguments, action_type="float" if is_float else "int32_t")
    (folder / "main.c").write_text(main)

    def run(*command):
        return subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True, timeout=300
        ).stdout

    run(*COMPILE, *STRICT, "-fstack-usage", "-c", "policy.c")
    run(
        *COMPILE,
        "--specs=rdimon.specs",
        "-Wl,--section-start=.vectors=0",
        "main.c",
        "policy.o",
        "-lm",
        "-o",
        "main.elf",
    )
    first, *lines = run(*EMULATE, "main.elf").splitlines()
    (failures, memory), rows = map(int, first.split()), np.loadtxt(lines)
    assert not failures
    assert not rows[:, 0].any()
    # Linked by itself, the policy's size includes what it takes from libm and libc.
    run(*COMPILE, "-nostartfiles", "-Wl,-e,policy_act", "policy.o", "-lm", "-o", "alone.elf")
    code, data, zeros = map(int, run("arm-none-eabi-size", "alone.elf").splitlines()[1].split()[:3])
    stack = sum(int(line.split("\t")[1]) for line in (folder / "policy.su").read_text().splitlines())
    costs = {"flash": code + data, "ram": memory + data + zeros, "stack": stack}
    for name, ticks in ("instructions", np.median(rows[:, 1])), ("most_instructions", rows[:, 1].max()):
        costs[name] = int(ticks) * _INSTRUCTIONS_A_TICK
    return rows[:, 2:].reshape(episodes.actions.shape), costs
