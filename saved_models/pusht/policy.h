/* A policy from tfrl, in plain C. It needs libm, and neither an interpreter nor a heap. */
#ifndef POLICY_291D4AC2_H_
#define POLICY_291D4AC2_H_

#include <stdint.h>

#define POLICY_FORMAT_VERSION 1
#define POLICY_CHECKSUM 0x291d4ac2

/* The elements of each argument, in row-major order. */
#define POLICY_OBSERVATION_AGENT_POS_SIZE 2
#define POLICY_OBSERVATION_ENVIRONMENT_STATE_SIZE 16
#define POLICY_ACTION_SIZE 2

#define POLICY_ACT_OK 0
#define POLICY_ACT_SATURATED 1 /* It acted, but on an observation beyond the calibrated ranges. */
#define POLICY_ACT_BAD_OBSERVATION (-1) /* NaN, infinity, no such choice or no legal action. Nothing changed. */
#define POLICY_ACT_FAILED (-2) /* The interpreter reported an error, or an AVR's tables end beyond 64 kB. */

/* All that changes while the policy acts. Each robot, or each thread, needs its own. */
typedef struct {
    uint32_t saturated_steps; /* Since the last reset. */
    float state[36];
    float scratch_float32[1404];
    int32_t scratch_int32[16];
    uint8_t scratch_bool[3];
} policy_memory_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Call this before the first step of every episode. */
void policy_reset(policy_memory_t *memory);

/* Writes the greedy action for one observation, both in the env's own units, and returns a status. */
int policy_act(policy_memory_t *memory, const float *observation_agent_pos, const float *observation_environment_state, float *action);

/* Replays some recorded steps, and returns how many gave another result. It leaves the memory reset. */
int policy_self_test(policy_memory_t *memory);

#ifdef __cplusplus
}
#endif
#endif
