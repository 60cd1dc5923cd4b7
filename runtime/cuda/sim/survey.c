/* Surveys a launch whose kernel was built with SIM_COUNTING, and so reports each access: it counts memory
   transactions as a GPU would make them, and keeps a journal of what was overwritten. It follows engine.c.

   A warp access is the n-th time that each of a warp's threads comes to one place in the code, since their
   last barrier or shuffle. With the journal, a sample of blocks costs nothing for the memory that it skips. */

enum {
    SECTOR_BYTES = 32,
    BANKS = 32,
    BANK_BYTES = 4,
    LINE_BYTES = 64,   /* Of the journal: a bit for each byte fills one word. */
    KEPT_ROUNDS = 4096, /* So many accesses of a longer loop are examined, and stand for the rest. */
    BUCKETS = 1024,
};

/* runtime/cuda/survey.py mirrors these two. */
struct sim_counts {
    double global_accesses, sectors, least_sectors, shared_accesses, bank_conflicts;
};

struct sim_journal {
    long long touched_bytes, count; /* Of bytes that were read or written, and of `lines`. */
    long long *lines;               /* The numbers of those that were touched, in a writable buffer. */
    char *before, *backwards;       /* Their bytes before the launch, and after it ran backwards. */
    unsigned long long *marks;
};

static struct sim_counts *counts;
static struct sim_journal *journals;

static void *grown(void *items, long long count, long long item_bytes) {
    if (count & (count - 1)) return items;
    void *larger = realloc(items, (count ? 2 * count : 1) * item_bytes);
    if (!larger) fail("cannot be surveyed, since the host has no memory left");
    return larger;
}

/* The journal */

static long long line_bytes(int place, long long line) {
    long long left = regions[place].size - line * LINE_BYTES;
    return left < LINE_BYTES ? left : LINE_BYTES;
}

static void enter_line(int place, long long line) {
    struct sim_journal *journal = &journals[place];
    journal->lines = grown(journal->lines, journal->count, sizeof *journal->lines);
    journal->before = grown(journal->before, journal->count, LINE_BYTES);
    journal->backwards = grown(journal->backwards, journal->count, LINE_BYTES);
    long long at = journal->count * LINE_BYTES;
    memcpy(journal->before + at, regions[place].start + line * LINE_BYTES, line_bytes(place, line));
    memcpy(journal->backwards + at, journal->before + at, LINE_BYTES);
    journal->lines[journal->count++] = line;
}

static inline void touch(int place, unsigned long long offset, unsigned width) {
    struct sim_journal *journal = &journals[place];
    while (width) {
        unsigned first = offset % LINE_BYTES, taken = width < LINE_BYTES - first ? width : LINE_BYTES - first;
        unsigned long long *marks = &journal->marks[offset / LINE_BYTES];
        unsigned long long fresh = ~0ull >> (LINE_BYTES - taken) << first & ~*marks;
        if (fresh) {
            if (!*marks && kernel->access[place] == 'w') enter_line(place, offset / LINE_BYTES);
            *marks |= fresh;
            journal->touched_bytes += __builtin_popcountll(fresh);
        }
        offset += taken, width -= taken;
    }
}

/* Places in the code */

static struct site {
    const void *code;
    struct sim_region region;
    int place, width; /* The place is among `regions`, or -1 for local memory. */
    long long rounds[SIM_WARP], kept, room;
    long long (*offsets)[SIM_WARP]; /* For each round that is kept. */
    struct site *next, *next_pending;
} *sites[BUCKETS], *pending;

static struct site *new_site(struct site **bucket, const void *code, struct sim_region region, int width) {
    struct site *site = grown(NULL, 0, sizeof *site);
    *site = (struct site){.code = code, .region = region, .place = -1, .width = width, .next = *bucket};
    for (int place = 0; place < region_count; place++) /* Of two names for one buffer, the writable one. */
        if (regions[place].start == region.start && regions[place].size == region.size)
            if (site->place < 0 || (place < buffer_count && kernel->access[place] == 'w')) site->place = place;
    return *bucket = site;
}

static void forget_sites(void) {
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (struct site *site; (site = sites[bucket]); free(site)) {
            sites[bucket] = site->next;
            free(site->offsets);
        }
    pending = NULL;
}

/* Counting */

/* Sorts the offsets that some lanes used in a round, drops repeats, and gives how many are left. */
static int distinct(const struct site *site, long long round, int first, int end, long long *sorted) {
    int count = 0;
    for (int lane = first; lane < end; lane++) {
        if (round >= site->rounds[lane]) continue;
        long long offset = site->offsets[round][lane];
        int at = count;
        while (at && sorted[at - 1] > offset) at--;
        if (at && sorted[at - 1] == offset) continue;
        for (int later = count++; later > at; later--) sorted[later] = sorted[later - 1];
        sorted[at] = offset;
    }
    return count;
}

/* Offsets serve as addresses, since a card's buffers start at the start of a sector. */
static void count_global(const struct site *site, long long round, double weight) {
    long long sorted[SIM_WARP], sectors = 0, end = 0;
    int count = distinct(site, round, 0, SIM_WARP, sorted);
    for (int k = 0; k < count; k++) {
        long long first = sorted[k] / SECTOR_BYTES, next = (sorted[k] + site->width - 1) / SECTOR_BYTES + 1;
        sectors += next - (first > end ? first : end);
        end = next;
    }
    counts->global_accesses += weight;
    counts->sectors += weight * sectors;
    counts->least_sectors += weight * ((count * site->width + SECTOR_BYTES - 1) / SECTOR_BYTES);
}

/* The banks serve 128 bytes at a time: half a warp's 8-byte values, or a quarter of its 16-byte ones.
   Lanes that share a word share its pass. Each further word in one bank is a conflict, and takes a pass. */
static void count_shared(const struct site *site, long long round, double weight) {
    int shift = __builtin_ctz(site->width < BANK_BYTES ? BANK_BYTES : site->width);
    int lanes = BANKS * BANK_BYTES >> shift;
    for (int first = 0; first < SIM_WARP; first += lanes) {
        long long sorted[SIM_WARP];
        unsigned char words[BANKS] = {0};
        int count = distinct(site, round, first, first + lanes, sorted), passes = 1;
        for (int k = 0; k < count; k++) {
            long long word = sorted[k] >> shift;
            if ((!k || word != sorted[k - 1] >> shift) && ++words[word & (lanes - 1)] > passes) passes++;
        }
        counts->bank_conflicts += weight * (passes - 1);
    }
    counts->shared_accesses += weight;
}

static void count_pending(void) {
    for (struct site *site = pending; site; site = site->next_pending) {
        long long most = 0;
        for (int lane = 0; lane < SIM_WARP; lane++)
            if (site->rounds[lane] > most) most = site->rounds[lane];
        double weight = (double)most / site->kept;
        for (long long round = 0; round < site->kept; round++)
            (site->place < buffer_count ? count_global : count_shared)(site, round, weight);
        memset(site->rounds, 0, sizeof site->rounds);
        site->kept = 0;
    }
    pending = NULL;
}

static void accessed(char *start, long long size, long long offset, int width) {
    const void *code = __builtin_return_address(0);
    struct site **bucket = &sites[(size_t)code % BUCKETS], *site = *bucket;
    while (site && (site->code != code || site->region.start != start || site->region.size != size))
        site = site->next;
    if (!site) site = new_site(bucket, code, (struct sim_region){start, size}, width);
    if (site->place < 0) return;
    if (site->place < buffer_count) touch(site->place, offset, width);
    if (machine.backwards) return;

    static unsigned long long block, turn, warp;
    if (block != machine.block_serial || turn != warp_turns || warp != machine.thread / SIM_WARP) {
        count_pending();
        block = machine.block_serial, turn = warp_turns, warp = machine.thread / SIM_WARP;
    }
    long long round = site->rounds[machine.thread % SIM_WARP]++;
    if (round >= KEPT_ROUNDS) return;
    if (round == site->kept) {
        if (round == site->room) site->offsets = grown(site->offsets, site->room++, sizeof *site->offsets);
        if (!site->kept++) site->next_pending = pending, pending = site;
    }
    site->offsets[round][machine.thread % SIM_WARP] = offset;
}

/* Launches */

static const char *survey_both_ways(void) {
    if (sigsetjmp(escape, 0)) return complaint;
    run_grid(1);
    for (int place = 0; place < buffer_count; place++)
        for (long long k = 0; k < journals[place].count; k++) {
            long long line = journals[place].lines[k], bytes = line_bytes(place, line);
            char *memory = regions[place].start + line * LINE_BYTES;
            memcpy(journals[place].backwards + k * LINE_BYTES, memory, bytes);
            memcpy(memory, journals[place].before + k * LINE_BYTES, bytes);
        }
    run_grid(0);
    count_pending();
    for (int place = 0; place < buffer_count; place++)
        for (long long k = 0; k < journals[place].count; k++) {
            long long line = journals[place].lines[k];
            const char *backwards = journals[place].backwards + k * LINE_BYTES;
            if (compare(place, line * LINE_BYTES, backwards, line_bytes(place, line))) return complaint;
        }
    return NULL;
}

/* Runs `visits` of the blocks, as sim_launch runs them all. It adds to `*totals`, and fills in a zeroed
   journal for each buffer, even after a fault. sim_release frees those. */
const char *sim_survey(const struct sim_kernel *launched, long long blocks, long long threads,
                       const long long *words, long long word_count, const long long *bounds,
                       long long bound_count, long long visits, struct sim_counts *totals,
                       struct sim_journal *kept) {
    if (prepare(launched, blocks, threads, words, word_count, bounds, bound_count)) return complaint;
    machine.visits = visits < blocks ? visits : blocks;
    machine.accessed = accessed;
    counts = totals, journals = kept;
    for (int place = 0; place < buffer_count; place++)
        if (!(journals[place].marks = calloc(bounds[place] / LINE_BYTES + 1, sizeof *journals->marks)))
            REFUSE("the host has no memory for a survey of its buffers");
    catch_traps();
    const char *verdict = survey_both_ways();
    release_traps();
    forget_sites();
    return verdict;
}

/* Runs all the blocks with every check of sim_launch, but neither counts nor keeps a journal. `copies` has room
   for all the buffers twice, and is the caller's, so that its pages serve many launches. */
const char *sim_unsurveyed(const struct sim_kernel *launched, long long blocks, long long threads,
                           const long long *words, long long word_count, const long long *bounds,
                           long long bound_count, char *copies) {
    if (prepare(launched, blocks, threads, words, word_count, bounds, bound_count)) return complaint;
    return run_with_traps(copies);
}

void sim_release(struct sim_journal *kept, long long count) {
    for (; count--; kept++) free(kept->lines), free(kept->before), free(kept->backwards), free(kept->marks);
}
