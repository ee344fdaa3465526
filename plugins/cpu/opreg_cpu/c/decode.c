// Attention of one query for each sequence over a paged cache, with an online softmax.
//
// A unit is up to GROUP query heads that share a key head. A task takes some units of one sequence through its
// tokens, a tile at a time, so that it reads the cache about in the order in which it lies.
#include <float.h>

#include "products.h"

enum { MOST_UNITS = 32 };

typedef struct {
    int64_t row, length;
} Sequence;

typedef struct {
    View query, keys, values, table, out;
    const Sequence *sequences;
    float scale;
    int64_t group_heads, units_per_head, units, units_per_task, tasks_per_sequence;
} Decode;

typedef struct {
    const char *keys[TILE], *values[TILE];
} Rows;

typedef struct {
    int8_t tokens[TILE], shifts[TILE];
} Prefetch;

// Lane i of each belongs to query head i % GROUP. `sum` is spread over that head's lanes.
typedef struct {
    vec peak, sum;
} Softmax;

// The tokens of a tile. The last one of the sequence stands in for those after it, whose slots may hold anything.
static void locate(const Decode *job, int64_t sequence, int64_t first, Rows *rows) {
    int64_t last = job->sequences[sequence].length - 1, slots = job->keys.size[1], token = MIN(first, last);
    int64_t page = token / slots, slot = token % slots;
    for (int t = 0; t < TILE; t++) {
        int64_t block = index_below(&job->table, sequence, page, job->keys.size[0]);
        rows->keys[t] = at(&job->keys, block, slot);
        rows->values[t] = at(&job->values, block, slot);
        if (token++ < last && ++slot == slots) slot = 0, page++;
    }
}

// Choose the TILE rows of the next tile that unit `u` prefetches: their tokens, and their heads' distance from its
// own. Where a token's heads lie together, the units thus go through memory in two long streams, which it
// serves faster than many short ones.
static void plan_prefetch(const Decode *job, const int64_t *key_heads, int units, int u, Prefetch *plan) {
    enum { STREAMS = 2, PER_STREAM = TILE / STREAMS };
    bool together = job->keys.stride[2] < job->keys.stride[1];
    for (int t = 0; t < TILE; t++) {
        int step = u * PER_STREAM + t / STREAMS;
        plan->tokens[t] = together ? t % STREAMS * PER_STREAM + step / units : t;
        plan->shifts[t] = together ? key_heads[step % units] - key_heads[u] : 0;
    }
}

#define FOUR_ON(i) (i + 4) % LANES
#define EIGHT_ON(i) (i + 8) % LANES

// Turn a tile's scores into weights, and rescale what earlier tiles have added up.
INLINE void weigh(Softmax *softmax, float *scores, int tile, float *totals, int64_t pitch) {
    for (int i = tile * GROUP; i < TILE * GROUP; i++) scores[i] = -__builtin_inff();
    vec peak = softmax->peak;
    UNROLLED for (int i = 0; i < TILE * GROUP; i += LANES) peak = larger(load(FLOAT32, scores + i), peak);
    if (LANES > 4) peak = larger(peak, SHUFFLE(peak, peak, FOUR_ON));
    if (LANES > 8) peak = larger(peak, SHUFFLE(peak, peak, EIGHT_ON));
    if (memcmp(&peak, &softmax->peak, GROUP * sizeof(float))) {
        vec decay = exp_of(softmax->peak - peak);
        for (int head = 0; head < GROUP; head++)
            for (float *total = totals + head * pitch; total < totals + (head + 1) * pitch; total += LANES)
                store(FLOAT32, total, load(FLOAT32, total) * decay[head]);
        *softmax = (Softmax){peak, softmax->sum * decay};
    }
    UNROLLED for (int i = 0; i < TILE * GROUP; i += LANES) {
        vec weights = exp_of(load(FLOAT32, scores + i) - peak);
        store(FLOAT32, scores + i, weights);
        softmax->sum += weights;
    }
}

// A unit's head in one of its GROUP places, or -1 if that place is empty.
static int64_t head_of(const Decode *job, int64_t unit, int place) {
    int64_t within = unit % job->units_per_head * GROUP + place;
    return within < job->group_heads ? unit / job->units_per_head * job->group_heads + within : -1;
}

static void decode_task(const void *shared, int64_t number) {
    const Decode *job = shared;
    int64_t sequence = number / job->tasks_per_sequence, first = number % job->tasks_per_sequence * job->units_per_task;
    int64_t row = job->sequences[sequence].row, length = job->sequences[sequence].length;
    if (row < 0) return;
    int64_t units = MIN(job->units_per_task, job->units - first), depth = job->keys.size[3], width = job->values.size[3];
    int64_t query_pitch = round_up(depth, LANES), total_pitch = round_up(width, LANES), key_heads[MOST_UNITS];
    int type = job->query.type;

    _Alignas(64) float queries[SCRATCH], scores[TILE * GROUP];
    float *totals = queries + units * GROUP * query_pitch;
    Softmax softmax[MOST_UNITS];
    memset(queries, 0, units * GROUP * (query_pitch + total_pitch) * sizeof(float));
    for (int64_t i = 0; i < units * GROUP; i++) {
        int64_t head = head_of(job, first + i / GROUP, i % GROUP);
        if (head >= 0) widen(type, at(&job->query, row, head), depth, job->scale, queries + i * query_pitch);
    }
    for (int64_t u = 0; u < units; u++) {
        softmax[u] = (Softmax){splat(-FLT_MAX), splat(0)};
        key_heads[u] = (first + u) / job->units_per_head;
    }

    Prefetch plans[MOST_UNITS];
    for (int u = 0; u < units; u++) plan_prefetch(job, key_heads, units, u, plans + u);

    Rows rows, next, ahead;
    if (length) locate(job, sequence, 0, &next);
    for (int64_t token = 0; token < length; token += TILE) {
        int tile = MIN(TILE, length - token);
        rows = next;
        locate(job, sequence, token + TILE, &next);
        for (int64_t u = 0; u < units; u++) {
            float *total = totals + u * GROUP * total_pitch;
            for (int t = 0; t < TILE; t++) {
                ahead.keys[t] = next.keys[plans[u].tokens[t]] + plans[u].shifts[t] * job->keys.stride[2];
                ahead.values[t] = next.values[plans[u].tokens[t]] + plans[u].shifts[t] * job->values.stride[2];
            }
            dot_group(type, scores, queries + u * GROUP * query_pitch, rows.keys, ahead.keys, tile,
                      key_heads[u] * job->keys.stride[2], depth);
            weigh(softmax + u, scores, tile, total, total_pitch);
            accumulate_group(type, total, scores, rows.values, ahead.values, tile,
                             key_heads[u] * job->values.stride[2], width);
        }
    }

    for (int64_t i = 0; i < units * GROUP; i++) {
        int64_t head = head_of(job, first + i / GROUP, i % GROUP);
        float sum = 0;
        for (int lane = i % GROUP; lane < LANES; lane += GROUP) sum += softmax[i / GROUP].sum[lane];
        if (head >= 0) narrow(type, at(&job->out, row, head), width, length ? 1 / sum : 0, totals + i * total_pitch);
    }
}

// Check each length and the table's entries for it, and give each sequence its row.
static bool read_sequences(const Decode *job, const View *lengths, bool packs, Sequence *sequences) {
    int64_t rows = 0;
    for (int64_t i = 0; i < lengths->size[0]; i++) {
        int64_t length = index_at(lengths, i, 0);
        if (length < 0 || (length && (length - 1) / job->keys.size[1] >= job->table.size[1])) return false;
        for (int64_t page = 0; page * job->keys.size[1] < length; page++) {
            int64_t block = index_at(&job->table, i, page);
            if (block < 0 || block >= job->keys.size[0]) return false;
        }
        sequences[i] = (Sequence){length || !packs ? rows++ : -1, length};
    }
    return rows <= job->query.size[0] && rows <= job->out.size[0];
}

// query [rows, H, D], keys [blocks, slots, Hk, D], values [blocks, slots, Hk, Dv], table [B or more, pages],
// lengths [B] and out [rows, H, Dv]. A sequence without keys takes up no row if `packs`, and else gets zeros.
bool decode(const Layout *layouts, int threads, float scale, bool packs, char *query, char *keys, char *values,
            char *table, char *lengths, char *result) {
    View q = view(layouts, query), k = view(layouts + 1, keys), v = view(layouts + 2, values);
    View pages = view(layouts + 3, table), counts = view(layouts + 4, lengths), out = view(layouts + 5, result);
    int64_t batch = counts.size[0], unit_floats = GROUP * (round_up(k.size[3], LANES) + round_up(v.size[3], LANES));
    bool served = floats(&q, 2) && dense(&k, 3) && dense(&v, 3) && dense(&out, 2) && indices(&pages) &&
                  indices(&counts) && k.type == q.type && v.type == q.type && out.type == q.type &&
                  !memcmp(k.size, v.size, 3 * sizeof *k.size) && q.size[1] % k.size[2] == 0 &&
                  q.size[2] == k.size[3] && out.size[1] == q.size[1] && out.size[2] == v.size[3] &&
                  pages.size[0] >= batch && unit_floats <= SCRATCH && apart(&out, &q) && apart(&out, &k) &&
                  apart(&out, &v) && apart(&out, &pages);
    Sequence *sequences = served ? calloc(batch, sizeof *sequences) : NULL;
    Decode job = {q, k, v, pages, out, sequences, scale, .group_heads = q.size[1] / k.size[2]};
    served = sequences && read_sequences(&job, &counts, packs, sequences);
    if (served) {
        int64_t tokens = 1, longest = 1;
        for (int64_t i = 0; i < batch; i++) tokens += sequences[i].length, longest = MAX(longest, sequences[i].length);
        job.units_per_head = ceil_div(job.group_heads, GROUP);
        job.units = job.units_per_head * k.size[2];
        threads = team(threads, tokens * job.units * unit_floats / GROUP);
        // Sequences are cut only as far as it takes to share the longest one out.
        int64_t parts = ceil_div(threads * longest, tokens), fitting = MIN(MOST_UNITS, SCRATCH / unit_floats);
        job.units_per_task = ceil_div(job.units, MAX(parts, ceil_div(job.units, fitting)));
        job.tasks_per_sequence = ceil_div(job.units, job.units_per_task);
        run(decode_task, &job, batch * job.tasks_per_sequence, threads);
    }
    free(sequences);
    return served;
}
