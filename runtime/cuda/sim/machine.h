/* What the simulator's engine (engine.c) and the kernels built for it (kernel.h) share. */

enum {
    SIM_WARP = 32,
    SIM_THREADS = 1024,
    SIM_BLOCKS = 0x7fffffff,
    SIM_PARAMETERS = 4096 / 8,
    SIM_SHARED_BYTES = 48 << 10,
    SIM_POISON = 0xff,
};

enum sim_wait { SIM_FINISHED, SIM_AT_WARP_BARRIER, SIM_AT_BLOCK_BARRIER };

struct sim_region {
    char *start;
    long long size;
};

struct sim_machine {
    const long long *words; /* The launch's parameters. */
    unsigned blocks, threads, block, thread;
    unsigned visits;                   /* How many of the blocks are run. */
    int backwards;                     /* Blocks and threads run from last to first. */
    unsigned long long block_serial;   /* Differs for every block that is ever run. */
    unsigned long long lanes[2][SIM_WARP]; /* Shuffles use the two rows in turn. */
    int row;

    /* The region around a bare address; all of memory, for a local variable's. */
    struct sim_region (*region_of)(const void *address);
    struct sim_region (*buffer)(int place);
    void (*declare_shared)(void *start, long long size);
    void (*note_contest)(const void *address);
    void (*accessed)(char *start, long long size, long long offset, int width); /* See survey.c. */
    void (*wait)(enum sim_wait kind, int site);
    __attribute__((noreturn)) void (*bad_access)(char *start, long long size, long long offset, int width);
    __attribute__((noreturn)) void (*fail)(const char *format, ...);
};

/* The block that has a turn. A sample is spread evenly, and includes the first and the last. */
static inline unsigned sim_block(const struct sim_machine *machine, unsigned turn) {
    unsigned long long place = machine->backwards ? machine->visits - 1 - turn : turn;
    return place ? place * (machine->blocks - 1) / (machine->visits - 1) : 0;
}

struct sim_kernel {
    void (*run)(struct sim_machine *); /* One thread if the kernel cooperates, otherwise the whole grid. */
    const char *access;                /* For each buffer, 'r' if its pointer is const and else 'w'. */
    int scalars, max_threads, cooperates;
};
