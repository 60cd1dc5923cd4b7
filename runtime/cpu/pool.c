// The thread pool. One launch runs at a time, cut into chunks. Each thread has a home range of them,
// so it meets the same slice of the weights on every launch, and then steals from the others' ranges.

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum {
    MAX_THREADS = 256,
    CHUNKS_PER_THREAD = 4,
    MAX_CHUNKS_PER_THREAD = 64,
    PARALLEL_CYCLES = 12000,     // Less work than this is over before another core could help.
    MIN_CHUNK_CYCLES = 4000,
    HEAVY_CHUNK_CYCLES = 100000, // Claiming costs nothing beside this, so cut finer for balance.
    SPIN_NANOSECONDS = 200000,
    SHORT_LAUNCH_CYCLES = 20000000,   // One that gains less from a shared core than a time slice loses.
    STALL_NANOSECONDS = 1500000,      // See `note_wait`.
    STALL_GAP_NANOSECONDS = 40000000, // Two stalls this close mean that another process wants that core.
    CROWDED_NANOSECONDS = 200000000,  // For this long, short launches then leave one core alone.
    STACK_BYTES = 4 << 20,
    SPARED_BYTES = 128 << 20, // Under `ulimit -v`, the workers' stacks leave the program this much.
};

#define OWN_CACHE_LINE __attribute__((aligned(128)))

typedef void Kernel(void **buffers, const int64_t *scalars, int64_t begin, int64_t end, char *scratch);

typedef struct {
    Kernel *kernel;
    void **buffers;
    const int64_t *scalars;
    int64_t first, tasks, chunks; // The tasks from number `first` on.
    char *scratch;
    int64_t scratch_stride;
} Job;

// A number that threads can wait on.
typedef struct {
    uint64_t value, sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} OWN_CACHE_LINE Beacon;

// Unclaimed chunks. `threads` is in the same word, so a late worker cannot join a launch that omits it.
typedef union {
    struct { uint16_t front, back, threads, unused; };
    uint64_t word;
} Range;

static struct {
    Beacon posted; // A serial number times 2^16, plus the threads that this launch uses.
    Beacon done;   // Chunks finished, over all launches.
    Job job OWN_CACHE_LINE;
    struct { uint64_t word; } OWN_CACHE_LINE ranges[MAX_THREADS];
    int64_t threads, thread_limit; // The caller counts as thread 0.
    int64_t last_stall, crowded_until;
} pool;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("isb"); // `yield` does nothing on most cores.
#endif
}

static uint64_t peek(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }

static uint64_t await_change(Beacon *beacon, uint64_t seen) {
    uint64_t value;
    for (int64_t deadline = 0;;) {
        for (int spin = 0; spin < 64; spin++) {
            if ((value = peek(&beacon->value)) != seen) return value;
            relax();
        }
        if (!deadline) deadline = nanoseconds() + SPIN_NANOSECONDS;
        else if (nanoseconds() > deadline) break;
    }
    pthread_mutex_lock(&beacon->mutex);
    __atomic_add_fetch(&beacon->sleepers, 1, __ATOMIC_SEQ_CST);
    while ((value = peek(&beacon->value)) == seen) pthread_cond_wait(&beacon->changed, &beacon->mutex);
    __atomic_sub_fetch(&beacon->sleepers, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&beacon->mutex);
    return value;
}

static void advance(Beacon *beacon, uint64_t amount) {
    __atomic_add_fetch(&beacon->value, amount, __ATOMIC_SEQ_CST);
    if (!peek(&beacon->sleepers)) return;
    pthread_mutex_lock(&beacon->mutex); // Waits out a thread that is between its test and its sleep.
    pthread_mutex_unlock(&beacon->mutex);
    pthread_cond_broadcast(&beacon->changed);
}

// A chunk of `owner`'s range, or -1. Only a thread that holds a chunk may read `pool.job`.
static int64_t claim(int64_t owner, int64_t self) {
    uint64_t *word = &pool.ranges[owner].word;
    Range seen = {.word = peek(word)};
    while (seen.front < seen.back && self < seen.threads) {
        Range rest = seen;
        int64_t chunk = owner == self ? rest.front++ : --rest.back;
        if (__atomic_compare_exchange_n(word, &seen.word, rest.word, 1, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
            return chunk;
    }
    return -1;
}

static int64_t first_task(const Job *job, int64_t chunk) {
    return job->first + job->tasks / job->chunks * chunk + job->tasks % job->chunks * chunk / job->chunks;
}

static void run_chunks(int64_t self, int64_t threads) {
    const Job *job = &pool.job;
    for (int64_t distance = 0; distance < threads; distance++) {
        uint64_t finished = 0;
        for (int64_t chunk; (chunk = claim((self + distance) % threads, self)) >= 0; finished++)
            job->kernel(job->buffers, job->scalars, first_task(job, chunk), first_task(job, chunk + 1),
                        job->scratch + self * job->scratch_stride);
        if (finished) advance(&pool.done, finished);
    }
}

static void *serve(void *number) {
    int64_t self = (intptr_t)number;
    for (uint64_t posted = 0;;) {
        posted = await_change(&pool.posted, posted);
        if (self < (uint16_t)posted) run_chunks(self, (uint16_t)posted);
    }
    return NULL;
}

static void start_workers(int64_t threads) {
    sigset_t blocked, previous; // Workers inherit this mask, which leaves signals to Python's threads.
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); // A fault must still reach a debugger or a sanitiser.
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    void *volatile spared = malloc(SPARED_BYTES);
    for (pthread_t worker; pool.threads < threads; pool.threads++) {
        if (!spared || pthread_create(&worker, &attributes, serve, (void *)(intptr_t)pool.threads)) {
            pool.thread_limit = pool.threads; // Results do not depend on the number of threads.
            break;
        }
    }
    free(spared);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

// At load, and in a forked child, which has none of its parent's workers.
static void pool_reset(void) {
    pool.posted = pool.done = (Beacon){0, 0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    for (int thread = 0; thread < MAX_THREADS; thread++) pool.ranges[thread].word = 0;
    pool.threads = 1;
    pool.thread_limit = MAX_THREADS;
}

void graphc_limit_threads(int64_t threads) { pool.thread_limit = smaller(threads, pool.thread_limit); }

static bool is_crowded(void) {
    if (pool.crowded_until && nanoseconds() > pool.crowded_until) pool.crowded_until = 0;
    return pool.crowded_until;
}

// A wait that is long, and not explained by chunks of unequal size, means that a worker lost its core.
static void note_wait(int64_t posted, int64_t began) {
    int64_t now = nanoseconds();
    if (now - began < larger(STALL_NANOSECONDS, (began - posted) / 2)) return;
    if (began - pool.last_stall < STALL_GAP_NANOSECONDS) pool.crowded_until = now + CROWDED_NANOSECONDS;
    pool.last_stall = now;
}

static void pool_run(Job *job, int64_t cycles, int64_t threads) {
    int64_t most_chunks = cycles < PARALLEL_CYCLES ? 1 : smaller(job->tasks, cycles / MIN_CHUNK_CYCLES);
    bool is_short = cycles < SHORT_LAUNCH_CYCLES;
    if (threads > 1 && is_short && is_crowded()) threads--;
    threads = smaller(smaller(threads, pool.thread_limit), most_chunks);
    if (threads == 1) {
        job->kernel(job->buffers, job->scalars, job->first, job->first + job->tasks, job->scratch);
        return;
    }
    if (pool.threads < threads) start_workers(threads);
    threads = smaller(threads, pool.threads);
    int64_t share = larger(CHUNKS_PER_THREAD, cycles / HEAVY_CHUNK_CYCLES / threads);
    job->chunks = smaller(most_chunks, threads * smaller(share, MAX_CHUNKS_PER_THREAD));
    if (job->chunks < job->tasks) job->chunks -= job->chunks % threads;

    pool.job = *job;
    uint64_t done = peek(&pool.done.value), all_done = done + job->chunks;
    for (int64_t thread = 0; thread < threads; thread++) {
        Range home = {{job->chunks * thread / threads, job->chunks * (thread + 1) / threads, threads, 0}};
        __atomic_store_n(&pool.ranges[thread].word, home.word, __ATOMIC_RELEASE);
    }
    advance(&pool.posted, (1 << 16) + threads - (uint16_t)peek(&pool.posted.value));
    int64_t posted = nanoseconds();
    run_chunks(0, threads);
    int64_t began = nanoseconds();
    while (done != all_done) done = await_change(&pool.done, done);
    if (is_short) note_wait(posted, began);
}
