// Products of a few rows and a large matrix, which is read from memory once, and the scaling of int8 products.
#include "products.h"

// The most rows of a thin product, and the most floats that their widened copy may take.
enum { MOST_ROWS = 64, MOST_FLOATS = 1 << 22 };

typedef struct {
    View b, out;
    // The left operand as floats, with its rows padded to whole groups.
    const float *a;
    int64_t columns_per_task;
} Thin;

// The rows `first...` of a matrix, and those after them. The last one stands in for those that it lacks.
static void tile_rows(const char *data, int64_t stride, int64_t first, int64_t count, int wanted, const char **rows) {
    for (int t = 0; t < wanted; t++) rows[t] = data + MIN(first + t, count - 1) * stride;
}

// One row, for a matrix whose columns are dense. Memory serves several long streams faster than one.
static void row_task(const void *shared, int64_t number) {
    enum { STREAMS = MIN(8, LANES), BYTES_AHEAD = 512 };
    const Thin *job = shared;
    const View *b = &job->b;
    int64_t start = number * job->columns_per_task, width = MIN(job->columns_per_task, b->size[1] - start);
    int64_t length = ceil_div(width, STREAMS);
    _Alignas(64) float products[SCRATCH];
    FOR_TYPE(b->type, for (int64_t i = 0; i < length; i++) {
        const char *columns[STREAMS], *ahead[STREAMS];
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            columns[j] = at(b, 0, start + MIN(j * length + i, width - 1));
            ahead[j] = columns[j] + BYTES_AHEAD;
        }
        vec found = dots(TYPE, 1, STREAMS, job->a, columns, ahead, 0, b->size[0]);
        UNROLLED for (int j = 0; j < STREAMS; j++) products[j * length + i] = found[j];
    })
    narrow(job->out.type, at(&job->out, 0, start), width, 1, products);
}

// For a matrix whose columns are dense, as a linear layer's weight is.
static void dots_task(const void *shared, int64_t number) {
    const Thin *job = shared;
    const View *b = &job->b, *out = &job->out;
    int64_t count = out->size[0], depth = b->size[0], pitch = round_up(depth, LANES);
    int64_t start = number * job->columns_per_task, stop = MIN(start + job->columns_per_task, b->size[1]);
    _Alignas(64) float products[TILE * GROUP] = {0}, row[TILE] = {0};
    const char *columns[2 * TILE], *ahead[TILE];
    int groups = ceil_div(count, GROUP);
    for (int64_t first = start; first < stop; first += TILE) {
        int tile = MIN(TILE, stop - first);
        tile_rows(b->data, b->stride[1], first, b->size[1], 2 * TILE, columns);
        for (int group = 0; group < groups; group++) {
            // Each group prefetches its share of the next tile, so that memory is never idle.
            for (int t = 0; t < TILE; t++) ahead[t] = columns[t % groups == group ? TILE + t : t];
            dot_group(b->type, products, job->a + group * GROUP * pitch, columns, ahead, tile, 0, depth);
            for (int64_t i = group * GROUP; i < MIN(count, (group + 1) * GROUP); i++) {
                for (int t = 0; t < TILE; t++) row[t] = products[t * GROUP + i % GROUP];
                narrow(out->type, at(out, i, first), tile, 1, row);
            }
        }
    }
}

static __attribute__((noinline)) void accumulate_one(int type, float *totals, const float *weights,
                                                     const char *const *rows, const char *const *ahead, int tile, int64_t width) {
    FOR_TYPE(type, accumulate(TYPE, 1, totals, weights, rows, ahead, tile, 0, width))
}

// For a matrix whose rows are dense.
static void sums_task(const void *shared, int64_t number) {
    const Thin *job = shared;
    const View *b = &job->b, *out = &job->out;
    int64_t count = out->size[0], depth = b->size[0], pitch = round_up(depth, LANES);
    int64_t start = number * job->columns_per_task, width = MIN(job->columns_per_task, b->size[1] - start);
    int64_t total_pitch = round_up(width, LANES), padded = count == 1 ? 1 : round_up(count, GROUP);
    _Alignas(64) float totals[SCRATCH], weights[TILE * GROUP];
    const char *rows[2 * TILE];
    memset(totals, 0, padded * total_pitch * sizeof(float));
    for (int64_t first = 0; first < depth; first += TILE) {
        int tile = MIN(TILE, depth - first);
        tile_rows(at(b, 0, start), b->stride[0], first, depth, 2 * TILE, rows);
        for (int64_t i = 0; i < count; i += GROUP) {
            for (int place = 0; place < MIN(padded, GROUP); place++)
                for (int t = 0; t < tile; t++) weights[t * GROUP + place] = job->a[(i + place) * pitch + first + t];
            if (count == 1)
                accumulate_one(b->type, totals, weights, rows, rows + TILE, tile, width);
            else
                accumulate_group(b->type, totals + i * total_pitch, weights, rows, rows + TILE, tile, 0, width);
        }
    }
    for (int64_t i = 0; i < count; i++) narrow(out->type, at(out, i, start), width, 1, totals + i * total_pitch);
}

// a [M, K], b [K, N] and a new out [M, N], of any float types.
bool thin_matmul(const Layout *layouts, int threads, char *left, char *right, char *result) {
    View a = view(layouts, left), b = view(layouts + 1, right), out = view(layouts + 2, result);
    int64_t count = a.size[0], depth = a.size[1], columns = b.size[1];
    int64_t padded = count == 1 ? 1 : round_up(count, GROUP), pitch = round_up(depth, LANES);
    bool by_dots = floats(&b, 0);
    bool served = floats(&a, 1) && (by_dots || floats(&b, 1)) && floats(&out, 1) && b.size[0] == depth &&
                  out.size[0] == count && out.size[1] == columns && count <= MOST_ROWS && pitch <= MOST_FLOATS / padded;
    float *wide = served ? aligned_alloc(sizeof(vec), padded * pitch * sizeof(float)) : NULL;
    if (!wide) return false;
    for (int64_t i = 0; i < count; i++) widen(a.type, at(&a, i, 0), depth, 1, wide + i * pitch);
    memset(wide + count * pitch, 0, (padded - count) * pitch * sizeof(float));

    threads = team(threads, padded * depth * columns);
    int64_t step = RUN * LANES, widest = SCRATCH / padded / step * step;
    int64_t tasks = round_up(ceil_div(columns, widest), threads);
    Thin job = {b, out, wide, round_up(ceil_div(columns, tasks), by_dots ? TILE : step)};
    run(!by_dots ? sums_task : count == 1 ? row_task : dots_task, &job, ceil_div(columns, job.columns_per_task), threads);
    free(wide);
    return true;
}

typedef struct {
    View product, column_scales, row_scales, out;
} Scaling;

static void scaling_task(const void *shared, int64_t row) {
    const Scaling *job = shared;
    int64_t width = job->out.size[1];
    const char *from = at(&job->product, row, 0), *scales = job->column_scales.data;
    char *to = at(&job->out, row, 0);
    float factor = load_few(FLOAT32, at(&job->row_scales, row, 0), 1)[0];
    FOR_TYPE(job->out.type, for (int64_t i = 0; i < width; i += LANES) {
        vec exact = __builtin_convertvector((ints)get(FLOAT32, from, i, width), vec);
        put(TYPE, to, i, width, exact * get(FLOAT32, scales, i, width) * factor);
    })
}

// An int32 product [M, N] times float32 scales [N] and then [M], into a new out [M, N].
bool dequantise(const Layout *layouts, int threads, char *product, char *column_scales, char *row_scales, char *out) {
    Scaling job = {view(layouts, product), view(layouts + 1, column_scales), view(layouts + 2, row_scales),
                   view(layouts + 3, out)};
    int64_t rows = job.out.size[0], width = job.out.size[1];
    bool served = job.product.type == INT32 && dense(&job.product, 1) && floats(&job.out, 1) &&
                  job.column_scales.type == FLOAT32 && dense(&job.column_scales, 0) && job.row_scales.type == FLOAT32 &&
                  dense(&job.row_scales, 0) && job.product.size[0] == rows && job.product.size[1] == width &&
                  job.column_scales.size[0] == width && job.row_scales.size[0] == rows;
    if (served) run(scaling_task, &job, rows, team(threads, rows * width));
    return served;
}
