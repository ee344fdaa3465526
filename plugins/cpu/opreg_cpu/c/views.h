// Tensors, and torch's threads.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// The most floats that a thread keeps on its stack.
enum { SCRATCH = 1 << 14 };
enum { FLOAT32, BFLOAT16, FLOAT16, INT32, INT64, OTHER };

// Strides are in bytes. No size is 0, and the sizes beyond a tensor's rank are 1.
typedef struct {
    int64_t type, item, size[4], stride[4];
} Layout;

typedef struct {
    char *data;
    int64_t type, item, size[4], stride[4];
} View;

static View view(const Layout *layout, char *data) {
    View made = {.data = data};
    memcpy(&made.type, layout, sizeof *layout);
    return made;
}

INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

INLINE char *at(const View *v, int64_t i, int64_t j) { return v->data + i * v->stride[0] + j * v->stride[1]; }

// Whether the elements along a dimension are neighbours.
static bool dense(const View *v, int dim) { return v->data && (v->size[dim] == 1 || v->stride[dim] == v->item); }
static bool floats(const View *v, int dim) { return v->type <= FLOAT16 && dense(v, dim); }
static bool indices(const View *v) { return v->data && (v->type == INT32 || v->type == INT64); }

INLINE int64_t index_at(const View *v, int64_t i, int64_t j) {
    int32_t narrow;
    int64_t wide;
    if (v->type == INT32) return memcpy(&narrow, at(v, i, j), 4), narrow;
    return memcpy(&wide, at(v, i, j), 8), wide;
}

// For an index that was checked: another thread may have changed it since.
INLINE int64_t index_below(const View *v, int64_t i, int64_t j, int64_t limit) {
    int64_t index = index_at(v, i, j);
    return index >= 0 && index < limit ? index : 0;
}

static uintptr_t extent(const View *v, int first_dim) {
    int64_t bytes = v->item;
    for (int dim = first_dim; dim < 4; dim++) bytes += (v->size[dim] - 1) * v->stride[dim];
    return bytes;
}

// Whether two tensors surely share no byte. They may be slices of the same rows, as of a fused projection.
static bool apart(const View *a, const View *b) {
    if ((uintptr_t)a->data > (uintptr_t)b->data) return apart(b, a);
    uintptr_t gap = (uintptr_t)b->data - (uintptr_t)a->data, row = a->stride[0];
    if (gap >= extent(a, 0)) return true;
    return row && a->stride[0] == b->stride[0] && gap % row >= extent(a, 1) && gap % row + extent(b, 1) <= row;
}

// The OpenMP runtime that torch has loaded. GNU's, LLVM's and Intel's all have this entry.
extern void GOMP_parallel(void (*)(void *), void *, unsigned, unsigned) __attribute__((weak));

bool has_threads(void) { return GOMP_parallel; }

typedef void Task(const void *job, int64_t number);

typedef struct {
    Task *task;
    const void *job;
    int64_t count, next;
} Queue;

static void drain(void *shared) {
    Queue *queue = shared;
    for (int64_t number; (number = __atomic_fetch_add(&queue->next, 1, __ATOMIC_RELAXED)) < queue->count;)
        queue->task(queue->job, number);
}

// All of torch's threads or one, since a team of any other size makes the runtime stop and start threads.
static int team(int threads, int64_t elements) { return has_threads() && elements >= 1 << 16 ? MAX(threads, 1) : 1; }

static void run(Task *task, const void *job, int64_t count, int threads) {
    Queue queue = {task, job, count, 0};
    if (threads > 1 && count > 1)
        GOMP_parallel(drain, &queue, threads, 0);
    else
        drain(&queue);
}
