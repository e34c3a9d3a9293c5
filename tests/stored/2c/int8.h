/* A policy from tfrl, in plain C. It needs libm, and neither an interpreter nor a heap. */
#ifndef INT8_6FDC1496_H_
#define INT8_6FDC1496_H_

#include <stdint.h>

#define INT8_FORMAT_VERSION 1
#define INT8_CHECKSUM 0x6fdc1496

/* The elements of each argument, in row-major order. */
#define INT8_OBSERVATION_SIZE 3
#define INT8_ACTION_SIZE 1

#define INT8_ACT_OK 0
#define INT8_ACT_SATURATED 1 /* It acted, but on an observation beyond the calibrated ranges. */
#define INT8_ACT_BAD_OBSERVATION (-1) /* NaN, infinity, no such choice or no legal action. Nothing changed. */
#define INT8_ACT_FAILED (-2) /* The interpreter reported an error. */

/* All that changes while the policy acts. Each robot, or each thread, needs its own. */
typedef struct {
    uint32_t saturated_steps; /* Since the last reset. */
    float scratch_float32[8];
} int8_memory_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Call this before the first step of every episode. */
void int8_reset(int8_memory_t *memory);

/* Writes the greedy action for one observation, both in the env's own units, and returns a status. */
int int8_act(int8_memory_t *memory, const float *observation, float *action);

/* Replays some recorded steps, and returns how many gave another result. It leaves the memory reset. */
int int8_self_test(int8_memory_t *memory);

#ifdef __cplusplus
}
#endif
#endif
