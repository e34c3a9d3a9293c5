/* A policy from tfrl, in plain C. It needs libm, and neither an interpreter nor a heap. */
#ifndef FLOWBC_B9C4DB15_H_
#define FLOWBC_B9C4DB15_H_

#include <stdint.h>

#define FLOWBC_FORMAT_VERSION 1
#define FLOWBC_CHECKSUM 0xb9c4db15

/* The elements of each argument, in row-major order. */
#define FLOWBC_OBSERVATION_SIZE 3
#define FLOWBC_ACTION_SIZE 1

#define FLOWBC_ACT_OK 0
#define FLOWBC_ACT_SATURATED 1 /* It acted, but on an observation beyond the calibrated ranges. */
#define FLOWBC_ACT_BAD_OBSERVATION (-1) /* NaN, infinity, no such choice or no legal action. Nothing changed. */
#define FLOWBC_ACT_FAILED (-2) /* The interpreter reported an error, or an AVR's tables end beyond 64 kB. */

/* All that changes while the policy acts. Each robot, or each thread, needs its own. */
typedef struct {
    uint32_t saturated_steps; /* Since the last reset. */
    float state[8];
    float scratch_float32[38];
    int32_t scratch_int32[2];
    uint8_t scratch_bool[3];
} flowbc_memory_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Call this before the first step of every episode. */
void flowbc_reset(flowbc_memory_t *memory);

/* Writes the greedy action for one observation, both in the env's own units, and returns a status. */
int flowbc_act(flowbc_memory_t *memory, const float *observation, float *action);

/* Replays some recorded steps, and returns how many gave another result. It leaves the memory reset. */
int flowbc_self_test(flowbc_memory_t *memory);

#ifdef __cplusplus
}
#endif
#endif
