/* Stand-ins for cuBLAS and cuDNN on the stand-in driver.

   They compute with plain loops, when the stream gets that far, and refuse what the manuals forbid and what
   would not repeat bit for bit. Where a call allows a narrower format they round to it, as a card may.
   The numbers are NVIDIA's, written out so that the tests need none of its large wheels. */

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

#define REQUIRE(condition, status) if (!(condition)) return status
#define UNLESS_PLANTED(status) REQUIRE(!standin_refuses(__func__), status)
#define EACH(counter, count) for (long long counter = 0; counter < (count); counter++)

struct handle { void *stream, *workspace; int math; };

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static float narrowed(float value, int dropped_bits) {
    unsigned bits;
    memcpy(&bits, &value, 4);
    bits = bits >> dropped_bits << dropped_bits;
    return memcpy(&value, &bits, 4), value;
}

/* The types of elements, by cuBLAS's numbers. */
enum { SINGLE = 0, DOUBLE = 1, HALF = 2, BFLOAT = 14 };
static int size_of(int type) { return type == DOUBLE ? 8 : type == SINGLE ? 4 : 2; }

static double fetch(int type, const void *start, long long index, int dropped_bits) {
    if (type == DOUBLE) return ((double *)start)[index];
    if (type == SINGLE) return narrowed(((float *)start)[index], dropped_bits);
    unsigned bits = ((unsigned short *)start)[index], exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (type == BFLOAT) return (union { unsigned bits; float value; }){bits << 16}.value;
    double size = exponent ? (1024.0 + fraction) * (1u << exponent) * 0x1p-25 : fraction * 0x1p-24;
    return (bits >> 15 ? -1 : 1) * (exponent < 31 ? size : fraction ? NAN : INFINITY);
}

static void store(int type, void *start, long long index, double value) {
    unsigned bits = (union { float value; unsigned bits; }){value == value ? value : NAN}.bits;
    if (type == DOUBLE) ((double *)start)[index] = value;
    else if (type == SINGLE) ((float *)start)[index] = value;
    else ((unsigned short *)start)[index] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static int overlap(const char *a, size_t a_size, const char *b, size_t b_size) {
    return a < b + b_size && b < a + a_size;
}

/* The real libraries crash or refuse their work if a name leads to a part of another release. */
static int finds_its_part(const char *name) { return *(int *)dlsym(dlopen(name, RTLD_NOW), "standin_part_fits"); }

/* cuBLAS */

enum { BLAS_NOT_INITIALISED = 1, BLAS_INVALID = 7, BLAS_FAILED = 13, BLAS_UNSUPPORTED = 15 };

struct matrix { const char *start; int transposed, pitch; long long stride; int type; };
struct gemm { struct matrix a, b, c; int m, n, k, batches, dropped_bits; void *workspace; };

int cublasGetProperty(int which, int *value) { UNLESS_PLANTED(BLAS_INVALID); return *value = which ? 1 : 13, 0; }
const char *cublasGetStatusString(int status) { return "the stand-in refuses this"; }

int cublasCreate_v2(struct handle **handle) {
    UNLESS_PLANTED(BLAS_NOT_INITIALISED);
    REQUIRE(finds_its_part("libcublasLt.so.13"), BLAS_NOT_INITIALISED);
    REQUIRE(standin_may_allocate(), BLAS_NOT_INITIALISED);
    return *handle = calloc(1, sizeof **handle), 0;
}

int cublasSetStream_v2(struct handle *handle, void *stream) { return handle->stream = stream, handle->workspace = 0, 0; }
int cublasSetMathMode(struct handle *handle, int math) { return handle->math = math, 0; }

int cublasSetWorkspace_v2(struct handle *handle, void *workspace, size_t size) {
    REQUIRE((size_t)workspace % 256 == 0 && size >= 16 << 10 && standin_owns(workspace, size), BLAS_INVALID);
    return handle->workspace = workspace, 0;
}

static long long place(struct matrix matrix, long long batch, long long row, long long column) {
    return batch * matrix.stride + (matrix.transposed ? column + row * matrix.pitch : row + column * matrix.pitch);
}

static void multiply(const void *payload) {
    const struct gemm *call = payload;
    struct matrix a = call->a, b = call->b, c = call->c;
    memset(call->workspace, 0xff, 16 << 10);
    EACH(batch, call->batches) EACH(i, call->m) EACH(j, call->n) {
        double sum = 0;
        EACH(k, call->k)
            sum += fetch(a.type, a.start, place(a, batch, i, k), call->dropped_bits) *
                   fetch(b.type, b.start, place(b, batch, k, j), call->dropped_bits);
        store(c.type, (char *)c.start, place(c, batch, i, j), sum);
    }
}

/* In bytes, or 0 if the matrix is not well formed. */
static size_t reach(const struct gemm *call, struct matrix matrix, int rows, int columns) {
    size_t size = (place(matrix, call->batches - 1, rows - 1, columns - 1) + 1) * size_of(matrix.type);
    return matrix.pitch >= (matrix.transposed ? columns : rows) && standin_owns(matrix.start, size) ? size : 0;
}

int cublasGemmStridedBatchedEx(struct handle *handle, int turn_a, int turn_b, int m, int n, int k,
                               const void *alpha, const void *a, int a_type, int a_pitch, long long a_stride,
                               const void *b, int b_type, int b_pitch, long long b_stride, const void *beta,
                               void *c, int c_type, int c_pitch, long long c_stride, int batches, int compute,
                               int algorithm) {
    struct gemm call = {{a, turn_a, a_pitch, a_stride, a_type}, {b, turn_b, b_pitch, b_stride, b_type},
                        {c, 0, c_pitch, c_stride, c_type}, m, n, k, batches, 0, handle->workspace};
    UNLESS_PLANTED(BLAS_UNSUPPORTED);
    int oldest = compute == 74 || a_type == HALF ? 70 : compute > 74 || a_type == BFLOAT ? 80 : 0;
    REQUIRE(a_type == b_type && algorithm == -1, BLAS_UNSUPPORTED);
    if (a_type == DOUBLE) {
        REQUIRE(c_type == DOUBLE && compute == 70, BLAS_UNSUPPORTED);
    } else if (a_type == SINGLE) {
        REQUIRE(c_type == SINGLE && (compute == 68 || compute == 74 || compute == 75 || compute == 77), BLAS_UNSUPPORTED);
    } else { /* Without math mode 16, parts of a sum may be added up in a narrow result's format. */
        REQUIRE((a_type == HALF || a_type == BFLOAT) && compute == 68, BLAS_UNSUPPORTED);
        REQUIRE(c_type == SINGLE || (c_type == BFLOAT && a_type == BFLOAT && handle->math == 16), BLAS_UNSUPPORTED);
    }
    REQUIRE(setting("STANDIN_ARCHITECTURE", 86) >= oldest && handle->workspace, BLAS_UNSUPPORTED);
    REQUIRE(fetch(compute == 70, alpha, 0, 0) == 1 && fetch(compute == 70, beta, 0, 0) == 0, BLAS_UNSUPPORTED);
    REQUIRE(m > 0 && n > 0 && k > 0 && batches > 0 && (turn_a | turn_b | 1) == 1, BLAS_INVALID);
    size_t a_size = reach(&call, call.a, m, k), b_size = reach(&call, call.b, k, n);
    size_t c_size = reach(&call, call.c, m, n);
    REQUIRE(a_size && b_size && c_size, BLAS_INVALID);
    REQUIRE(!overlap(a, a_size, c, c_size) && !overlap(b, b_size, c, c_size), BLAS_INVALID);
    call.dropped_bits = compute == 75 ? 16 : oldest ? 13 : 0;
    standin_products++, standin_on_tensor_cores += oldest > 0;
    return standin_enqueue(handle->stream, multiply, &call, sizeof call) ? BLAS_FAILED : 0;
}

int cublasGemmEx(struct handle *handle, int turn_a, int turn_b, int m, int n, int k, const void *alpha,
                 const void *a, int a_type, int a_pitch, const void *b, int b_type, int b_pitch,
                 const void *beta, void *c, int c_type, int c_pitch, int compute, int algorithm) {
    UNLESS_PLANTED(BLAS_UNSUPPORTED);
    return cublasGemmStridedBatchedEx(handle, turn_a, turn_b, m, n, k, alpha, a, a_type, a_pitch, 0, b, b_type,
                                      b_pitch, 0, beta, c, c_type, c_pitch, 0, 1, compute, algorithm);
}

/* cuDNN. STANDIN_CUDNN_WORKSPACE is what all algorithms but number 0 need, in bytes; or -1 if they are
   unsupported. STANDIN_CUDNN_RANKING has a digit for each algorithm, in the order of its heuristics. */

enum { DNN_NOT_INITIALISED = 1001, DNN_INVALID = 2000, DNN_UNSUPPORTED = 3000, DNN_FAILED = 5000 };

struct tensor { long long n, c, h, w; int type; };
struct convolution { int stride[2], dilation[2], groups, math, padding[2]; };
struct pass {
    struct tensor x, w, y;
    struct convolution how;
    void *images, *filters, *outputs;
    enum { FORWARD, FOR_FILTERS, FOR_IMAGES } way;
    void *workspace;
    size_t workspace_size;
};

size_t cudnnGetVersion(void) { return 91200; }
size_t cudnnGetCudartVersion(void) { return setting("STANDIN_CUDNN_CUDA", 13000); }
const char *cudnnGetErrorString(int status) { return "the stand-in refuses this"; }

int cudnnCreate(struct handle **handle) {
    UNLESS_PLANTED(DNN_NOT_INITIALISED);
    REQUIRE(finds_its_part("libcudnn_graph.so.9") && finds_its_part("libcudnn_cnn.so.9"), DNN_NOT_INITIALISED);
    REQUIRE(standin_may_allocate(), DNN_NOT_INITIALISED);
    return *handle = calloc(1, sizeof **handle), 0;
}

int cudnnSetStream(struct handle *handle, void *stream) { return handle->stream = stream, 0; }

#define DESCRIPTOR(Kind, type) \
    int cudnnCreate##Kind##Descriptor(struct type **made) { return *made = calloc(1, sizeof **made), 0; } \
    int cudnnDestroy##Kind##Descriptor(struct type *made) { return memset(made, 0, sizeof *made), 0; }
DESCRIPTOR(Tensor, tensor)
DESCRIPTOR(Filter, tensor)
DESCRIPTOR(Convolution, convolution)

int cudnnSetTensor4dDescriptor(struct tensor *tensor, int layout, int type, int n, int c, int h, int w) {
    REQUIRE(n > 0 && c > 0 && h > 0 && w > 0, DNN_INVALID);
    REQUIRE(layout == 1 && (!type || (type == 9 && setting("STANDIN_ARCHITECTURE", 86) >= 80)), DNN_UNSUPPORTED);
    return *tensor = (struct tensor){n, c, h, w, type ? BFLOAT : SINGLE}, 0;
}

int cudnnSetFilter4dDescriptor(struct tensor *filter, int type, int layout, int k, int c, int h, int w) {
    return cudnnSetTensor4dDescriptor(filter, layout, type, k, c, h, w);
}

int cudnnSetConvolution2dDescriptor(struct convolution *how, int pad_h, int pad_w, int stride_h, int stride_w,
                                    int dilation_h, int dilation_w, int mode, int type) {
    REQUIRE(stride_h > 0 && stride_w > 0 && dilation_h > 0 && dilation_w > 0 && pad_h >= 0 && pad_w >= 0, DNN_INVALID);
    REQUIRE(mode == 1 && type == 0, DNN_UNSUPPORTED);
    return *how = (struct convolution){{stride_h, stride_w}, {dilation_h, dilation_w}, 1, 0, {pad_h, pad_w}}, 0;
}

int cudnnSetConvolutionGroupCount(struct convolution *how, int groups) { return how->groups = groups, 0; }
int cudnnSetConvolutionMathType(struct convolution *how, int math) { return how->math = math, 0; }

static size_t count(struct tensor t) { return t.n * t.c * t.h * t.w; }
static size_t at(struct tensor t, long long n, long long c, long long h, long long w) {
    return ((n * t.h + h) * t.w + w) * t.c + c;
}
static int uses_tf32(struct convolution how) { return how.math != 3 && setting("STANDIN_ARCHITECTURE", 86) >= 80; }

static void convolve(const void *payload) {
    const struct pass *call = payload;
    struct tensor x = call->x, w = call->w, y = call->y;
    struct convolution how = call->how;
    int dropped = uses_tf32(how) ? 13 : 0;
    size_t results = count((struct tensor[]){y, w, x}[call->way]);
    double *sums = calloc(results, sizeof *sums);
    memset(call->workspace, 0xff, call->workspace_size < 1 << 16 ? call->workspace_size : 1 << 16);
    void *starts[] = {call->outputs, call->filters, call->images};
    EACH(n, y.n) EACH(k, y.c) EACH(row, y.h) EACH(column, y.w) EACH(c, w.c) EACH(i, w.h) EACH(j, w.w) {
        long long down = row * how.stride[0] + i * how.dilation[0] - how.padding[0];
        long long across = column * how.stride[1] + j * how.dilation[1] - how.padding[1];
        if (down < 0 || down >= x.h || across < 0 || across >= x.w) continue;
        long long channel = k / (y.c / how.groups) * w.c + c;
        size_t places[] = {at(y, n, k, row, column), at(w, k, c, i, j), at(x, n, channel, down, across)};
        double term = 1;
        EACH(tensor, 3) term *= tensor == call->way ? 1 : fetch(x.type, starts[tensor], places[tensor], dropped);
        sums[places[call->way]] += term;
    }
    EACH(result, results) store(x.type, starts[call->way], result, sums[result]);
    free(sums);
}

static int query(struct pass call, int algorithm, size_t *needed) {
    struct tensor x = call.x, w = call.w, y = call.y;
    struct convolution how = call.how;
    REQUIRE(x.n && how.groups && x.n == y.n && x.c == w.c * how.groups && y.c == w.n, DNN_INVALID);
    REQUIRE(y.c % how.groups == 0 && x.type == w.type && x.type == y.type, DNN_INVALID);
    REQUIRE(y.h == 1 + (x.h + 2 * how.padding[0] - (w.h - 1) * how.dilation[0] - 1) / how.stride[0], DNN_INVALID);
    REQUIRE(y.w == 1 + (x.w + 2 * how.padding[1] - (w.w - 1) * how.dilation[1] - 1) / how.stride[1], DNN_INVALID);
    /* Math type 2 may round the result too. */
    REQUIRE(algorithm < 8 - (int)call.way && (call.way == FOR_IMAGES || algorithm != 3 + call.way) && how.math != 2, DNN_UNSUPPORTED);
    REQUIRE(!call.way || how.dilation[0] * how.dilation[1] == 1, DNN_UNSUPPORTED + 2);
    int wanted = algorithm ? setting("STANDIN_CUDNN_WORKSPACE", 4096) : 0;
    REQUIRE(wanted >= 0, DNN_UNSUPPORTED + 2);
    return *needed = wanted, 0;
}

static int is_repeatable(struct pass call, int algorithm) {
    return !call.way || (algorithm && (call.way == FOR_IMAGES || algorithm != 3));
}

struct ranking { int algorithm, status; float time; size_t memory; int is_repeatable, math, reserved[3]; };

static int rank(struct pass call, int room, int *count, struct ranking *rankings) {
    const char *order = getenv("STANDIN_CUDNN_RANKING") ? getenv("STANDIN_CUDNN_RANKING") : "3410";
    for (*count = 0; *count < room && order[*count]; ++*count) {
        struct ranking *next = rankings + *count;
        *next = (struct ranking){order[*count] - '0', .time = -1, .math = call.how.math};
        next->status = query(call, next->algorithm, &next->memory);
        next->is_repeatable = is_repeatable(call, next->algorithm);
    }
    return 0;
}

static int start(struct handle *handle, struct pass call, int algorithm, const float *alpha, const float *beta) {
    size_t needed, unit = size_of(call.x.type);
    size_t sizes[] = {unit * count(call.x), unit * count(call.w), unit * count(call.y), call.workspace_size};
    const char *starts[] = {(char *)call.images, (char *)call.filters, (char *)call.outputs, call.workspace};
    int status = query(call, algorithm, &needed), written = 2 - call.way;
    REQUIRE(!status, status);
    REQUIRE(is_repeatable(call, algorithm), DNN_UNSUPPORTED);
    REQUIRE(*alpha == 1 && *beta == 0 && needed <= call.workspace_size, DNN_UNSUPPORTED);
    EACH(k, 4) {
        REQUIRE((size_t)starts[k] % 16 == 0 && standin_owns(starts[k], sizes[k]), DNN_INVALID);
        REQUIRE(k == written || !overlap(starts[k], sizes[k], starts[written], sizes[written]), DNN_INVALID);
    }
    standin_algorithm = algorithm;
    standin_convolutions++, standin_on_tensor_cores += uses_tf32(call.how);
    return standin_enqueue(handle->stream, convolve, &call, sizeof call) ? DNN_FAILED : 0;
}

int cudnnGetConvolutionForwardAlgorithm_v7(struct handle *handle, struct tensor *x, struct tensor *w,
                                           struct convolution *how, struct tensor *y, int room, int *count,
                                           struct ranking *rankings) {
    UNLESS_PLANTED(DNN_UNSUPPORTED);
    return rank((struct pass){*x, *w, *y, *how}, room, count, rankings);
}

int cudnnGetConvolutionBackwardFilterAlgorithm_v7(struct handle *handle, struct tensor *x, struct tensor *y,
                                                  struct convolution *how, struct tensor *w, int room,
                                                  int *count, struct ranking *rankings) {
    UNLESS_PLANTED(DNN_UNSUPPORTED);
    return rank((struct pass){*x, *w, *y, *how, .way = FOR_FILTERS}, room, count, rankings);
}

int cudnnGetConvolutionForwardWorkspaceSize(struct handle *handle, struct tensor *x, struct tensor *w,
                                            struct convolution *how, struct tensor *y, int algorithm,
                                            size_t *needed) {
    UNLESS_PLANTED(DNN_UNSUPPORTED);
    return query((struct pass){*x, *w, *y, *how}, algorithm, needed);
}

int cudnnGetConvolutionBackwardFilterWorkspaceSize(struct handle *handle, struct tensor *x, struct tensor *y,
                                                   struct convolution *how, struct tensor *w, int algorithm,
                                                   size_t *needed) {
    UNLESS_PLANTED(DNN_UNSUPPORTED);
    return query((struct pass){*x, *w, *y, *how, .way = FOR_FILTERS}, algorithm, needed);
}

int cudnnConvolutionForward(struct handle *handle, const void *alpha, struct tensor *x, void *images,
                            struct tensor *w, void *filters, struct convolution *how, int algorithm,
                            void *workspace, size_t size, const void *beta, struct tensor *y, void *outputs) {
    UNLESS_PLANTED(DNN_FAILED);
    struct pass call = {*x, *w, *y, *how, images, filters, outputs, FORWARD, workspace, size};
    return start(handle, call, algorithm, alpha, beta);
}

int cudnnConvolutionBackwardFilter(struct handle *handle, const void *alpha, struct tensor *x, void *images,
                                   struct tensor *y, void *outputs, struct convolution *how, int algorithm,
                                   void *workspace, size_t size, const void *beta, struct tensor *w,
                                   void *filters) {
    UNLESS_PLANTED(DNN_FAILED);
    struct pass call = {*x, *w, *y, *how, images, filters, outputs, FOR_FILTERS, workspace, size};
    return start(handle, call, algorithm, alpha, beta);
}

int cudnnGetConvolutionBackwardDataAlgorithm_v7(struct handle *handle, struct tensor *w, struct tensor *y,
                                                struct convolution *how, struct tensor *x, int room, int *count,
                                                struct ranking *rankings) {
    UNLESS_PLANTED(DNN_UNSUPPORTED);
    return rank((struct pass){*x, *w, *y, *how, .way = FOR_IMAGES}, room, count, rankings);
}

int cudnnGetConvolutionBackwardDataWorkspaceSize(struct handle *handle, struct tensor *w, struct tensor *y,
                                                 struct convolution *how, struct tensor *x, int algorithm,
                                                 size_t *needed) {
    UNLESS_PLANTED(DNN_UNSUPPORTED);
    return query((struct pass){*x, *w, *y, *how, .way = FOR_IMAGES}, algorithm, needed);
}

int cudnnConvolutionBackwardData(struct handle *handle, const void *alpha, struct tensor *w, void *filters,
                                 struct tensor *y, void *outputs, struct convolution *how, int algorithm,
                                 void *workspace, size_t size, const void *beta, struct tensor *x, void *images) {
    UNLESS_PLANTED(DNN_FAILED);
    struct pass call = {*x, *w, *y, *how, images, filters, outputs, FOR_IMAGES, workspace, size};
    return start(handle, call, algorithm, alpha, beta);
}
