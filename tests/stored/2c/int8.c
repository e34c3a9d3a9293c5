/* A policy from tfrl, in plain C. Its header says how to call it. Compile it as C99 or later, without -ffast-math. */
#include <math.h>
#include <string.h>

#include "int8.h"
#if INT8_CHECKSUM != 0x6fdc1496
#error "The header is from another export than this file. Copy both."
#endif

/* tfrl_description {"format_version": 1, "preprocessing": null, "spaces": {"observation": {"type": "Box", "shape": [3], "dtype": "float32", "low": [-1.0, -1.0, -8.0], "high": [1.0, 1.0, 8.0]}, "action": {"type": "Box", "shape": [1], "dtype": "float32", "low": -2.0, "high": 2.0}}, "tensors": {"observation": ["observation"], "action": ["action"]}, "noise_size": 1, "noise_steps": 1, "state_size": 0, "signatures": ["serving_default"], "quantization": "int8", "scaling": {}} */

static const float int8_constant_0[] = {-0.241689f, 0.014257438f, 0.108608976f};

static const float int8_constant_1[] = {1.5141811f, 1.4068822f, 0.2685073f};

static const float int8_constant_2[] = {10.0f};

static const float int8_constant_3[] = {-10.0f};

static const float int8_constant_4[] = {0.36596608f, -0.020051785f, -0.029162303f};

static const float int8_constant_5[] = {0.6604253f, 0.71079624f, 0.46553668f};

static const float int8_constant_6[] = {10000.0f};

static const float int8_constant_7[] = {-10000.0f};

static const int8_t int8_constant_8[] = {127, -126, 40, -50, 63, 127, -127, 2, 98, 127, 91, 127};

static const float int8_constant_9[] = {0.01345388f, 0.0061936034f, 0.012627213f, 0.018602228f};

static const float int8_constant_10[] = {0.36334905f, -0.20751835f, 0.11748308f, -0.25537035f};

static const int8_t int8_constant_11[] = {127, 82, 105, 114};

/* libm's tanhf would take most of a small policy's time. This ratio is within 5e-7 of it. */
static float int8_tanh(float x) {
    const float z = x * x;
    const float above = 1 + z * (0.1338398f + z * (0.0034989964f + z * (2.0661266e-5f + z * 1.3419828e-8f)));
    const float below = 1 + z * (0.467173f + z * (0.025890207f + z * (3.2910387e-4f + z * 7.8047316e-7f)));
    return x * above / below;
}

static void int8_loop_0(float *restrict y, const float *restrict a, const float *restrict b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] - b[i0];
}

static void int8_loop_1(float *restrict y, const float *restrict a, const float *restrict b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] * b[i0];
}

static void int8_loop_2(float *restrict y, const float *restrict a, const float *restrict b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] < b[0] ? a[i0] : b[0];
}

static void int8_loop_3(float *restrict y, const float *restrict a, const float *restrict b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] > b[0] ? a[i0] : b[0];
}

static void int8_loop_4(float *restrict y) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = 0.0f;
}

static void int8_loop_5(float *restrict y, const float *restrict x, const int8_t *restrict w) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        for (int32_t i1 = 0; i1 < 4; i1++)
            y[i1] += x[i0] * (float) w[4 * i0 + i1];
}

static void int8_loop_6(float *restrict y, const float *restrict scale, const float *restrict bias) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = y[i0] * scale[i0] + bias[i0];
}

static void int8_loop_7(float *restrict y, const float *restrict a) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = a[i0] > 9 ? 9 : a[i0] > -9 ? a[i0] : -9;
}

static void int8_loop_8(float *restrict y) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = int8_tanh(y[i0]);
}

static void int8_loop_9(float *restrict y) {
    y[0] = 0.0f;
}

static void int8_loop_10(float *restrict y, const float *restrict x, const int8_t *restrict w) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[0] += x[i0] * (float) w[i0];
}

static void int8_loop_11(float *restrict y) {
    y[0] = y[0] * 0.0003721227f + (-0.027432576f);
}

static void int8_loop_12(float *restrict y) {
    y[0] = y[0] > 1 ? 1 : y[0] > -1 ? y[0] : -1;
}

static void int8_loop_13(float *restrict y, const float *restrict a) {
    y[0] = a[0] * 2.0f;
}

static void int8_loop_14(float *restrict y, const float *restrict a) {
    y[0] = a[0] > (-2.0f) ? a[0] : (-2.0f);
}

static void int8_loop_15(float *restrict y, const float *restrict a) {
    y[0] = a[0] < 2.0f ? a[0] : 2.0f;
}

static void int8_loop_16(float *restrict y, const float *restrict x) {
    y[0] = x[0];
}

static int int8_run(int8_memory_t *memory, const float *observation, float *action) {
    (void) memory;
    (void) observation;
    int8_loop_0(memory->scratch_float32, observation, int8_constant_0);
    int8_loop_1(memory->scratch_float32 + 3, memory->scratch_float32, int8_constant_1);
    int8_loop_2(memory->scratch_float32, memory->scratch_float32 + 3, int8_constant_2);
    int8_loop_3(memory->scratch_float32 + 3, memory->scratch_float32, int8_constant_3);
    int8_loop_0(memory->scratch_float32, memory->scratch_float32 + 3, int8_constant_4);
    int8_loop_1(memory->scratch_float32 + 3, memory->scratch_float32, int8_constant_5);
    int8_loop_2(memory->scratch_float32, memory->scratch_float32 + 3, int8_constant_6);
    int8_loop_3(memory->scratch_float32 + 4, memory->scratch_float32, int8_constant_7);
    int8_loop_4(memory->scratch_float32);
    int8_loop_5(memory->scratch_float32, memory->scratch_float32 + 4, int8_constant_8);
    int8_loop_6(memory->scratch_float32, int8_constant_9, int8_constant_10);
    int8_loop_7(memory->scratch_float32 + 4, memory->scratch_float32);
    int8_loop_8(memory->scratch_float32 + 4);
    int8_loop_9(memory->scratch_float32);
    int8_loop_10(memory->scratch_float32, memory->scratch_float32 + 4, int8_constant_11);
    int8_loop_11(memory->scratch_float32);
    int8_loop_12(memory->scratch_float32);
    int8_loop_13(memory->scratch_float32 + 1, memory->scratch_float32);
    int8_loop_14(memory->scratch_float32, memory->scratch_float32 + 1);
    int8_loop_15(memory->scratch_float32 + 1, memory->scratch_float32);
    int8_loop_16(action, memory->scratch_float32 + 1);
    return INT8_ACT_OK;
}

/* Call this before the first step of every episode. */
void int8_reset(int8_memory_t *memory) {
    memory->saturated_steps = 0;
}

/* Writes the greedy action for one observation, both in the env's own units, and returns a status. */
int int8_act(int8_memory_t *memory, const float *observation, float *action) {
    int status = INT8_ACT_OK;
    for (int32_t i = 0; i < 3; i++) {
        if (!(fabsf(observation[i]) < 1e+18f)) return INT8_ACT_BAD_OBSERVATION;
    }
    if (int8_run(memory, observation, action) != INT8_ACT_OK) return INT8_ACT_FAILED;
    if (status == INT8_ACT_SATURATED) memory->saturated_steps++;
    return status;
}

/* Replays some recorded steps, and returns how many gave another result. It leaves the memory reset. */
int int8_self_test(int8_memory_t *memory) {
    static const float observation[] = {
        -0.62445843f, 0.7810581f, 0.007108076f, -0.57184315f, 0.820363f, 0.46109426f,
        -0.9841951f, -0.1770876f, -1.0759197f, -0.9989137f, -0.046598416f, -1.4600508f,
        -0.98050344f, 0.19650201f, -1.5792758f, -0.93471915f, 0.3553873f, -1.3848363f,
        -0.86229706f, 0.50640285f, -0.6088681f, -0.84554577f, 0.53390294f, 0.4727865f
    };
    float action[1] = {0};
    static const float least_action[] = {
        -0.05647487f, -0.030132676f, -0.1160579f, -0.13735552f, -0.1483709f, -0.14235109f,
        -0.11073068f, -0.07010546f
    };
    static const float most_action[] = {
        -0.055674855f, -0.02933267f, -0.115257874f, -0.13655548f, -0.14757086f, -0.14155105f,
        -0.10993065f, -0.06930545f
    };
    int failures = 0;
    for (int32_t step = 0; step < 8; step++) {
        int differs = int8_run(memory, observation + step * 3, action) != INT8_ACT_OK;
        for (int32_t i = 0; i < 1; i++) {
            differs |= !(least_action[step * 1 + i] <= action[i] && action[i] <= most_action[step * 1 + i]);
        }
        failures += differs;
    }
    int8_reset(memory);
    return failures;
}
