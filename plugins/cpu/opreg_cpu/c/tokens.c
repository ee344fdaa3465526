// The ops that treat each token alone: rotary embedding, cache writes and RMSNorm.
#include "vectors.h"

// Tasks take this many tokens or rows.
enum { BATCH = 8 };

typedef struct {
    View positions, angles, heads[2];
    bool by_halves;
} Rotary;

#define PARTNER(i) (i ^ 1)

// With `cosines` and signed `sines` for each element, `x * cos + partner * sin`.
INLINE void rotate(int type, char *head, int64_t width, bool by_halves, const float *cosines, const float *sines) {
    if (by_halves) {
        int64_t half = width / 2;
        char *second = head + half * bytes_of(type);
        for (int64_t i = 0; i < half; i += LANES) {
            vec u = get(type, head, i, half), v = get(type, second, i, half);
            vec cos = load(FLOAT32, cosines + i), sin = load(FLOAT32, sines + i);
            put(type, head, i, half, u * cos - v * sin);
            put(type, second, i, half, v * cos + u * sin);
        }
    } else {
        for (int64_t i = 0; i < width; i += LANES) {
            vec x = get(type, head, i, width);
            put(type, head, i, width, x * load(FLOAT32, cosines + i) + SHUFFLE(x, x, PARTNER) * load(FLOAT32, sines + i));
        }
    }
}

static void rotary_task(const void *shared, int64_t number) {
    const Rotary *job = shared;
    const View *angles = &job->angles;
    int64_t width = angles->size[1], half = width / 2;
    _Alignas(64) float cosines[SCRATCH / 2], sines[SCRATCH / 2];
    memset(cosines, 0, round_up(width, LANES) * sizeof(float));
    memset(sines, 0, round_up(width, LANES) * sizeof(float));
    for (int64_t token = number * BATCH; token < MIN((number + 1) * BATCH, job->positions.size[0]); token++) {
        int64_t position = index_below(&job->positions, token, 0, angles->size[0]);
        widen(angles->type, at(angles, position, 0), half, 1, cosines);
        widen(angles->type, at(angles, position, half), half, 1, sines);
        for (int64_t i = job->by_halves ? -1 : half - 1; i >= 0; i--) {
            float cos = cosines[i], sin = sines[i];
            cosines[2 * i] = cosines[2 * i + 1] = cos;
            sines[2 * i] = -sin, sines[2 * i + 1] = sin;
        }
        for (const View *x = job->heads; x < job->heads + 2; x++)
            FOR_TYPE(x->type, for (int64_t head = 0; head < x->size[1]; head++)
                rotate(TYPE, at(x, token, head), width, job->by_halves, cosines, sines))
    }
}

// positions [T], angles [P, R] (cosines, then sines), and query and key [T, heads, R], which turn in place.
bool rotary(const Layout *layouts, int threads, bool by_halves, char *positions, char *angles, char *query, char *key) {
    Rotary job = {view(layouts, positions), view(layouts + 1, angles),
                  {view(layouts + 2, query), view(layouts + 3, key)}, by_halves};
    int64_t tokens = job.positions.size[0], width = job.angles.size[1];
    bool served = indices(&job.positions) && floats(&job.angles, 1) && width % 2 == 0 && width <= SCRATCH / 2 &&
                  apart(job.heads, job.heads + 1);
    for (const View *x = job.heads; x < job.heads + 2; x++)
        served &= floats(x, 2) && x->size[0] == tokens && x->size[2] == width && apart(x, &job.positions) &&
                  apart(x, &job.angles);
    for (int64_t token = 0; served && token < tokens; token++) {
        int64_t position = index_at(&job.positions, token, 0);
        served = position >= 0 && position < job.angles.size[0];
    }
    if (served) run(rotary_task, &job, ceil_div(tokens, BATCH), team(threads, tokens * job.heads[0].size[1] * width));
    return served;
}

typedef struct {
    View slots, tokens[2], caches[2];
    int pairs, threads;
} Store;

// Each slot has one owner, so the last of several tokens for a slot wins on any number of threads.
static void store_task(const void *shared, int64_t owner) {
    const Store *job = shared;
    int64_t block_size = job->caches[0].size[1];
    for (int64_t token = 0; token < job->slots.size[0]; token++) {
        int64_t slot = index_at(&job->slots, token, 0);
        if (slot < 0 || slot / block_size >= job->caches[0].size[0] || slot / BATCH % job->threads != owner) continue;
        for (int pair = 0; pair < job->pairs; pair++) {
            const View *from = job->tokens + pair, *to = job->caches + pair;
            char *place = at(to, slot / block_size, slot % block_size);
            for (int64_t head = 0; head < from->size[1]; head++)
                memcpy(place + head * to->stride[2], at(from, token, head), from->size[2] * from->item);
        }
    }
}

// slots [T], and one or two pairs of tokens [T, H, D] and their cache [blocks, block_size, H, D], of any types.
bool store_tokens(const Layout *layouts, int threads, int pairs, char *slots, char *key, char *key_cache, char *value,
                  char *value_cache) {
    Store job = {view(layouts, slots), {view(layouts + 1, key)}, {view(layouts + 2, key_cache)}, .pairs = pairs};
    if (pairs == 2) job.tokens[1] = view(layouts + 3, value), job.caches[1] = view(layouts + 4, value_cache);
    int64_t tokens = job.slots.size[0];
    bool served = indices(&job.slots) && (pairs == 1 || apart(job.caches, job.caches + 1));
    for (int pair = 0; pair < pairs; pair++) {
        const View *from = job.tokens + pair, *to = job.caches + pair;
        served &= dense(from, 2) && dense(to, 3) && from->item == to->item && from->size[0] == tokens &&
                  from->size[1] == to->size[2] && from->size[2] == to->size[3] &&
                  !memcmp(to->size, job.caches[0].size, 2 * sizeof *to->size) && apart(to, &job.slots) &&
                  apart(to, job.tokens) && apart(to, job.tokens + pairs - 1);
    }
    for (int64_t token = 0; served && token < tokens; token++)
        served = index_at(&job.slots, token, 0) < job.caches[0].size[0] * job.caches[0].size[1];
    job.threads = team(threads, tokens * job.tokens[0].size[1] * job.tokens[0].size[2]);
    if (served) run(store_task, &job, job.threads, job.threads);
    return served;
}

typedef struct {
    View x, addend, gamma;
    char *y, *sum;
    float *rstd, epsilon, gamma_offset;
} Norm;

INLINE void normalise(int type, const Norm *job, int64_t row) {
    int64_t width = job->x.size[2], outer = row / job->x.size[1], inner = row % job->x.size[1];
    const char *x = at(&job->x, outer, inner);
    if (job->sum) {
        char *sum = job->sum + row * width * bytes_of(type);
        const char *addend = at(&job->addend, outer, inner);
        for (int64_t i = 0; i < width; i += LANES)
            put(type, sum, i, width, get(type, x, i, width) + get(type, addend, i, width));
        x = sum;
    }
    // Summing in stages keeps the error small on rows of any width.
    double squares = 0;
    for (int64_t stage = 0; stage < width; stage += 64 * LANES) {
        vec part = splat(0);
        for (int64_t i = stage; i < MIN(width, stage + 64 * LANES); i += LANES) {
            vec v = get(type, x, i, width);
            part += v * v;
        }
        squares += sums(&part, 1)[0];
    }
    float rstd = job->rstd[row] = 1 / __builtin_sqrtf((float)squares / width + job->epsilon);
    char *y = job->y + row * width * bytes_of(type);
    for (int64_t i = 0; i < width; i += LANES)
        put(type, y, i, width,
            get(type, x, i, width) * rstd * (get(job->gamma.type, job->gamma.data, i, width) + job->gamma_offset));
}

static void norm_task(const void *shared, int64_t number) {
    const Norm *job = shared;
    int64_t stop = MIN((number + 1) * BATCH, job->x.size[0] * job->x.size[1]);
    FOR_TYPE(job->x.type, for (int64_t row = number * BATCH; row < stop; row++) normalise(TYPE, job, row))
}

// x and addend [A, B, W] and gamma [W], into new, contiguous results. Without `sum`, addend is not read.
bool rms_norm(const Layout *layouts, int threads, float epsilon, float gamma_offset, char *x, char *addend,
              char *gamma, char *y, float *rstd, char *sum) {
    Norm job = {view(layouts, x), view(layouts + 1, addend), view(layouts + 2, gamma), y, sum, rstd, epsilon, gamma_offset};
    int64_t rows = job.x.size[0] * job.x.size[1], width = job.x.size[2];
    bool served = floats(&job.x, 2) && dense(&job.addend, 2) && job.addend.type == job.x.type && floats(&job.gamma, 0) &&
                  !memcmp(job.x.size, job.addend.size, sizeof job.x.size) && job.gamma.size[0] == width && y && rstd;
    if (served) run(norm_task, &job, ceil_div(rows, BATCH), team(threads, rows * width));
    return served;
}
