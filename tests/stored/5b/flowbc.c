/* A policy from tfrl, in plain C. Its header says how to call it. Compile it as C99 or C++, without -ffast-math. */
#include <math.h>
#include <string.h>

#include "flowbc.h"
#if FLOWBC_CHECKSUM != 0xb9c4db15
#error "The header is from another export than this file. Copy both."
#endif

/* tfrl_description {"format_version": 1, "tfrl": "0.5.0", "preprocessing": null, "spaces": {"observation": {"type": "Box", "shape": [3], "dtype": "float32", "low": [-1.0, -1.0, -8.0], "high": [1.0, 1.0, 8.0]}, "action": {"type": "Box", "shape": [1], "dtype": "float32", "low": -2.0, "high": 2.0}}, "tensors": {"observation": ["observation"], "action": ["action"]}, "noise_size": 6, "noise_steps": 1, "state_size": 8, "signatures": ["serving_default"], "quantization": null, "scaling": {}} */

#ifndef TFRL_READ
#if defined(__GNUC__) || defined(_MSC_VER)
#define TFRL_RESTRICT __restrict
#elif defined(__cplusplus)
#define TFRL_RESTRICT
#else
#define TFRL_RESTRICT restrict
#endif

/* TFRL_FLASH is an attribute of every constant table. An AVR reads its flash with instructions of their own. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#undef TFRL_FLASH
#define TFRL_FLASH PROGMEM
#define TFRL_READ(type, place) (__extension__({ type copy; memcpy_P(&copy, &(place), sizeof copy); copy; }))
#define TFRL_ROW(type, name, table, row, size) type name[size]; memcpy_P(name, table + row * size, sizeof name)
#else
#ifndef TFRL_FLASH
#define TFRL_FLASH
#endif
#define TFRL_READ(type, place) (place)
#define TFRL_ROW(type, name, table, row, size) const type *name = table + row * size
#endif
#endif

static const float flowbc_constant_0[] TFRL_FLASH = {0.5f};

static const float flowbc_constant_1[] TFRL_FLASH = {1.0f};

static const float flowbc_constant_2[] TFRL_FLASH = {2.0f};

static const float flowbc_constant_3[] TFRL_FLASH = {0.110414796f, 0.029601345f, 0.85474f};

static const float flowbc_constant_4[] TFRL_FLASH = {1.5915056f, 1.2995495f, 0.22879869f};

static const float flowbc_constant_5[] TFRL_FLASH = {10.0f};

static const float flowbc_constant_6[] TFRL_FLASH = {-10.0f};

static const float flowbc_constant_7[] TFRL_FLASH = {-0.000817484f, 0.0028210988f, 0.0013963105f};

static const float flowbc_constant_8[] TFRL_FLASH = {6.9995127f, 7.460703f, 1.9787743f};

static const float flowbc_constant_9[] TFRL_FLASH = {
    -0.011143962f, -0.32639775f, 0.53358346f, -0.6542563f, -0.19479865f, -0.55593306f,
    -0.0726028f, 0.79798806f, 0.050464977f, -0.15996851f, 0.38253418f, 0.19312516f,
    -0.0034669982f, -0.025970709f, -0.5219336f, 0.15975389f, -0.0018114448f, 0.7581838f,
    -0.43361554f, -0.64053744f, 0.3404857f, 0.23613797f, 0.22147638f, 0.60309327f
};

static const float flowbc_constant_10[] TFRL_FLASH = {0.0f};

static const float flowbc_constant_11[] TFRL_FLASH = {0.33333334f};

static const float flowbc_constant_12[] TFRL_FLASH = {0.6666667f};

static const float flowbc_constant_13[] TFRL_FLASH = {0.04293764f, 0.04368814f, 0.037495535f, 0.068228796f};

static const float flowbc_constant_14[] TFRL_FLASH = {
    -0.2874047f, -0.50932515f, -0.39490986f, 0.33968443f, 0.20282161f, -0.30111277f,
    -0.32624057f, 0.0021536015f, -0.44134873f, -0.33111075f, 0.5269036f, -0.5813274f,
    -0.36974314f, -0.6387834f, -0.58367115f, 0.6316345f, -0.66602916f, 0.2627954f,
    -0.5778887f, 0.6055203f, -0.34200338f, 0.51432186f, -0.35468665f, -0.47744763f,
    -0.24361931f, 0.06185592f, -0.27301142f, 0.2286209f
};

static const float flowbc_constant_15[] TFRL_FLASH = {-0.023473328f, 0.0022289744f, -0.0053633107f, -0.010684217f, 0.0074118944f, 0.0038124057f};

static const float flowbc_constant_16[] TFRL_FLASH = {
    -0.06439219f, -0.069680184f, -0.079354435f, -0.07489502f, -0.0803075f, -0.07307748f,
    -0.0524077f, -0.067178816f, -0.067674264f, -0.058464516f, -0.054485906f, -0.051401623f,
    -0.06676065f, -0.06677829f, -0.05412835f, -0.06656797f, -0.08001666f, -0.066859975f,
    0.07226636f, 0.07047681f, 0.07223514f, 0.08146377f, 0.07431153f, 0.07131705f
};

static const float flowbc_constant_17[] TFRL_FLASH = {0.1f};

static const float flowbc_constant_18[] TFRL_FLASH = {0.005678007f, 0.0056876433f, 0.0057021175f, 0.005717915f, 0.0057332595f, 0.005749666f};

static const float flowbc_constant_19[] TFRL_FLASH = {0.0031123601f, 0.0031649496f, 0.0032053962f, 0.0032426342f, 0.003277012f, 0.0032962258f};

static void flowbc_loop_0(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    y[0] = -a[0];
}

static void flowbc_loop_1(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    y[0] = x[0];
}

static void flowbc_loop_2(int32_t *TFRL_RESTRICT y) {
    y[0] = 0;
}

static void flowbc_loop_3(int32_t *TFRL_RESTRICT y, float *TFRL_RESTRICT z, const float *TFRL_RESTRICT x) {
    if (x[0] > z[0]) { z[0] = x[0]; y[0] = 0; }
}

static void flowbc_loop_4(int32_t *TFRL_RESTRICT y, const int32_t *TFRL_RESTRICT k) {
    y[0] = 1 * (int32_t) (k[0] < 0 ? 0 : k[0] < 1 ? k[0] : 0);
}

static void flowbc_loop_5(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x, const int32_t *TFRL_RESTRICT shift) {
    y[0] = x[shift[0]];
}

static void flowbc_loop_6(uint8_t *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] < TFRL_READ(float, b[0]);
}

static void flowbc_loop_7(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    for (int32_t i0 = 0; i0 < 2; i0++)
        y[i0] = x[i0];
}

static void flowbc_loop_8(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] - TFRL_READ(float, b[0]);
}

static void flowbc_loop_9(float *TFRL_RESTRICT y, const uint8_t *TFRL_RESTRICT a, const float *TFRL_RESTRICT b, const float *TFRL_RESTRICT c) {
    y[0] = a[0] ? TFRL_READ(float, b[0]) : c[0];
}

static void flowbc_loop_10(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] > TFRL_READ(float, b[0]) ? a[0] : TFRL_READ(float, b[0]);
}

static void flowbc_loop_11(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] < TFRL_READ(float, b[0]) ? a[0] : TFRL_READ(float, b[0]);
}

static void flowbc_loop_12(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] - TFRL_READ(float, b[i0]);
}

static void flowbc_loop_13(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] * TFRL_READ(float, b[i0]);
}

static void flowbc_loop_14(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] < TFRL_READ(float, b[0]) ? a[i0] : TFRL_READ(float, b[0]);
}

static void flowbc_loop_15(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] > TFRL_READ(float, b[0]) ? a[i0] : TFRL_READ(float, b[0]);
}

static void flowbc_loop_16(uint8_t *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] > TFRL_READ(float, b[0]);
}

static void flowbc_loop_17(float *TFRL_RESTRICT y, const uint8_t *TFRL_RESTRICT a, const float *TFRL_RESTRICT b, const float *TFRL_RESTRICT c) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[0] ? b[i0] : c[i0];
}

static void flowbc_loop_18(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = a[i0] - b[i0];
}

static void flowbc_loop_19(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    for (int32_t i0 = 0; i0 < 3; i0++)
        y[i0] = x[i0];
}

static void flowbc_loop_20(float *TFRL_RESTRICT y) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = 0.0f;
}

static void flowbc_loop_21(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x, const float *TFRL_RESTRICT w) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        for (int32_t i1 = 0; i1 < 4; i1++)
            y[i1] += x[i0] * TFRL_READ(float, w[4 * i0 + i1]);
}

static void flowbc_loop_22(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    y[0] = a[0] < 0 ? -a[0] : a[0];
}

static void flowbc_loop_23(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[0] + 0.0f;
}

static void flowbc_loop_24(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] * TFRL_READ(float, b[0]);
}

static void flowbc_loop_25(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = a[0] + TFRL_READ(float, b[0]);
}

static void flowbc_loop_26(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = x[i0];
}

static void flowbc_loop_27(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = TFRL_READ(float, x[i0]);
}

static void flowbc_loop_28(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x, const float *TFRL_RESTRICT w) {
    for (int32_t i0 = 0; i0 < 7; i0++)
        for (int32_t i1 = 0; i1 < 4; i1++)
            y[i1] += x[i0] * TFRL_READ(float, w[4 * i0 + i1]);
}

static void flowbc_loop_29(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = a[i0] + b[i0];
}

static void flowbc_loop_30(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = 1 / (1 + expf(-a[i0]));
}

static void flowbc_loop_31(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        y[i0] = a[i0] * b[i0];
}

static void flowbc_loop_32(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = TFRL_READ(float, x[i0]);
}

static void flowbc_loop_33(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x, const float *TFRL_RESTRICT w) {
    for (int32_t i0 = 0; i0 < 4; i0++)
        for (int32_t i1 = 0; i1 < 6; i1++)
            y[i1] += x[i0] * TFRL_READ(float, w[6 * i0 + i1]);
}

static void flowbc_loop_34(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[i0] - b[i0];
}

static void flowbc_loop_35(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    y[0] = TFRL_READ(float, a[0]) - b[0];
}

static void flowbc_loop_36(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[i0] / b[0];
}

static void flowbc_loop_37(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[i0] * TFRL_READ(float, b[0]);
}

static void flowbc_loop_38(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[i0] + b[i0];
}

static void flowbc_loop_39(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[i0] * TFRL_READ(float, b[i0]);
}

static void flowbc_loop_40(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a, const float *TFRL_RESTRICT b) {
    for (int32_t i0 = 0; i0 < 6; i0++)
        y[i0] = a[i0] + TFRL_READ(float, b[i0]);
}

static void flowbc_loop_41(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    y[0] = a[0] * 2.0f;
}

static void flowbc_loop_42(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    y[0] = a[0] > (-2.0f) ? a[0] : (-2.0f);
}

static void flowbc_loop_43(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT a) {
    y[0] = a[0] < 2.0f ? a[0] : 2.0f;
}

static void flowbc_loop_44(float *TFRL_RESTRICT y, const float *TFRL_RESTRICT x) {
    for (int32_t i0 = 0; i0 < 8; i0++)
        y[i0] = x[i0];
}

static int flowbc_run(flowbc_memory_t *memory, const float *observation, float *action) {
    #if defined(__AVR__) && FLASHEND > 0xFFFF
    /* A pointer reaches 64 kB of flash, and the program's tables end at this symbol of the linker's. */
    extern const char tables_end __asm__("__ctors_start");
    if (__extension__ pgm_get_far_address(tables_end) > 0x10000) return FLOWBC_ACT_FAILED;
    #endif
    (void) memory;
    (void) observation;
    flowbc_loop_0(memory->scratch_float32, memory->state);
    flowbc_loop_1(memory->scratch_float32 + 1, memory->scratch_float32);
    flowbc_loop_2(memory->scratch_int32);
    flowbc_loop_3(memory->scratch_int32, memory->scratch_float32 + 1, memory->scratch_float32);
    flowbc_loop_1(memory->scratch_float32, memory->state);
    flowbc_loop_4(memory->scratch_int32 + 1, memory->scratch_int32);
    flowbc_loop_5(memory->scratch_float32 + 1, memory->scratch_float32, memory->scratch_int32 + 1);
    flowbc_loop_6(memory->scratch_bool, memory->state, flowbc_constant_0);
    flowbc_loop_7(memory->scratch_float32 + 29, memory->state + 3);
    flowbc_loop_1(memory->scratch_float32 + 31, memory->state + 2);
    flowbc_loop_6(memory->scratch_bool + 1, memory->scratch_float32 + 1, flowbc_constant_0);
    flowbc_loop_8(memory->scratch_float32, memory->state, flowbc_constant_1);
    flowbc_loop_9(memory->scratch_float32 + 32, memory->scratch_bool, flowbc_constant_2, memory->scratch_float32);
    flowbc_loop_10(memory->scratch_float32, memory->scratch_float32 + 32, flowbc_constant_1);
    flowbc_loop_11(memory->scratch_float32 + 33, memory->scratch_float32, flowbc_constant_1);
    if (*(memory->scratch_bool + 1)) {
        flowbc_loop_12(memory->scratch_float32, observation, flowbc_constant_3);
        flowbc_loop_13(memory->scratch_float32 + 3, memory->scratch_float32, flowbc_constant_4);
        flowbc_loop_14(memory->scratch_float32, memory->scratch_float32 + 3, flowbc_constant_5);
        flowbc_loop_15(memory->scratch_float32 + 6, memory->scratch_float32, flowbc_constant_6);
        flowbc_loop_16(memory->scratch_bool + 2, memory->state + 1, flowbc_constant_0);
        flowbc_loop_17(memory->scratch_float32, memory->scratch_bool + 2, memory->state + 5, observation);
        flowbc_loop_18(memory->scratch_float32 + 3, observation, memory->scratch_float32);
        flowbc_loop_12(memory->scratch_float32, memory->scratch_float32 + 3, flowbc_constant_7);
        flowbc_loop_13(memory->scratch_float32 + 3, memory->scratch_float32, flowbc_constant_8);
        flowbc_loop_14(memory->scratch_float32, memory->scratch_float32 + 3, flowbc_constant_5);
        flowbc_loop_15(memory->scratch_float32 + 9, memory->scratch_float32, flowbc_constant_6);
        flowbc_loop_19(memory->scratch_float32, memory->scratch_float32 + 6);
        flowbc_loop_19(memory->scratch_float32 + 3, memory->scratch_float32 + 9);
        flowbc_loop_20(memory->scratch_float32 + 25);
        flowbc_loop_21(memory->scratch_float32 + 25, memory->scratch_float32, flowbc_constant_9);
        flowbc_loop_22(memory->scratch_float32, memory->scratch_float32 + 25);
        flowbc_loop_11(memory->scratch_float32 + 21, memory->scratch_float32, flowbc_constant_10);
        flowbc_loop_23(memory->scratch_float32 + 7, memory->scratch_float32 + 21);
        flowbc_loop_24(memory->scratch_float32, memory->scratch_float32 + 21, flowbc_constant_2);
        flowbc_loop_25(memory->scratch_float32 + 22, memory->scratch_float32 + 21, flowbc_constant_11);
        flowbc_loop_24(memory->scratch_float32 + 23, memory->scratch_float32 + 22, flowbc_constant_2);
        flowbc_loop_25(memory->scratch_float32 + 24, memory->scratch_float32 + 21, flowbc_constant_12);
        flowbc_loop_24(memory->scratch_float32 + 34, memory->scratch_float32 + 24, flowbc_constant_2);
        flowbc_loop_8(memory->scratch_float32 + 13, memory->scratch_float32, flowbc_constant_1);
        flowbc_loop_26(memory->scratch_float32, memory->scratch_float32 + 7);
        flowbc_loop_1(memory->scratch_float32 + 6, memory->scratch_float32 + 13);
        flowbc_loop_27(memory->scratch_float32 + 13, flowbc_constant_13);
        flowbc_loop_28(memory->scratch_float32 + 13, memory->scratch_float32, flowbc_constant_14);
        flowbc_loop_29(memory->scratch_float32, memory->scratch_float32 + 25, memory->scratch_float32 + 13);
        flowbc_loop_30(memory->scratch_float32 + 13, memory->scratch_float32);
        flowbc_loop_31(memory->scratch_float32 + 17, memory->scratch_float32, memory->scratch_float32 + 13);
        flowbc_loop_32(memory->scratch_float32, flowbc_constant_15);
        flowbc_loop_33(memory->scratch_float32, memory->scratch_float32 + 17, flowbc_constant_16);
        flowbc_loop_34(memory->scratch_float32 + 13, memory->scratch_float32, memory->scratch_float32 + 7);
        flowbc_loop_35(memory->scratch_float32, flowbc_constant_1, memory->scratch_float32 + 21);
        flowbc_loop_10(memory->scratch_float32 + 6, memory->scratch_float32, flowbc_constant_17);
        flowbc_loop_36(memory->scratch_float32, memory->scratch_float32 + 13, memory->scratch_float32 + 6);
        flowbc_loop_8(memory->scratch_float32 + 35, memory->scratch_float32 + 23, flowbc_constant_1);
        flowbc_loop_35(memory->scratch_float32 + 6, flowbc_constant_1, memory->scratch_float32 + 22);
        flowbc_loop_10(memory->scratch_float32 + 36, memory->scratch_float32 + 6, flowbc_constant_17);
        flowbc_loop_8(memory->scratch_float32 + 37, memory->scratch_float32 + 34, flowbc_constant_1);
        flowbc_loop_35(memory->scratch_float32 + 6, flowbc_constant_1, memory->scratch_float32 + 24);
        flowbc_loop_10(memory->scratch_float32 + 34, memory->scratch_float32 + 6, flowbc_constant_17);
        flowbc_loop_37(memory->scratch_float32 + 13, memory->scratch_float32, flowbc_constant_11);
        flowbc_loop_38(memory->scratch_float32 + 19, memory->scratch_float32 + 7, memory->scratch_float32 + 13);
        flowbc_loop_26(memory->scratch_float32, memory->scratch_float32 + 19);
        flowbc_loop_1(memory->scratch_float32 + 6, memory->scratch_float32 + 35);
        flowbc_loop_27(memory->scratch_float32 + 7, flowbc_constant_13);
        flowbc_loop_28(memory->scratch_float32 + 7, memory->scratch_float32, flowbc_constant_14);
        flowbc_loop_29(memory->scratch_float32, memory->scratch_float32 + 25, memory->scratch_float32 + 7);
        flowbc_loop_30(memory->scratch_float32 + 4, memory->scratch_float32);
        flowbc_loop_31(memory->scratch_float32 + 8, memory->scratch_float32, memory->scratch_float32 + 4);
        flowbc_loop_32(memory->scratch_float32, flowbc_constant_15);
        flowbc_loop_33(memory->scratch_float32, memory->scratch_float32 + 8, flowbc_constant_16);
        flowbc_loop_34(memory->scratch_float32 + 6, memory->scratch_float32, memory->scratch_float32 + 19);
        flowbc_loop_36(memory->scratch_float32, memory->scratch_float32 + 6, memory->scratch_float32 + 36);
        flowbc_loop_37(memory->scratch_float32 + 6, memory->scratch_float32, flowbc_constant_11);
        flowbc_loop_38(memory->scratch_float32 + 12, memory->scratch_float32 + 19, memory->scratch_float32 + 6);
        flowbc_loop_26(memory->scratch_float32, memory->scratch_float32 + 12);
        flowbc_loop_1(memory->scratch_float32 + 6, memory->scratch_float32 + 37);
        flowbc_loop_27(memory->scratch_float32 + 7, flowbc_constant_13);
        flowbc_loop_28(memory->scratch_float32 + 7, memory->scratch_float32, flowbc_constant_14);
        flowbc_loop_29(memory->scratch_float32, memory->scratch_float32 + 25, memory->scratch_float32 + 7);
        flowbc_loop_30(memory->scratch_float32 + 4, memory->scratch_float32);
        flowbc_loop_31(memory->scratch_float32 + 8, memory->scratch_float32, memory->scratch_float32 + 4);
        flowbc_loop_32(memory->scratch_float32, flowbc_constant_15);
        flowbc_loop_33(memory->scratch_float32, memory->scratch_float32 + 8, flowbc_constant_16);
        flowbc_loop_34(memory->scratch_float32 + 6, memory->scratch_float32, memory->scratch_float32 + 12);
        flowbc_loop_36(memory->scratch_float32, memory->scratch_float32 + 6, memory->scratch_float32 + 34);
        flowbc_loop_37(memory->scratch_float32 + 6, memory->scratch_float32, flowbc_constant_11);
        flowbc_loop_38(memory->scratch_float32, memory->scratch_float32 + 12, memory->scratch_float32 + 6);
        flowbc_loop_39(memory->scratch_float32 + 6, memory->scratch_float32, flowbc_constant_18);
        flowbc_loop_40(memory->scratch_float32, memory->scratch_float32 + 6, flowbc_constant_19);
        flowbc_loop_17(memory->scratch_float32 + 6, memory->scratch_bool, memory->scratch_float32, memory->scratch_float32 + 29);
    }
    flowbc_loop_17(memory->scratch_float32 + 9, memory->scratch_bool + 1, memory->scratch_float32 + 6, memory->scratch_float32 + 29);
    flowbc_loop_1(memory->scratch_float32, memory->scratch_float32 + 32);
    flowbc_loop_1(memory->scratch_float32 + 1, memory->scratch_float32 + 33);
    flowbc_loop_19(memory->scratch_float32 + 2, memory->scratch_float32 + 9);
    flowbc_loop_19(memory->scratch_float32 + 5, observation);
    flowbc_loop_41(memory->scratch_float32 + 8, memory->scratch_float32 + 9);
    flowbc_loop_42(memory->scratch_float32 + 9, memory->scratch_float32 + 8);
    flowbc_loop_43(memory->scratch_float32 + 8, memory->scratch_float32 + 9);
    flowbc_loop_1(action, memory->scratch_float32 + 8);
    flowbc_loop_44(memory->state, memory->scratch_float32);
    return FLOWBC_ACT_OK;
}

/* Call this before the first step of every episode. */
void flowbc_reset(flowbc_memory_t *memory) {
    memory->saturated_steps = 0;
    memset(memory->state, 0, sizeof memory->state);
}

/* Writes the greedy action for one observation, both in the env's own units, and returns a status. */
int flowbc_act(flowbc_memory_t *memory, const float *observation, float *action) {
    int status = FLOWBC_ACT_OK;
    for (int32_t i = 0; i < 3; i++) {
        if (!(fabsf(observation[i]) < 1e+18f)) return FLOWBC_ACT_BAD_OBSERVATION;
    }
    if (flowbc_run(memory, observation, action) != FLOWBC_ACT_OK) return FLOWBC_ACT_FAILED;
    if (status == FLOWBC_ACT_SATURATED) memory->saturated_steps++;
    return status;
}

/* Replays some recorded steps, and returns how many gave another result. It leaves the memory reset. */
int flowbc_self_test(flowbc_memory_t *memory) {
    static const float recorded_observation[] TFRL_FLASH = {
        0.6520163f, 0.758205f, -0.46042657f, -0.86985534f, -0.49330685f, -6.5921345f, 0.6793537f,
        -0.73381096f, 0.79599446f, -0.5986364f, 0.8010209f, 5.920959f, 0.62613827f, 0.779712f,
        -1.9051096f, 0.11192795f, -0.9937163f, -3.9343543f, -0.9653094f, 0.2611088f, 7.624238f,
        -0.22736332f, -0.97381f, 6.5883f
    };
    static const float recorded_state[] TFRL_FLASH = {
        0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f,
        0.0f, 0.0f, 0.0f, 1.0f, 0.0027129487f, 0.0026255818f,
        0.002744996f, -0.66336167f, -0.74829894f, -6.029583f, 0.0f, 0.0f,
        0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f,
        0.0f, 1.0f, 0.0037278405f, 0.0034943516f, 0.0037085603f, -0.33890212f,
        0.94082165f, 5.211317f, 0.0f, 0.0f, 0.0f, 0.0f,
        0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 1.0f,
        0.0028063022f, 0.0026461482f, 0.0028105525f, 0.3039925f, -0.95267445f, -3.218895f,
        0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f,
        0.0f, 0.0f, 0.0f, 1.0f, 0.004464775f, 0.0042078695f,
        0.0043975897f, -0.5301557f, -0.8479003f, 7.2221193f
    };
    float action[1] = {0};
    const float *next_state = memory->state;
    static const float least_action[] TFRL_FLASH = {
        0.005805296f, 0.0042181606f, 0.0047967327f, 0.007339105f, 0.0058725476f, 0.0051833633f,
        0.0070107686f, 0.0058304127f
    };
    static const float most_action[] TFRL_FLASH = {
        0.0066052973f, 0.005018162f, 0.005596734f, 0.008139106f, 0.006672549f, 0.005983365f,
        0.00781077f, 0.006630414f
    };
    static const float least_next_state[] TFRL_FLASH = {
        1.9989997f, 0.99949986f, 0.002602648f, 0.0028224639f, 0.0028376926f, 0.6515162f,
        0.7577049f, -0.46092662f, 1.9989997f, 0.99949986f, 0.0018090804f, 0.0018142231f,
        0.0017858322f, -0.8703554f, -0.4938069f, -6.5954313f, 1.9989997f, 0.99949986f,
        0.0020983664f, 0.0022761123f, 0.002289128f, 0.67885363f, -0.73431104f, 0.7954944f,
        1.9989997f, 0.99949986f, 0.0033695523f, 0.0035563265f, 0.003656446f, -0.5991365f,
        0.80052084f, 5.917998f, 1.9989997f, 0.99949986f, 0.0026362739f, 0.0028558408f,
        0.0028650458f, 0.6256382f, 0.77921194f, -1.9060625f, 1.9989997f, 0.99949986f,
        0.0022916817f, 0.0024710142f, 0.0024787784f, 0.11142793f, -0.99421644f, -3.936322f,
        1.9989997f, 0.99949986f, 0.0032053841f, 0.003384294f, 0.0033885813f, -0.9658095f,
        0.26060876f, 7.620425f, 1.9989997f, 0.99949986f, 0.0026152064f, 0.002827782f,
        0.0028121285f, -0.22786334f, -0.97431016f, 6.5850053f
    };
    static const float most_next_state[] TFRL_FLASH = {
        2.0010002f, 1.0005001f, 0.0036026486f, 0.0038224645f, 0.0038376932f, 0.65251637f,
        0.7587051f, -0.45992652f, 2.0010002f, 1.0005001f, 0.002809081f, 0.0028142238f,
        0.0027858329f, -0.86935526f, -0.4928068f, -6.5888376f, 2.0010002f, 1.0005001f,
        0.003098367f, 0.003276113f, 0.0032891287f, 0.6798538f, -0.7333109f, 0.79649454f,
        2.0010002f, 1.0005001f, 0.004369553f, 0.0045563276f, 0.004656447f, -0.5981363f,
        0.801521f, 5.92392f, 2.0010002f, 1.0005001f, 0.0036362745f, 0.0038558415f,
        0.0038650464f, 0.62663835f, 0.7802121f, -1.9041568f, 2.0010002f, 1.0005001f,
        0.0032916823f, 0.0034710148f, 0.003478779f, 0.112427965f, -0.99321616f, -3.9323866f,
        2.0010002f, 1.0005001f, 0.004205385f, 0.004384295f, 0.0043885824f, -0.96480924f,
        0.2616088f, 7.628051f, 2.0010002f, 1.0005001f, 0.003615207f, 0.0038277826f,
        0.0038121291f, -0.2268633f, -0.9733099f, 6.591595f
    };
    int failures = 0;
    for (int32_t step = 0; step < 8; step++) {
        TFRL_ROW(float, observation, recorded_observation, step, 3);
        TFRL_ROW(float, state, recorded_state, step, 8);
        memcpy(memory->state, state, sizeof memory->state);
        int differs = flowbc_run(memory, observation, action) != FLOWBC_ACT_OK;
        for (int32_t i = 0; i < 1; i++) {
            differs |= !(TFRL_READ(float, least_action[step * 1 + i]) <= action[i] && action[i] <= TFRL_READ(float, most_action[step * 1 + i]));
        }
        for (int32_t i = 0; i < 8; i++) {
            differs |= !(TFRL_READ(float, least_next_state[step * 8 + i]) <= next_state[i] && next_state[i] <= TFRL_READ(float, most_next_state[step * 8 + i]));
        }
        failures += differs;
    }
    flowbc_reset(memory);
    return failures;
}
