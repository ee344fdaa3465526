// Vectors of floats, which are widened as they are loaded and rounded as they are stored.
#pragma once
#include "views.h"

#if defined(__AVX512F__)
#define LANES 16
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#define X86(name) _mm512_##name
typedef long long packed_halves __attribute__((vector_size(32)));
#elif defined(__AVX2__)
#define LANES 8
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#define X86(name) _mm256_##name
typedef long long packed_halves __attribute__((vector_size(16)));
#else
#define LANES 4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#endif

#ifdef X86
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define UNROLLED _Pragma("GCC unroll 16")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

// Lane i of the result is lane f(i) of a and b laid end to end.
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (ints){EACH_LANE(f)})
#endif

// Runs a statement with TYPE as a constant, so that each float type gets code of its own.
#define FOR_TYPE(type, ...)                                                   \
    switch (type) {                                                           \
    case FLOAT32: { enum { TYPE = FLOAT32 }; __VA_ARGS__; break; }            \
    case BFLOAT16: { enum { TYPE = BFLOAT16 }; __VA_ARGS__; break; }          \
    default: { enum { TYPE = FLOAT16 }; __VA_ARGS__; }                        \
    }

INLINE int bytes_of(int type) { return type == FLOAT32 ? 4 : 2; }
INLINE vec splat(float value) { return value - (vec){0}; }
INLINE vec choose(ints where, vec a, vec b) { return (vec)((where & (ints)a) | (~where & (ints)b)); }
INLINE vec larger(vec a, vec b) { return choose(a > b, a, b); }

// The compilers' own conversions of 16-bit lanes are many times slower than these instructions.
#ifdef X86
INLINE words zero_extended(halves h) { return (words)X86(cvtepu16_epi32)((packed_halves)h); }
INLINE vec from_float16(halves h) { return X86(cvtph_ps)((packed_halves)h); }
INLINE halves to_float16(vec v) { return (halves)X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT); }
#else
INLINE words zero_extended(halves h) { return (words)vmovl_u16((uint16x4_t)h); }
INLINE vec from_float16(halves h) { return (vec)vcvt_f32_f16((float16x4_t)h); }
INLINE halves to_float16(vec v) { return (halves)vcvt_f16_f32((float32x4_t)v); }
#endif

INLINE halves to_bfloat16(vec v) {
    words bits = (words)v, nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    return __builtin_convertvector((words)choose(v == v, (vec)nearest_even, splat(__builtin_nanf(""))) >> 16, halves);
}

// Left to itself, GCC reads a vector from memory again for each of its uses.
INLINE vec in_register(vec v) {
#ifdef X86
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE vec load(int type, const void *from) {
    vec v;
    halves h;
    if (type == FLOAT32) return memcpy(&v, from, sizeof v), v;
    memcpy(&h, from, sizeof h);
    return type == BFLOAT16 ? (vec)(zero_extended(h) << 16) : from_float16(h);
}

INLINE void store(int type, void *to, vec v) {
    if (type == FLOAT32) {
        memcpy(to, &v, sizeof v);
    } else {
        halves h = type == BFLOAT16 ? to_bfloat16(v) : to_float16(v);
        memcpy(to, &h, sizeof h);
    }
}

static __attribute__((noinline)) vec load_few(int type, const void *from, int64_t count) {
    char padded[sizeof(vec)] = {0};
    return load(type, memcpy(padded, from, count * bytes_of(type)));
}

static __attribute__((noinline)) void store_few(int type, void *to, vec v, int64_t count) {
    char padded[sizeof(vec)];
    store(type, padded, v);
    memcpy(to, padded, count * bytes_of(type));
}

// The elements from `start` of a row of `width`. Lanes beyond the row's end read as 0, and are not written.
INLINE vec get(int type, const char *row, int64_t start, int64_t width) {
    const char *from = row + start * bytes_of(type);
    return start + LANES <= width ? load(type, from) : load_few(type, from, width - start);
}

INLINE void put(int type, char *row, int64_t start, int64_t width, vec v) {
    char *to = row + start * bytes_of(type);
    start + LANES <= width ? store(type, to, v) : store_few(type, to, v, width - start);
}

// A row times a factor, as whole vectors of floats.
static __attribute__((noinline)) void widen(int type, const char *row, int64_t width, float factor, float *to) {
    for (int64_t i = 0; i < width; i += LANES) store(FLOAT32, to + i, get(type, row, i, width) * factor);
}

static __attribute__((noinline)) void narrow(int type, char *row, int64_t width, float factor, const float *from) {
    for (int64_t i = 0; i < width; i += LANES) put(type, row, i, width, load(FLOAT32, from + i) * factor);
}

// Shuffles within blocks of four lanes, and those of whole blocks, are each one quick instruction.
#define EVEN_LANE(i) i / 4 * 4 + i % 2 * 2 + i % 4 / 2 * LANES
#define ODD_LANE(i) EVEN_LANE(i) + 1
#define EVEN_BLOCK(i) i / 4 * 8 + i % 4
#define ODD_BLOCK(i) EVEN_BLOCK(i) + 4

// Lane i gets the sum of vector i's lanes. `count` is a power of two, and the vectors are overwritten.
INLINE vec sums(vec *v, int count) {
    UNROLLED for (int level = 0; level < __builtin_ctz(LANES); level++) {
        int left = MAX(count >> level, 1);
        UNROLLED for (int i = 0; i < (left + 1) / 2; i++) {
            vec a = v[2 * i], b = v[MIN(2 * i + 1, left - 1)];
            v[i] = level < 2 ? SHUFFLE(a, b, EVEN_LANE) + SHUFFLE(a, b, ODD_LANE)
                             : SHUFFLE(a, b, EVEN_BLOCK) + SHUFFLE(a, b, ODD_BLOCK);
        }
    }
    return v[0];
}

// e to the power of x, for x of at most 0, within 2e-7 of its value. It is 0 below -87, and NaN for NaN.
INLINE vec exp_of(vec x) {
    const float rounder = 0x1.8p23f;
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = (((((r * (1.f / 5040) + 1.f / 720) * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + .5f) * r + 1;
    return choose(x < -87.f, splat(0), (series * r + 1) * (vec)(((words)shifted + 127) << 23));
}
