/* A policy from tfrl, in plain C. It needs libm, and neither an interpreter nor a heap. */
#ifndef PPO_755107DB_H_
#define PPO_755107DB_H_

#include <stdint.h>

#define PPO_FORMAT_VERSION 1
#define PPO_CHECKSUM 0x755107db

/* The elements of each argument, in row-major order. */
#define PPO_OBSERVATION_CAMERA_SIZE 36
#define PPO_OBSERVATION_JOINTS_SIZE 2
#define PPO_OBSERVATION_MODE_SIZE 1
#define PPO_ACTION_0_SIZE 1
#define PPO_ACTION_1_SIZE 2

#define PPO_ACT_OK 0
#define PPO_ACT_SATURATED 1 /* It acted, but on an observation beyond the calibrated ranges. */
#define PPO_ACT_BAD_OBSERVATION (-1) /* NaN, infinity, no such choice or no legal action. Nothing changed. */
#define PPO_ACT_FAILED (-2) /* The interpreter reported an error, or an AVR's tables end beyond 64 kB. */

/* All that changes while the policy acts. Each robot, or each thread, needs its own. */
typedef struct {
    uint32_t saturated_steps; /* Since the last reset. */
    float state[2];
    float scratch_float32[558];
    uint8_t scratch_bool[3];
    int32_t scratch_int32[2];
} ppo_memory_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Call this before the first step of every episode. */
void ppo_reset(ppo_memory_t *memory);

/* Writes the greedy action for one observation, both in the env's own units, and returns a status. */
int ppo_act(ppo_memory_t *memory, const uint8_t *observation_camera, const float *observation_joints, const int32_t *observation_mode, int32_t *action_0, float *action_1);

/* Replays some recorded steps, and returns how many gave another result. It leaves the memory reset. */
int ppo_self_test(ppo_memory_t *memory);

#ifdef __cplusplus
}
#endif
#endif
