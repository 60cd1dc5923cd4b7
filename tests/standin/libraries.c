/* Stand-ins for cuBLAS and cuDNN on the stand-in driver.

   They compute with plain loops, when the stream gets that far, and refuse what the manuals forbid and what
   would not repeat bit for bit. Where a call allows a narrower format they round to it, as a card may.
   The numbers are NVIDIA's, written out so that the tests need none of its large wheels. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

#define REQUIRE(condition, status) if (!(condition)) return status
#define UNLESS_PLANTED(status) REQUIRE(!standin_refuses(__func__), status)
#define EACH(counter, count) for (long long counter = 0; counter < (count); counter++)

struct handle { void *stream, *workspace; };

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static float narrowed(float value, int dropped_bits) {
    unsigned bits;
    memcpy(&bits, &value, 4);
    bits = bits >> dropped_bits << dropped_bits;
    return memcpy(&value, &bits, 4), value;
}

static int overlap(const char *a, size_t a_size, const char *b, size_t b_size) {
    return a < b + b_size && b < a + a_size;
}

/* The real libraries crash or refuse their work if a name leads to a part of another release. */
static int finds_its_part(const char *name) { return *(int *)dlsym(dlopen(name, RTLD_NOW), "standin_part_fits"); }

/* cuBLAS */

enum { BLAS_NOT_INITIALISED = 1, BLAS_INVALID = 7, BLAS_FAILED = 13, BLAS_UNSUPPORTED = 15 };

struct matrix { const char *start; int transposed, pitch; long long stride; };
struct gemm { struct matrix a, b, c; int m, n, k, batches, size, dropped_bits; void *workspace; };

int cublasGetProperty(int which, int *value) { UNLESS_PLANTED(BLAS_INVALID); return *value = which ? 1 : 13, 0; }
const char *cublasGetStatusString(int status) { return "the stand-in refuses this"; }

int cublasCreate_v2(struct handle **handle) {
    UNLESS_PLANTED(BLAS_NOT_INITIALISED);
    REQUIRE(finds_its_part("libcublasLt.so.13"), BLAS_NOT_INITIALISED);
    REQUIRE(standin_may_allocate(), BLAS_NOT_INITIALISED);
    return *handle = calloc(1, sizeof **handle), 0;
}

int cublasSetStream_v2(struct handle *handle, void *stream) { return *handle = (struct handle){stream}, 0; }

int cublasSetWorkspace_v2(struct handle *handle, void *workspace, size_t size) {
    REQUIRE((size_t)workspace % 256 == 0 && size >= 16 << 10 && standin_owns(workspace, size), BLAS_INVALID);
    return handle->workspace = workspace, 0;
}

static char *place(struct matrix matrix, long long batch, long long row, long long column, int size) {
    long long within = matrix.transposed ? column + row * matrix.pitch : row + column * matrix.pitch;
    return (char *)matrix.start + (batch * matrix.stride + within) * size;
}

static double element(const struct gemm *call, const char *address) {
    return call->size == 8 ? *(double *)address : narrowed(*(float *)address, call->dropped_bits);
}

static void multiply(const void *payload) {
    const struct gemm *call = payload;
    memset(call->workspace, 0xff, 16 << 10);
    EACH(batch, call->batches) EACH(i, call->m) EACH(j, call->n) {
        double sum = 0;
        EACH(k, call->k)
            sum += element(call, place(call->a, batch, i, k, call->size)) *
                   element(call, place(call->b, batch, k, j, call->size));
        char *result = place(call->c, batch, i, j, call->size);
        if (call->size == 8) *(double *)result = sum;
        else *(float *)result = sum;
    }
}

/* In bytes, or 0 if the matrix is not well formed. */
static size_t reach(const struct gemm *call, struct matrix matrix, int rows, int columns) {
    size_t size = place(matrix, call->batches - 1, rows - 1, columns - 1, call->size) + call->size - matrix.start;
    return matrix.pitch >= (matrix.transposed ? columns : rows) && standin_owns(matrix.start, size) ? size : 0;
}

int cublasGemmStridedBatchedEx(struct handle *handle, int turn_a, int turn_b, int m, int n, int k,
                               const void *alpha, const void *a, int a_type, int a_pitch, long long a_stride,
                               const void *b, int b_type, int b_pitch, long long b_stride, const void *beta,
                               void *c, int c_type, int c_pitch, long long c_stride, int batches, int compute,
                               int algorithm) {
    struct gemm call = {{a, turn_a, a_pitch, a_stride}, {b, turn_b, b_pitch, b_stride}, {c, 0, c_pitch, c_stride},
                        m, n, k, batches, c_type ? 8 : 4, 0, handle->workspace};
    UNLESS_PLANTED(BLAS_UNSUPPORTED);
    int oldest = compute == 74 ? 70 : compute > 74 ? 80 : 0;
    REQUIRE(a_type == c_type && b_type == c_type && algorithm == -1, BLAS_UNSUPPORTED);
    REQUIRE(c_type == 1 ? compute == 70 : !c_type && (compute == 68 || compute == 74 || compute == 75 ||
                                                      compute == 77), BLAS_UNSUPPORTED);
    REQUIRE(setting("STANDIN_ARCHITECTURE", 86) >= oldest && handle->workspace, BLAS_UNSUPPORTED);
    REQUIRE(element(&call, alpha) == 1 && element(&call, beta) == 0, BLAS_UNSUPPORTED);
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

struct tensor { long long n, c, h, w; };
struct convolution { int stride[2], dilation[2], groups, math; };
struct pass {
    struct tensor x, w, y;
    struct convolution how;
    float *images, *filters, *outputs;
    int for_filters;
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
    REQUIRE(layout == 1 && type == 0, DNN_UNSUPPORTED);
    return *tensor = (struct tensor){n, c, h, w}, 0;
}

int cudnnSetFilter4dDescriptor(struct tensor *filter, int type, int layout, int k, int c, int h, int w) {
    return cudnnSetTensor4dDescriptor(filter, layout, type, k, c, h, w);
}

int cudnnSetConvolution2dDescriptor(struct convolution *how, int pad_h, int pad_w, int stride_h, int stride_w,
                                    int dilation_h, int dilation_w, int mode, int type) {
    REQUIRE(stride_h > 0 && stride_w > 0 && dilation_h > 0 && dilation_w > 0, DNN_INVALID);
    REQUIRE(!pad_h && !pad_w && mode == 1 && type == 0, DNN_UNSUPPORTED);
    return *how = (struct convolution){{stride_h, stride_w}, {dilation_h, dilation_w}, 1, 0}, 0;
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
    size_t results = count(call->for_filters ? w : y);
    double *sums = calloc(results, sizeof *sums);
    memset(call->workspace, 0xff, call->workspace_size < 1 << 16 ? call->workspace_size : 1 << 16);
    EACH(n, y.n) EACH(k, y.c) EACH(row, y.h) EACH(column, y.w) EACH(c, w.c) EACH(i, w.h) EACH(j, w.w) {
        long long channel = k / (y.c / how.groups) * w.c + c;
        size_t pixel = at(x, n, channel, row * how.stride[0] + i * how.dilation[0],
                          column * how.stride[1] + j * how.dilation[1]);
        size_t tap = at(w, k, c, i, j), output = at(y, n, k, row, column);
        double other = narrowed(call->for_filters ? call->outputs[output] : call->filters[tap], dropped);
        sums[call->for_filters ? tap : output] += narrowed(call->images[pixel], dropped) * other;
    }
    EACH(result, results) (call->for_filters ? call->filters : call->outputs)[result] = sums[result];
    free(sums);
}

static int query(struct pass call, int algorithm, size_t *needed) {
    struct tensor x = call.x, w = call.w, y = call.y;
    struct convolution how = call.how;
    REQUIRE(x.n && how.groups && x.n == y.n && x.c == w.c * how.groups && y.c == w.n, DNN_INVALID);
    REQUIRE(y.c % how.groups == 0, DNN_INVALID);
    REQUIRE(y.h == 1 + (x.h - (w.h - 1) * how.dilation[0] - 1) / how.stride[0], DNN_INVALID);
    REQUIRE(y.w == 1 + (x.w - (w.w - 1) * how.dilation[1] - 1) / how.stride[1], DNN_INVALID);
    /* Math type 2 may round the result too. */
    REQUIRE(algorithm < (call.for_filters ? 7 : 8) && algorithm != 3 + call.for_filters && how.math != 2, DNN_UNSUPPORTED);
    REQUIRE(!call.for_filters || how.dilation[0] * how.dilation[1] == 1, DNN_UNSUPPORTED + 2);
    int wanted = algorithm ? setting("STANDIN_CUDNN_WORKSPACE", 4096) : 0;
    REQUIRE(wanted >= 0, DNN_UNSUPPORTED + 2);
    return *needed = wanted, 0;
}

static int is_repeatable(struct pass call, int algorithm) { return !call.for_filters || (algorithm && algorithm != 3); }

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
    size_t needed, sizes[] = {4 * count(call.x), 4 * count(call.w), 4 * count(call.y), call.workspace_size};
    const char *starts[] = {(char *)call.images, (char *)call.filters, (char *)call.outputs, call.workspace};
    int status = query(call, algorithm, &needed), written = call.for_filters ? 1 : 2;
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
    return rank((struct pass){*x, *w, *y, *how, .for_filters = 1}, room, count, rankings);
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
    return query((struct pass){*x, *w, *y, *how, .for_filters = 1}, algorithm, needed);
}

int cudnnConvolutionForward(struct handle *handle, const void *alpha, struct tensor *x, void *images,
                            struct tensor *w, void *filters, struct convolution *how, int algorithm,
                            void *workspace, size_t size, const void *beta, struct tensor *y, void *outputs) {
    UNLESS_PLANTED(DNN_FAILED);
    struct pass call = {*x, *w, *y, *how, images, filters, outputs, 0, workspace, size};
    return start(handle, call, algorithm, alpha, beta);
}

int cudnnConvolutionBackwardFilter(struct handle *handle, const void *alpha, struct tensor *x, void *images,
                                   struct tensor *y, void *outputs, struct convolution *how, int algorithm,
                                   void *workspace, size_t size, const void *beta, struct tensor *w,
                                   void *filters) {
    UNLESS_PLANTED(DNN_FAILED);
    struct pass call = {*x, *w, *y, *how, images, filters, outputs, 1, workspace, size};
    return start(handle, call, algorithm, alpha, beta);
}
