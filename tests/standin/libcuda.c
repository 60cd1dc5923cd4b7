/* A stand-in for NVIDIA's driver, on host memory, that refuses what the real one would.

   Work is deferred until its stream is waited for, so a missing wait shows as stale data. Modules must be
   real cubins for the card, but kernels run as the simulator builds them: see standin_register.
   __init__.py lists the environment variables that describe the machine. */

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"
#include "standin.h"

typedef const char *Engine(const struct sim_kernel *, long long, long long, const long long *, long long,
                           const long long *, long long);

struct CUctx_st { int card; size_t used; };
struct CUmod_st { char *image; size_t size; CUcontext context; };
struct CUfunc_st { char *name; const struct sim_kernel *kernel; Engine *engine; CUfunction next; };
struct queue { struct work *first, *last; long long added, taken; };
struct CUstream_st { struct queue queue; CUcontext context; CUgraph capture; CUstream next; };
struct nodes { struct work *each[64]; size_t count; };
struct CUgraph_st { struct queue queue; struct nodes ends; pthread_t thread; CUstreamCaptureMode mode; int spoilt; };
struct CUgraphExec_st { struct queue queue; CUcontext context; };
struct CUevent_st { CUstream stream; long long place; double seconds; /* 0 until the stream gets there. */ };
struct block { char *start; size_t size; CUcontext context; /* NULL if pinned. */ struct block *next; };
struct work {
    enum { COPY, FILL, LAUNCH, TASK } kind;
    void *to;
    const void *from;
    size_t size;
    int byte;
    CUfunction function;
    unsigned blocks, threads;
    void (*task)(const void *);
    struct nodes *after; /* During a capture. */
    struct work *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread CUcontext stack[16];
static __thread int depth;
static struct CUctx_st contexts[16];
static struct CUstream_st legacy_stream, *streams = &legacy_stream;
static struct block *blocks;
static CUfunction functions;
static pid_t initialised_by;
static CUresult sticky;

long long standin_allocations, standin_launches, standin_waits, standin_uploaded, standin_downloaded;
long long standin_graph_launches, standin_graphs, standin_peak_bytes;
long long standin_products, standin_convolutions, standin_on_tensor_cores, standin_all_reduces, standin_algorithm;
int standin_skips_work; /* Kernels and library calls are checked and counted, but not run. */

static long long setting(const char *name, long long usual) {
    const char *text = getenv(name);
    return text ? atoll(text) : usual;
}
#define CARDS setting("STANDIN_CARDS", 1)
#define MEMORY (size_t) setting("STANDIN_MEMORY", 4LL << 30)
#define ARCHITECTURE setting("STANDIN_ARCHITECTURE", 86)
#define VERSION setting("STANDIN_DRIVER_VERSION", 13000)
#define CURRENT stack[depth - 1]

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }
#define LOCKED pthread_mutex_t *held __attribute__((cleanup(unlock))) = (pthread_mutex_lock(&mutex), &mutex)
#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define INITIALISED REQUIRE(initialised_by == getpid(), NOT_INITIALIZED); LOCKED
#define IN_CONTEXT INITIALISED; REQUIRE(depth, INVALID_CONTEXT); if (sticky) return sticky
#define ON_STREAM IN_CONTEXT; stream = resolve(stream); REQUIRE(stream, INVALID_HANDLE)
#define UNCAPTURED(scope) REQUIRE(!spoils_a_capture(scope), STREAM_CAPTURE_UNSUPPORTED)

int standin_refuses(const char *function) {
    for (const char *rest = getenv("STANDIN_REFUSE"); rest && *rest; rest += *rest == ',') {
        size_t length = strcspn(rest, ",");
        if (length && !strncmp(function, rest, length)) {
            if (setting("STANDIN_REFUSAL_IS_STICKY", 0)) sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
            return 1;
        }
        rest += length;
    }
    return 0;
}

/* Says how to run the kernel of this name. */
void standin_register(const char *name, const struct sim_kernel *kernel, Engine *engine) {
    LOCKED;
    CUfunction function = malloc(sizeof *function);
    *function = (struct CUfunc_st){strdup(name), kernel, engine, functions};
    functions = function;
}

/* The machine */

CUresult cuInit(unsigned flags) {
    REQUIRE(!initialised_by || initialised_by == getpid(), NOT_INITIALIZED);
    REQUIRE(CARDS, NO_DEVICE);
    CUresult failure = setting("STANDIN_INIT_ERROR", 0);
    if (!failure) initialised_by = getpid();
    return failure;
}

CUresult cuDriverGetVersion(int *version) { return *version = VERSION, 0; }
CUresult cuDeviceGetCount(int *count) { INITIALISED; return *count = CARDS, 0; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice card) { INITIALISED; return *bytes = MEMORY, 0; }

CUresult cuDeviceGet(CUdevice *card, int number) {
    INITIALISED;
    REQUIRE(0 <= number && number < CARDS, INVALID_DEVICE);
    return *card = number, 0;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice card) {
    INITIALISED;
    return snprintf(name, size, "Stand-in %d", card), 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice card) {
    INITIALISED;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = ARCHITECTURE / 10, 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = ARCHITECTURE % 10, 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = setting("STANDIN_MULTIPROCESSORS", 3), 0;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return *value = SIM_WARP, 0;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = SIM_THREADS, 0;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return *value = SIM_BLOCKS, 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return *value = SIM_SHARED_BYTES, 0;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    switch (error) {
    case CUDA_ERROR_INVALID_VALUE: return *text = "invalid argument", 0;
    case CUDA_ERROR_OUT_OF_MEMORY: return *text = "out of memory", 0;
    case CUDA_ERROR_INVALID_CONTEXT: return *text = "invalid device context", 0;
    case CUDA_ERROR_ILLEGAL_ADDRESS: return *text = "an illegal memory access was encountered", 0;
    case CUDA_ERROR_NO_BINARY_FOR_GPU: return *text = "no kernel image is available for the device", 0;
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: return *text = "unsupported display driver", 0;
    default: break;
    }
    static __thread char number[32];
    snprintf(number, sizeof number, "stand-in error %d", error);
    return *text = number, 0;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
    char newer[128];
    snprintf(newer, sizeof newer, "%s_v2", name);
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!(*address = dlsym(self, newer))) *address = dlsym(self, name);
    if (found) *found = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return 0;
}

/* Contexts */

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice card) {
    INITIALISED;
    REQUIRE(!setting("STANDIN_BUSY", 0), DEVICE_UNAVAILABLE);
    contexts[card].card = card;
    return *context = &contexts[card], 0;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    INITIALISED;
    REQUIRE(context && depth < 16, INVALID_CONTEXT);
    return stack[depth++] = context, 0;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    INITIALISED;
    REQUIRE(depth, INVALID_CONTEXT);
    return *context = stack[--depth], 0;
}

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = depth ? CURRENT : NULL, 0; }

/* Streams */

static struct block *find(const void *address, size_t size, CUcontext context) {
    for (struct block *block = blocks; block; block = block->next) {
        size_t offset = (const char *)address - block->start;
        if (offset < block->size)
            return size <= block->size - offset && block->context == context ? block : NULL;
    }
    return NULL;
}

static void run_kernel(struct work *work, CUcontext context) {
    const struct sim_kernel *kernel = work->function->kernel;
    const long long *words = work->from;
    long long bounds[SIM_PARAMETERS], buffers = strlen(kernel->access);
    for (int place = 0; place < buffers; place++) {
        char *address = (char *)words[place];
        struct block *block = find(address, 0, context);
        bounds[place] = block ? block->start + block->size - address : 0;
    }
    const char *complaint =
        work->function->engine(kernel, work->blocks, work->threads, words, work->size / 8, bounds, buffers);
    if (complaint) {
        fprintf(stderr, "stand-in driver: kernel %s: %s\n", work->function->name, complaint);
        sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
}

static CUresult drain_up_to(CUstream stream, long long place) {
    for (struct work *work; stream->queue.taken < place && (work = stream->queue.first); free(work)) {
        stream->queue.first = work->next;
        stream->queue.taken++;
        if (sticky) continue;
        if (work->kind == COPY) memmove(work->to, work->from, work->size);
        if (work->kind == FILL) memset(work->to, work->byte, work->size);
        if (standin_skips_work) continue;
        if (work->kind == TASK) work->task(work->from);
        if (work->kind == LAUNCH) run_kernel(work, stream->context ? stream->context : CURRENT);
    }
    return sticky;
}

static CUresult drain(CUstream stream) { return drain_up_to(stream, stream->queue.added); }

static CUresult drain_all(void) {
    for (CUstream stream = streams; stream; stream = stream->next) drain(stream);
    return sticky;
}

/* `payload` is copied at once: a launch's parameters, or pageable memory. */
static void add_work(struct queue *queue, struct work fields, const void *payload) {
    struct work *work = malloc(sizeof *work + (payload ? fields.size : 0));
    *work = fields;
    work->next = NULL;
    if (payload) work->from = memcpy(work + 1, payload, fields.size);
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
    queue->added++;
}

static CUresult enqueue(CUstream stream, struct work fields, const void *payload) {
    REQUIRE(!stream->capture || !stream->capture->spoilt, STREAM_CAPTURE_INVALIDATED);
    CUgraph graph = stream->capture;
    if (!graph) return add_work(&stream->queue, fields, payload), 0;
    fields.after = memcpy(malloc(sizeof graph->ends), &graph->ends, sizeof graph->ends);
    add_work(&graph->queue, fields, payload);
    return graph->ends = (struct nodes){{graph->queue.last}, 1}, 0;
}

/* Waiting for a context spoils its captures. Allocating spoils this thread's, and those in the global mode. */
enum scope { CONTEXT, THREAD };
static int spoils_a_capture(enum scope scope) {
    int spoilt = 0;
    for (CUstream stream = streams; stream; stream = stream->next) {
        CUgraph graph = stream->capture;
        if (graph && ((scope == CONTEXT && stream->context == CURRENT) ||
                      graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || pthread_equal(graph->thread, pthread_self())))
            spoilt = graph->spoilt = 1;
    }
    return spoilt;
}

/* Asking spoils the capture, as does the call that needs to know. */
static int is_uncaptured(CUstream stream) { return !(stream->capture && (stream->capture->spoilt = 1)); }

static CUstream resolve(CUstream handle) {
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) return &legacy_stream;
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream == handle && stream->context == CURRENT) return stream;
    return NULL;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
    *stream = malloc(sizeof **stream);
    **stream = (struct CUstream_st){.context = CURRENT, .next = streams};
    return streams = *stream, 0;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ON_STREAM;
    REQUIRE(is_uncaptured(stream), STREAM_CAPTURE_UNSUPPORTED);
    UNCAPTURED(THREAD);
    return standin_waits++, drain(stream);
}

CUresult cuCtxSynchronize(void) { IN_CONTEXT; UNCAPTURED(CONTEXT); return standin_waits++, drain_all(); }

int standin_enqueue(void *handle, void (*task)(const void *), const void *payload, size_t size) {
    CUstream stream = handle;
    ON_STREAM;
    REQUIRE(!standin_refuses("capturedLibraryCall") || is_uncaptured(stream), STREAM_CAPTURE_UNSUPPORTED);
    standin_launches += !stream->capture;
    return enqueue(stream, (struct work){TASK, .size = size, .task = task}, payload);
}

int standin_owns(const void *address, size_t size) { LOCKED; return depth && find(address, size, CURRENT); }
int standin_may_allocate(void) { LOCKED; return depth && !spoils_a_capture(THREAD); }
int standin_card(void) { return depth ? CURRENT->card : -1; }

/* Graphs */

static void copy_work(struct queue *to, struct queue from) {
    for (struct work *work = from.first; work; work = work->next)
        add_work(to, *work, work->from == work + 1 ? work->from : NULL);
}

static void free_work(struct queue *queue) {
    for (struct work *work; (work = queue->first); free(work)) queue->first = work->next;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ON_STREAM;
    REQUIRE(stream != &legacy_stream, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    REQUIRE(!standin_refuses(__func__), NOT_SUPPORTED);
    REQUIRE(mode != CU_STREAM_CAPTURE_MODE_RELAXED, NOT_SUPPORTED);
    stream->capture = malloc(sizeof *stream->capture);
    return *stream->capture = (struct CUgraph_st){.thread = pthread_self(), .mode = mode}, 0;
}

CUresult cuGraphDestroy(CUgraph graph) { return free_work(&graph->queue), free(graph), 0; }

#undef cuStreamUpdateCaptureDependencies /* As for cuEventElapsedTime. */
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags) {
    ON_STREAM;
    REQUIRE(stream->capture, ILLEGAL_STATE);
    REQUIRE(flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES && count <= 64, NOT_SUPPORTED);
    memcpy(stream->capture->ends.each, nodes, count * sizeof *nodes);
    return stream->capture->ends.count = count, 0;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **nodes, size_t *count) {
    ON_STREAM;
    REQUIRE(stream->capture && status && !id && !graph, NOT_SUPPORTED);
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return *nodes = (CUgraphNode *)stream->capture->ends.each, *count = stream->capture->ends.count, 0;
}

/* Moves each node to just behind the last that it waits for, so that a missing dependency shows. */
static void reorder(struct queue *queue) {
    struct work *rest = queue->first;
    queue->first = NULL;
    for (struct work *work; (work = rest); free(work->after)) {
        struct work **place = &queue->first;
        for (struct work *other = queue->first; other; other = other->next)
            for (size_t k = 0; k < work->after->count; k++)
                if (other == work->after->each[k]) place = &other->next;
        rest = work->next;
        work->next = *place;
        *place = work;
    }
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ON_STREAM;
    CUgraph captured = stream->capture;
    REQUIRE(captured, ILLEGAL_STATE);
    REQUIRE(pthread_equal(captured->thread, pthread_self()), STREAM_CAPTURE_WRONG_THREAD);
    stream->capture = *graph = NULL;
    reorder(&captured->queue);
    if (captured->spoilt || standin_refuses(__func__))
        return cuGraphDestroy(captured), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return *graph = captured, 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    IN_CONTEXT;
    REQUIRE(graph && !flags, INVALID_VALUE);
    REQUIRE(!standin_refuses(__func__), OUT_OF_MEMORY);
    *made = calloc(1, sizeof **made);
    (*made)->context = CURRENT;
    return standin_graphs++, copy_work(&(*made)->queue, graph->queue), 0;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    ON_STREAM;
    REQUIRE(graph && graph->context == CURRENT, INVALID_VALUE);
    REQUIRE(is_uncaptured(stream), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!standin_refuses(__func__), OUT_OF_MEMORY);
    if (!standin_skips_work) copy_work(&stream->queue, graph->queue);
    return standin_graph_launches++, 0;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) { /* Its shell is kept, so that a later use is refused. */
    IN_CONTEXT;
    REQUIRE(graph && graph->context == CURRENT, INVALID_VALUE);
    return standin_graphs--, graph->context = NULL, free_work(&graph->queue), 0;
}

/* Events */

static void stamp(const void *payload) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    (*(CUevent *)payload)->seconds = now.tv_sec + now.tv_nsec * 1e-9;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { IN_CONTEXT; return *event = calloc(1, sizeof **event), 0; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ON_STREAM;
    REQUIRE(!stream->capture, NOT_SUPPORTED);
    *event = (struct CUevent_st){stream, stream->queue.added + 1};
    return enqueue(stream, (struct work){TASK, .size = sizeof event, .task = stamp}, &event);
}

static void catch_up(const void *payload) {
    const struct CUevent_st *event = payload;
    drain_up_to(event->stream, event->place);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ON_STREAM;
    REQUIRE(!stream->capture && !flags && event->stream, NOT_SUPPORTED);
    return enqueue(stream, (struct work){TASK, .size = sizeof *event, .task = catch_up}, event);
}

CUresult cuEventSynchronize(CUevent event) { return cuStreamSynchronize(event->stream); }

#undef cuEventElapsedTime /* The header prefers a newer name, which drivers before release 570 lack. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    IN_CONTEXT;
    REQUIRE(start->seconds && end->seconds, NOT_READY);
    return *milliseconds = 1000 * (end->seconds - start->seconds), 0;
}

/* Memory */

static void *new_block(size_t size, CUcontext context) {
    struct block *block = malloc(sizeof *block);
    *block = (struct block){aligned_alloc(256, (size + 255) / 256 * 256), size, context, blocks};
    blocks = block;
    standin_allocations++;
    return memset(block->start, SIM_POISON, size);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    IN_CONTEXT;
    UNCAPTURED(THREAD);
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(size <= MEMORY - CURRENT->used, OUT_OF_MEMORY);
    CURRENT->used += size;
    if (CURRENT->used > standin_peak_bytes) standin_peak_bytes = CURRENT->used;
    return *address = (CUdeviceptr)new_block(size, CURRENT), 0;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    IN_CONTEXT;
    UNCAPTURED(THREAD);
    REQUIRE(size, INVALID_VALUE);
    return *address = new_block(size, NULL), 0;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    UNCAPTURED(THREAD);
    drain_all();
    for (struct block **link = &blocks, *block; (block = *link); link = &block->next)
        if (block->start == (char *)address && block->context == CURRENT) {
            *link = block->next;
            CURRENT->used -= block->size;
            return free(block->start), free(block), 0;
        }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
    IN_CONTEXT;
    return *unused = (*total = MEMORY) - CURRENT->used, 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    INITIALISED;
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, NOT_SUPPORTED);
    for (int card = 0; card < CARDS; card++)
        if (find((void *)address, 0, &contexts[card])) return *(int *)value = card, 0;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ON_STREAM;
    REQUIRE(find((void *)to, size, CURRENT), INVALID_VALUE);
    REQUIRE(find(from, size, NULL) || is_uncaptured(stream), STREAM_CAPTURE_UNSUPPORTED);
    standin_uploaded += size;
    return enqueue(stream, (struct work){COPY, (void *)to, from, size}, find(from, size, NULL) ? NULL : from);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ON_STREAM;
    REQUIRE(find((void *)from, size, CURRENT), INVALID_VALUE);
    REQUIRE(find(to, size, NULL) || is_uncaptured(stream), STREAM_CAPTURE_UNSUPPORTED);
    standin_downloaded += size;
    return enqueue(stream, (struct work){COPY, to, (void *)from, size}, NULL);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ON_STREAM;
    REQUIRE(find((void *)to, size, CURRENT) && find((void *)from, size, CURRENT), INVALID_VALUE);
    return enqueue(stream, (struct work){COPY, (void *)to, (void *)from, size}, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    ON_STREAM;
    REQUIRE(find((void *)to, size, CURRENT), INVALID_VALUE);
    return enqueue(stream, (struct work){FILL, (void *)to, NULL, size, byte}, NULL);
}

/* Modules and launches */

static unsigned long long field(const char *image, int offset, int size) {
    unsigned long long value = 0;
    return memcpy(&value, image + offset, size), value;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    UNCAPTURED(THREAD);
    size_t size;
    int major, minor;
    if (memcmp(image, "\177ELF", 4) == 0) {
        int new_layout = field(image, 8, 1) >= 8; /* Of the ELF header's flags. */
        int architecture = field(image, new_layout ? 49 : 48, 1);
        REQUIRE(architecture / 10 == ARCHITECTURE / 10 && architecture <= ARCHITECTURE, NO_BINARY_FOR_GPU);
        REQUIRE(!memmem(image, field(image, 40, 8), "release 13.", 11) || VERSION >= 13000, INVALID_IMAGE);
        size = field(image, 40, 8); /* The names lie before the section headers. */
    } else {
        const char *release = strstr(image, "release ");
        REQUIRE(release && sscanf(release, "release %d.%d", &major, &minor) == 2, INVALID_PTX);
        REQUIRE(1000 * major + 10 * minor <= VERSION, UNSUPPORTED_PTX_VERSION);
        size = strlen(image);
    }
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){memcpy(malloc(size), image, size), size, CURRENT};
    return 0;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
    for (unsigned place = 0; place < count; place++)
        if (options[place] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
            options[place] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[place] = 0;
    return cuModuleLoadData(module, image);
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(module->context == CURRENT, INVALID_HANDLE);
    REQUIRE(memmem(module->image, module->size, name, strlen(name)), NOT_FOUND);
    for (CUfunction function = functions; function; function = function->next)
        if (strcmp(function->name, name) == 0) return *found = function, 0;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    ON_STREAM;
    const struct sim_kernel *kernel = function->kernel;
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && !shared_bytes && !parameters, NOT_SUPPORTED);
    REQUIRE(grid_x && grid_x <= SIM_BLOCKS && block_x && block_x <= kernel->max_threads, INVALID_VALUE);
    REQUIRE(extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE &&
                extra[4] == CU_LAUNCH_PARAM_END, INVALID_VALUE);
    size_t size = *(size_t *)extra[3];
    REQUIRE(size == 8 * (strlen(kernel->access) + kernel->scalars), INVALID_VALUE);
    REQUIRE(size <= 8 * SIM_PARAMETERS, INVALID_VALUE);
    standin_launches += !stream->capture;
    struct work work = {LAUNCH, .size = size, .function = function, .blocks = grid_x, .threads = block_x};
    return enqueue(stream, work, extra[1]);
}
