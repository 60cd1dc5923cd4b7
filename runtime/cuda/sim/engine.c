/* Runs a launch, one block at a time. The threads of a kernel that has barriers or shuffles are fibers.
   Not reentrant. It follows machine.h, and kernel.h lists the faults that it reports. */

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    STACK_BYTES = (256 << 10) + 320, /* Not a power of two, or all stacks would share cache sets. */
    SHARED_ARRAYS = 256,
};

static struct sim_machine machine;
static const struct sim_kernel *kernel;
static sigjmp_buf escape;
static char complaint[400];

static struct sim_region regions[SIM_PARAMETERS + SHARED_ARRAYS]; /* Buffers, then shared arrays. */
static char contested[SIM_PARAMETERS];
static int buffer_count, region_count;
static long long shared_bytes;

/* Faults */

__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...) {
    int used = snprintf(complaint, sizeof complaint, "thread %u of block %u ", machine.thread, machine.block);
    va_list details;
    va_start(details, format);
    vsnprintf(complaint + used, sizeof complaint - used, format, details);
    va_end(details);
    siglongjmp(escape, 1);
}

__attribute__((noreturn)) static void bad_access(char *start, long long size, long long offset, int width) {
    char name[40] = "local memory";
    for (int place = region_count; place--;)
        if (regions[place].start == start && regions[place].size == size) {
            int is_buffer = place < buffer_count;
            snprintf(name, sizeof name, is_buffer ? "buffer %d" : "shared array %d",
                     is_buffer ? place : place - buffer_count);
        }
    if (offset < 0 || offset > size - width)
        fail("is out of bounds: it accesses %d bytes at offset %lld of %s, which has %lld", width, offset,
             name, size);
    fail("makes a misaligned access of %d bytes at offset %lld of %s", width, offset, name);
}

/* The last resort, for what checked pointers cannot see. */
static const int TRAPS[] = {SIGFPE, SIGSEGV, SIGBUS};
enum { TRAP_COUNT = sizeof TRAPS / sizeof *TRAPS };
static struct sigaction usual_actions[TRAP_COUNT];
static pthread_t launcher;

static void release_traps(void) {
    for (int trap = 0; trap < TRAP_COUNT; trap++) sigaction(TRAPS[trap], &usual_actions[trap], NULL);
}

static void trapped(int number) {
    if (pthread_equal(pthread_self(), launcher))
        fail(number == SIGFPE ? "divides an integer by zero, or the least one by -1"
                              : "is out of bounds of all memory");
    release_traps(); /* Another thread's fault, which now recurs and is handled as usual. */
}

static void catch_traps(void) {
    struct sigaction action = {.sa_handler = trapped, .sa_flags = SA_NODEFER};
    launcher = pthread_self();
    for (int trap = 0; trap < TRAP_COUNT; trap++) sigaction(TRAPS[trap], &action, &usual_actions[trap]);
}

/* Memory */

static int holds(struct sim_region region, const void *address) {
    return (unsigned long long)((const char *)address - region.start) < (unsigned long long)region.size;
}

static struct sim_region region_of(const void *address) {
    for (int place = 0; place < region_count; place++)
        if (holds(regions[place], address)) return regions[place];
    return (struct sim_region){NULL, __LONG_LONG_MAX__};
}

static struct sim_region buffer(int place) { return regions[place]; }

static void declare_shared(void *start, long long size) {
    static unsigned long long counted_block;
    if (counted_block != machine.block_serial) {
        counted_block = machine.block_serial;
        region_count = buffer_count;
        shared_bytes = 0;
    }
    shared_bytes += size;
    if (shared_bytes > SIM_SHARED_BYTES)
        fail("declares %lld bytes of static shared memory, and the limit is %d", shared_bytes,
             SIM_SHARED_BYTES);
    if (region_count == buffer_count + SHARED_ARRAYS) fail("declares over %d shared arrays", SHARED_ARRAYS);
    regions[region_count++] = (struct sim_region){start, size};
    memset(start, SIM_POISON, size);
}

static void note_contest(const void *address) {
    for (int place = 0; place < buffer_count; place++) contested[place] |= holds(regions[place], address);
}

/* Fibers. sim_switch saves the registers that a callee must preserve, stores the stack pointer in *from,
   and resumes the stack `to`. */

__attribute__((visibility("hidden"))) void sim_switch(void **from, void *to);

#ifdef __APPLE__
#define SWITCH_LABEL ".text\n.p2align 4\n.globl _sim_switch\n.private_extern _sim_switch\n_sim_switch:\n"
#else
#define SWITCH_LABEL ".text\n.p2align 4\n.globl sim_switch\n.hidden sim_switch\nsim_switch:\n"
#endif

#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RESUME_WORD = 6 }; /* The last word stands for a caller's return address. */
__asm__(SWITCH_LABEL
        "pushq %rbp\n pushq %rbx\n pushq %r12\n pushq %r13\n pushq %r14\n pushq %r15\n"
        "movq %rsp, (%rdi)\n movq %rsi, %rsp\n"
        "popq %r15\n popq %r14\n popq %r13\n popq %r12\n popq %rbx\n popq %rbp\n"
        "ret\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RESUME_WORD = 11 };
__asm__(SWITCH_LABEL
        "sub sp, sp, #160\n"
        "stp x19, x20, [sp, #0]\n stp x21, x22, [sp, #16]\n stp x23, x24, [sp, #32]\n"
        "stp x25, x26, [sp, #48]\n stp x27, x28, [sp, #64]\n stp x29, x30, [sp, #80]\n"
        "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n"
        "stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
        "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
        "ldp x19, x20, [sp, #0]\n ldp x21, x22, [sp, #16]\n ldp x23, x24, [sp, #32]\n"
        "ldp x25, x26, [sp, #48]\n ldp x27, x28, [sp, #64]\n ldp x29, x30, [sp, #80]\n"
        "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n"
        "ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
        "add sp, sp, #160\n ret\n");
#else
#error "device=cuda-sim runs on x86-64 and arm64 only"
#endif

static struct fiber {
    void *stack;
    enum sim_wait waits;
    int site;
} fibers[SIM_THREADS];
static char *stacks;
static void *scheduler;
static unsigned last_lane; /* The thread of this warp that runs last. */
static unsigned long long warp_turns; /* Each ends at a barrier or a shuffle. */

/* Hands on to the warp's next thread, or to the scheduler after its last. */
static void wait_at(enum sim_wait kind, int site) {
    struct fiber *self = &fibers[machine.thread];
    self->waits = kind;
    self->site = site;
    void *next = scheduler;
    if (machine.thread != last_lane) next = fibers[machine.thread += machine.backwards ? -1 : 1].stack;
    sim_switch(&self->stack, next);
}

static void fiber_main(void) {
    kernel->run(&machine);
    wait_at(SIM_FINISHED, 0);
}

static void require_agreement(unsigned first, unsigned end, unsigned step) {
    static const char *const DOING[] = {"has returned", "is at a warp barrier or shuffle",
                                        "is at __syncthreads"};
    for (unsigned thread = first + step; thread < end; thread += step)
        if (fibers[thread].waits != fibers[first].waits || fibers[thread].site != fibers[first].site) {
            machine.thread = thread;
            fail("%s while thread %u %s%s: a divergent barrier", DOING[fibers[thread].waits], first,
                 DOING[fibers[first].waits], fibers[thread].waits == fibers[first].waits ? " elsewhere" : "");
        }
}

/* A warp runs as far ahead of the others as it may, which is what exposes a missing barrier. */
static void run_warp(unsigned first) {
    unsigned end = first + SIM_WARP < machine.threads ? first + SIM_WARP : machine.threads;
    last_lane = machine.backwards ? first : end - 1;
    do {
        warp_turns++;
        machine.row ^= 1;
        machine.thread = machine.backwards ? end - 1 : first;
        sim_switch(&scheduler, fibers[machine.thread].stack);
        require_agreement(first, end, 1);
    } while (fibers[first].waits == SIM_AT_WARP_BARRIER);
}

static void run_block(void) {
    unsigned warps = (machine.threads + SIM_WARP - 1) / SIM_WARP;
    machine.block_serial++;
    for (unsigned thread = 0; thread < machine.threads; thread++) {
        void **frame = (void **)(stacks + (thread + 1L) * STACK_BYTES) - FRAME_WORDS;
        memset(frame, 0, FRAME_WORDS * sizeof *frame);
        frame[RESUME_WORD] = (void *)fiber_main;
        fibers[thread].stack = frame;
    }
    do {
        for (unsigned turn = 0; turn < warps; turn++)
            run_warp((machine.backwards ? warps - 1 - turn : turn) * SIM_WARP);
        require_agreement(0, machine.threads, SIM_WARP);
    } while (fibers[0].waits != SIM_FINISHED);
}

/* Launches */

static void run_grid(int backwards) {
    machine.backwards = backwards;
    if (!kernel->cooperates) {
        kernel->run(&machine);
        return;
    }
    for (unsigned turn = 0; turn < machine.visits; turn++) {
        machine.block = sim_block(&machine, turn);
        run_block();
    }
}

static long long written_bytes(int place) { return kernel->access[place] == 'w' ? regions[place].size : 0; }

static void save(char *copy) {
    for (int place = 0; place < buffer_count; copy += written_bytes(place++))
        memcpy(copy, regions[place].start, written_bytes(place));
}

static void restore(const char *copy) {
    for (int place = 0; place < buffer_count; copy += written_bytes(place++))
        memcpy(regions[place].start, copy, written_bytes(place));
}

#define REFUSE(...) return snprintf(complaint, sizeof complaint, __VA_ARGS__), complaint

/* Holds some of a buffer against a copy of what the run backwards left there. */
static const char *compare(int place, long long offset, const char *copy, long long bytes) {
    if (contested[place] || !memcmp(copy, regions[place].start + offset, bytes)) return NULL;
    while (*copy++ == regions[place].start[offset]) offset++;
    REFUSE("byte %lld of buffer %d depends on the order of threads: a race, or a missing barrier", offset,
           place);
}

static const char *run_both_ways(char *before, char *after_backwards) {
    if (sigsetjmp(escape, 0)) return complaint;
    save(before);
    run_grid(1);
    save(after_backwards);
    restore(before);
    run_grid(0); /* Last, so that the first thread wins a contest, as the first element would on a CPU. */
    for (int place = 0; place < buffer_count; after_backwards += written_bytes(place++))
        if (compare(place, 0, after_backwards, written_bytes(place))) return complaint;
    return NULL;
}

static long long all_written_bytes(void) {
    long long written = 0;
    for (int place = 0; place < buffer_count; place++) written += written_bytes(place);
    return written;
}

static const char *run_with_traps(char *copies) {
    catch_traps();
    const char *verdict = run_both_ways(copies, copies + all_written_bytes());
    release_traps();
    return verdict;
}

static const char *prepare(const struct sim_kernel *launched, long long blocks, long long threads,
                           const long long *words, long long word_count, const long long *bounds,
                           long long bound_count) {
    int buffers = strlen(launched->access);
    int max_threads = launched->max_threads < SIM_THREADS ? launched->max_threads : SIM_THREADS;
    if (blocks < 1 || blocks > SIM_BLOCKS)
        REFUSE("a grid takes 1 to %d blocks, not %lld", SIM_BLOCKS, blocks);
    if (threads < 1 || threads > max_threads)
        REFUSE("its blocks take 1 to %d threads, not %lld", max_threads, threads);
    if (word_count > SIM_PARAMETERS)
        REFUSE("its parameters take %lld bytes, and the limit is %d", 8 * word_count, 8 * SIM_PARAMETERS);
    if (bound_count != buffers || word_count != buffers + launched->scalars)
        REFUSE("it takes %d buffers and %d scalars, but was given %lld and %lld", buffers, launched->scalars,
               bound_count, word_count - bound_count);

    kernel = launched;
    machine = (struct sim_machine){
        .words = words, .blocks = blocks, .threads = threads,
        .visits = blocks, .block_serial = machine.block_serial,
        .region_of = region_of, .buffer = buffer, .declare_shared = declare_shared,
        .note_contest = note_contest, .wait = wait_at, .bad_access = bad_access, .fail = fail,
    };
    region_count = buffer_count = buffers;
    for (int place = 0; place < buffers; place++) {
        regions[place] = (struct sim_region){(char *)words[place], bounds[place]};
        contested[place] = 0;
    }
    if (!stacks && kernel->cooperates && !(stacks = malloc((size_t)SIM_THREADS * STACK_BYTES)))
        REFUSE("the host has no memory for its threads' stacks");
    return NULL;
}

/* Returns what went wrong, or NULL. `bounds` gives each buffer's bytes. */
const char *sim_launch(const struct sim_kernel *launched, long long blocks, long long threads,
                       const long long *words, long long word_count, const long long *bounds,
                       long long bound_count) {
    if (prepare(launched, blocks, threads, words, word_count, bounds, bound_count)) return complaint;
    char *copies = malloc(2 * all_written_bytes() + 1);
    if (!copies) REFUSE("the host has no memory for copies of its results");
    const char *verdict = run_with_traps(copies);
    free(copies);
    return verdict;
}
