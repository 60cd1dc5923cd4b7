/* A stand-in for NCCL on the stand-in driver. Ranks meet in a file that they all map.

   Odd all-reduces run as soon as they are queued, and even ones only when another stream waits for them. So
   a missing wait on either side shows as stale data. */

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "standin.h"

#define REQUIRE(condition, status) if (!(condition)) return status

enum { CUDA_FAILED = 1, SYSTEM_FAILED = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_FAILED = 6 };
enum { SUM = 0, FLOAT32 = 7, FLOAT64 = 8, MOST_RANKS = 4, MOST_BYTES = 16 << 20 };

struct id { char bytes[128]; };
struct room { long arrivals; struct { size_t count; int type, card; char data[MOST_BYTES]; } seats[MOST_RANKS]; };
struct communicator { struct room *room; int rank, size; long meetings, queued; int failure; };
struct sum { struct communicator *communicator; const void *from; void *to; size_t count; int type; };

int cuStreamSynchronize(void *stream), cuDriverGetVersion(int *version);
static const char *last_error = "";

const char standin_banner[] = "NCCL version 2.28.7+cuda13.0";

int ncclGetVersion(int *version) { return *version = 22807, 0; }
const char *ncclGetErrorString(int status) { return "the stand-in refuses this"; }
const char *ncclGetLastError(void *communicator) { return last_error; }

/* It begins with a zero and ends with a mark, so that it survives only as raw bytes. */
int ncclGetUniqueId(struct id *id) {
    *id = (struct id){.bytes[127] = 1};
    return snprintf(id->bytes + 1, 100, "nccl-%d", getpid()), 0;
}

static void meet(struct communicator *self) {
    self->meetings += self->size;
    __atomic_add_fetch(&self->room->arrivals, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&self->room->arrivals, __ATOMIC_SEQ_CST) < self->meetings) sched_yield();
}

int ncclCommInitRank(struct communicator **made, int size, struct id id, int rank) {
    REQUIRE(0 <= rank && rank < size && size <= MOST_RANKS && id.bytes[127] == 1, INVALID_ARGUMENT);
    int driver;
    REQUIRE(standin_may_allocate() && !cuDriverGetVersion(&driver) && driver >= 13000, CUDA_FAILED);
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_FOLDER"), id.bytes + 1);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    REQUIRE(file >= 0 && !ftruncate(file, sizeof(struct room)), SYSTEM_FAILED);
    struct room *room = mmap(NULL, sizeof *room, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    *made = malloc(sizeof **made);
    **made = (struct communicator){room, rank, size};
    room->seats[rank].card = standin_card();
    meet(*made);
    unlink(path);
    for (int other = 0; other < size; other++)
        if (other != rank && room->seats[other].card == standin_card())
            return last_error = "two ranks are on one card", INVALID_USAGE;
    return 0;
}

static void add_up(const void *payload) {
    const struct sum *sum = payload;
    struct communicator *self = sum->communicator;
    if (standin_refuses("ncclCommGetAsyncError")) {
        last_error = "the connection was lost", self->failure = REMOTE_FAILED;
        for (;;) pause();
    }
    size_t bytes = sum->count * (sum->type == FLOAT32 ? 4 : 8);
    __auto_type seats = self->room->seats;
    seats[self->rank].count = sum->count;
    seats[self->rank].type = sum->type;
    memcpy(seats[self->rank].data, sum->from, bytes);
    meet(self);
    memset(sum->to, 0, bytes);
    for (int rank = 0; rank < self->size; rank++) {
        if (seats[rank].count != sum->count || seats[rank].type != sum->type) abort(); /* NCCL would hang. */
        for (size_t i = 0; i < sum->count; i++)
            if (sum->type == FLOAT32) ((float *)sum->to)[i] += ((float *)seats[rank].data)[i];
            else ((double *)sum->to)[i] += ((double *)seats[rank].data)[i];
    }
    meet(self);
    standin_all_reduces++;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, struct communicator *self,
                  void *stream) {
    size_t bytes = count * (type == FLOAT32 ? 4 : 8);
    REQUIRE(self->room && op == SUM && (type == FLOAT32 || type == FLOAT64), INVALID_ARGUMENT);
    REQUIRE(bytes <= MOST_BYTES && standin_owns(from, bytes) && standin_owns(to, bytes), INVALID_ARGUMENT);
    REQUIRE(standin_card() == self->room->seats[self->rank].card, INVALID_USAGE);
    struct sum sum = {self, from, to, count, type};
    REQUIRE(!standin_enqueue(stream, add_up, &sum, sizeof sum), CUDA_FAILED);
    return ++self->queued % 2 && cuStreamSynchronize(stream) ? CUDA_FAILED : 0;
}

int ncclCommGetAsyncError(struct communicator *self, int *failure) {
    REQUIRE(self->room, INVALID_ARGUMENT);
    return *failure = self->failure, 0;
}

int ncclCommDestroy(struct communicator *self) {
    REQUIRE(self->room, INVALID_ARGUMENT);
    return self->room = NULL, 0;
}
