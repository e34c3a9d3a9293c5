/* Runs the self-test of balance.c on the Cortex-M4 board that QEMU emulates. docs/devices.md has the commands. */
#include <stdio.h>

#include "balance.h"

extern void _start(void);

static void on_reset(void) {
    *(volatile uint32_t *) 0xE000ED88 |= 0xFu << 20; /* Turns the floating-point unit on. */
    _start();
}

/* The chip reads the top of its stack and its first instruction from address 0. */
__attribute__((section(".vectors"), used))
static void (*const vectors[])(void) = {(void (*)(void)) 0x20100000, on_reset};

static balance_memory_t memory;

int main(void) {
    int failures = balance_self_test(&memory);
    printf("%d steps of the self-test differ.\n", failures);
    return failures;
}
