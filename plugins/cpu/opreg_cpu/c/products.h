// The two inner loops that attention and matmuls share. Each multiplies a few rows of floats, which are in
// the cache, by rows of a narrow type, which are not. While it reads `rows`, it prefetches `ahead`.
#pragma once
#include "vectors.h"

// How many rows of floats share each load, and how many narrow rows make a tile.
enum { GROUP = 4, TILE = 16 };
// How many vectors of each sum `accumulate` keeps in registers.
enum { RUN = LANES == 8 ? 2 : 4 };

// Into the second-level cache, since the first is too small for two tiles.
INLINE void prefetch(const char *address) { __builtin_prefetch(address, 0, 2); }

// Lane `j * count + i` is the dot product of `rows[j]` and row i of `floats`, whose rows are padded with zeros
// to whole vectors. `count * columns` is at most LANES.
INLINE vec dots(int type, int count, int columns, const float *floats, const char *const *rows,
                const char *const *ahead, int64_t offset, int64_t depth) {
    vec total[LANES];
    int64_t pitch = round_up(depth, LANES), k = 0;
    UNROLLED for (int i = 0; i < count * columns; i++) total[i] = splat(0);
    for (; k + LANES <= depth; k += LANES) {
        int64_t byte = offset + k * bytes_of(type);
        vec a[GROUP];
        UNROLLED for (int i = 0; i < count; i++) a[i] = in_register(load(FLOAT32, floats + i * pitch + k));
        UNROLLED for (int j = 0; j < columns; j++) {
            vec b = load(type, rows[j] + byte);
            prefetch(ahead[j] + byte);
            UNROLLED for (int i = 0; i < count; i++) total[j * count + i] += a[i] * b;
        }
    }
    vec result = sums(total, count * columns);
    if (k < depth) {
        UNROLLED for (int j = 0; j < columns; j++) {
            vec b = load_few(type, rows[j] + offset + k * bytes_of(type), depth - k);
            UNROLLED for (int i = 0; i < count; i++) total[j * count + i] = load(FLOAT32, floats + i * pitch + k) * b;
        }
        result += sums(total, count * columns);
    }
    return result;
}

// `accumulate` for `run` vectors of each row, from element `start`. Only a single vector may be `partial`.
INLINE void accumulate_run(int type, int count, int run, bool partial, float *totals, const float *weights,
                           const char *const *rows, const char *const *ahead, int tile, int64_t offset,
                           int64_t start, int64_t width) {
    vec total[GROUP][RUN];
    int64_t pitch = round_up(width, LANES), byte = offset + start * bytes_of(type);
    // The reads go down the rows, but the prefetches along two rows at a time: memory serves that order faster.
    int64_t row_bytes = width * bytes_of(type), span = (partial ? width - start : run * LANES) * bytes_of(type);
    int64_t pair = start * (TILE / 2) / width * 2, column = start * (TILE / 2) % width * bytes_of(type);
    UNROLLED for (int i = 0; i < count; i++)
        UNROLLED for (int v = 0; v < run; v++) total[i][v] = load(FLOAT32, totals + i * pitch + start + v * LANES);
    for (int t = 0; t < tile; t++) {
        UNROLLED for (int v = 0; v < run; v++) {
            int64_t step = v * LANES * bytes_of(type);
            vec b = partial ? load_few(type, rows[t] + byte, width - start) : load(type, rows[t] + byte + step);
            if (step % 64 == 0) prefetch(ahead[pair + t % 2] + offset + column + step);
            UNROLLED for (int i = 0; i < count; i++) total[i][v] += weights[t * GROUP + i] * b;
        }
        if (t % 2 && (column += span) >= row_bytes) column -= row_bytes, pair += 2;
    }
    UNROLLED for (int i = 0; i < count; i++)
        UNROLLED for (int v = 0; v < run; v++) store(FLOAT32, totals + i * pitch + start + v * LANES, total[i][v]);
}

// Add `weights[t * GROUP + i] * rows[t]` to row i of `totals`, whose rows are padded to whole vectors.
INLINE void accumulate(int type, int count, float *totals, const float *weights, const char *const *rows,
                       const char *const *ahead, int tile, int64_t offset, int64_t width) {
    int64_t start = 0;
    for (; start + RUN * LANES <= width; start += RUN * LANES)
        accumulate_run(type, count, RUN, false, totals, weights, rows, ahead, tile, offset, start, width);
    for (; start + LANES <= width; start += LANES)
        accumulate_run(type, count, 1, false, totals, weights, rows, ahead, tile, offset, start, width);
    if (start < width) accumulate_run(type, count, 1, true, totals, weights, rows, ahead, tile, offset, start, width);
}

static __attribute__((noinline)) void accumulate_group(int type, float *totals, const float *weights,
                                                       const char *const *rows, const char *const *ahead, int tile,
                                                       int64_t offset, int64_t width) {
    FOR_TYPE(type, accumulate(TYPE, GROUP, totals, weights, rows, ahead, tile, offset, width))
}

// `products[t * GROUP + i]` is the dot product of `rows[t]` and row i of `floats`. Each of the TILE rows must
// be readable, although only `tile` are wanted.
static __attribute__((noinline)) void dot_group(int type, float *products, const float *floats,
                                                const char *const *rows, const char *const *ahead, int tile,
                                                int64_t offset, int64_t depth) {
    enum { COLUMNS = LANES / GROUP };
    FOR_TYPE(type, for (int t = 0; t < tile; t += COLUMNS) store(
        FLOAT32, products + t * GROUP, dots(TYPE, GROUP, COLUMNS, floats, rows + t, ahead + t, offset, depth)))
}
