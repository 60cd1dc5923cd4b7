/* CUDA's language, for a CPU's C++ compiler. It follows machine.h, and library.h follows it.

   Kernels are plain CUDA C and need no macro of ours. translation.py turns each pointer type `T *`, in
   declarations and casts alike, into sim::Pointer<T>, which knows its buffer and checks every access.

   A kernel must
   - take pointers and then `long long`s, and use only the x axis of its grid and block;
   - declare one name in each pointer or __shared__ declaration, and not apply sizeof to a shared array;
   - mark the buffers that it only reads `const` (the others are copied, to compare the two orders);
   - reach each __syncthreads with its whole block, and each __syncwarp or shuffle with its whole warp
     and a full mask: no thread may have returned;
   - give the same bytes in whatever order its threads run. Only a buffer that meets atomicCAS or
     atomicExch may differ, so claim the status with `atomicCAS(status, 0, n) == 0`, then store details.

   Reported, as a KernelFault: a grid, block, parameter list or shared memory beyond CUDA's limits or the
   kernel's __launch_bounds__; an access outside its own buffer or shared array; a misaligned access; a
   divergent barrier; results that differ when blocks and threads run backwards; on x86-64, an integer
   division by zero. Unwritten global and shared memory reads as 0xff bytes, so as NaN.

   `&buffer[i]` counts as an access, so write `buffer + i` for an address that may lie outside. Overruns of
   local arrays are not seen. A plain cast of an out-of-range float to an integer follows the CPU, while
   __float2int_rz and its kin saturate, as on a GPU. */

#define __global__ inline __attribute__((always_inline))
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __restrict__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define SIM_INLINE inline __attribute__((always_inline))

typedef __SIZE_TYPE__ size_t;

namespace {

struct uint3 {
    unsigned x, y, z;
} threadIdx, blockIdx, blockDim = {1, 1, 1}, gridDim = {1, 1, 1};
constexpr int warpSize = SIM_WARP;

namespace sim {

sim_machine *machine;

template <class T> struct Pointer;

/* What `pointer[i]` is: a checked reference, or for a row of an array, a pointer to its start. */
template <class T> struct Element {
    static SIM_INLINE T &at(char *start, long long size, long long offset) {
        size_t address = (size_t)start + offset;
        if (__builtin_expect(offset < 0 || offset > size - (long long)sizeof(T) || address % alignof(T), 0))
            machine->bad_access(start, size, offset, sizeof(T));
#ifdef SIM_COUNTING
        if (machine->accessed) machine->accessed(start, size, offset, sizeof(T));
#endif
        return *(T *)address;
    }
    static SIM_INLINE T &whole(char *start, long long) { return *(T *)start; }
};

template <class T, size_t N> struct Element<T[N]> {
    static SIM_INLINE Pointer<T> at(char *start, long long size, long long offset) {
        return {start, size, offset};
    }
    static SIM_INLINE Pointer<T> whole(char *start, long long size) { return {start, size, 0}; }
};

template <class T> struct Pointer {
    char *start;
    long long size, offset;

    Pointer() = default;
    SIM_INLINE Pointer(char *start, long long size, long long offset)
        : start(start), size(size), offset(offset) {}
    SIM_INLINE Pointer(sim_region region) : Pointer(region.start, region.size, 0) {}
    template <class U>
    SIM_INLINE Pointer(Pointer<U> other) : Pointer(other.start, other.size, other.offset) {}
    template <class U> SIM_INLINE Pointer(U *bare) : Pointer(machine->region_of((const void *)bare)) {
        offset = (size_t)bare - (size_t)start;
    }

    SIM_INLINE decltype(auto) operator[](long long index) const {
        return Element<T>::at(start, size, offset + index * (long long)sizeof(T));
    }
    SIM_INLINE decltype(auto) operator*() const { return (*this)[0]; }
    SIM_INLINE T *operator->() const { return &(*this)[0]; }
    SIM_INLINE Pointer &operator+=(long long count) { return offset += count * (long long)sizeof(T), *this; }
    SIM_INLINE Pointer &operator-=(long long count) { return *this += -count; }
    SIM_INLINE Pointer &operator++() { return *this += 1; }
    SIM_INLINE Pointer operator++(int) { return ++*this - 1; }
    SIM_INLINE Pointer operator+(long long count) const { return Pointer(*this) += count; }
    SIM_INLINE Pointer operator-(long long count) const { return *this + -count; }

    /* `(size_t)pointer % 16` is how a kernel tests alignment. */
    SIM_INLINE size_t address() const { return (size_t)start + offset; }
    SIM_INLINE explicit operator unsigned long() const { return address(); }
    SIM_INLINE explicit operator unsigned long long() const { return address(); }
    SIM_INLINE explicit operator long long() const { return address(); }
    SIM_INLINE bool operator==(Pointer other) const { return address() == other.address(); }
    SIM_INLINE bool operator!=(Pointer other) const { return address() != other.address(); }
    SIM_INLINE bool operator<(Pointer other) const { return address() < other.address(); }
};

SIM_INLINE sim_region buffer(int place) { return machine->buffer(place); }

/* A __shared__ variable. It gets no more alignment than it asks for, since a GPU promises no more. */
template <class T, size_t requested> struct Shared {
    static constexpr size_t alignment = requested > alignof(T) ? requested : alignof(T);
    alignas(2 * alignment) char bytes[alignment + sizeof(T)];
    unsigned long long block_serial;

    SIM_INLINE decltype(auto) share() {
        if (block_serial != machine->block_serial) {
            block_serial = machine->block_serial;
            machine->declare_shared(bytes + alignment, sizeof(T));
        }
        return Element<T>::whole(bytes + alignment, sizeof(T));
    }
};

template <class Body> SIM_INLINE void run_grid(Body body) {
    sim_machine &state = *machine;
    gridDim.x = state.blocks;
    const unsigned threads = blockDim.x = state.threads;
    const bool backwards = state.backwards;
    for (unsigned turn = 0; turn < state.visits; turn++) {
        state.block_serial++;
        state.block = blockIdx.x = sim_block(&state, turn);
        for (unsigned thread = 0; thread < threads; thread++) {
            state.thread = threadIdx.x = backwards ? threads - 1 - thread : thread;
            body();
        }
    }
}

template <class Body> SIM_INLINE void run_thread(Body body) {
    gridDim.x = machine->blocks;
    blockDim.x = machine->threads;
    blockIdx.x = machine->block;
    threadIdx.x = machine->thread;
    body();
}

SIM_INLINE void wait(sim_wait kind, int site) {
    machine->wait(kind, site);
    threadIdx.x = machine->thread;
}

SIM_INLINE void sync_warp(int site, unsigned mask = ~0u) {
    if (mask != ~0u) machine->fail("uses the partial warp mask %#x, which is not simulated", mask);
    wait(SIM_AT_WARP_BARRIER, site);
}

enum Shuffle { INDEXED, UP, DOWN, XOR };

template <Shuffle kind, class T>
T shuffle(int site, unsigned mask, T value, int operand, int width = SIM_WARP) {
    static_assert(sizeof(T) <= sizeof machine->lanes[0][0], "only numbers can be shuffled");
    unsigned long long *row = machine->lanes[machine->row];
    const int lane = threadIdx.x % SIM_WARP, first = lane & -width;
    __builtin_memcpy(row + lane, &value, sizeof value);
    sync_warp(site, mask);
    int source = kind == INDEXED ? first + (operand & (width - 1))
                 : kind == UP    ? lane - operand
                 : kind == DOWN  ? lane + operand
                                 : lane ^ operand;
    if (source >= first + width || source < (kind == XOR ? 0 : first)) return value;
    if (threadIdx.x - lane + source < blockDim.x)
        __builtin_memcpy(&value, row + source, sizeof value);
    else
        __builtin_memset(&value, SIM_POISON, sizeof value);
    return value;
}

}  // namespace sim
}  // namespace

/* Each call has a number of its own, which tells one barrier from another. */
#define __syncthreads() sim::wait(SIM_AT_BLOCK_BARRIER, __COUNTER__)
#define __syncwarp(...) sim::sync_warp(__COUNTER__ __VA_OPT__(, ) __VA_ARGS__)
#define __shfl_sync(...) sim::shuffle<sim::INDEXED>(__COUNTER__, __VA_ARGS__)
#define __shfl_up_sync(...) sim::shuffle<sim::UP>(__COUNTER__, __VA_ARGS__)
#define __shfl_down_sync(...) sim::shuffle<sim::DOWN>(__COUNTER__, __VA_ARGS__)
#define __shfl_xor_sync(...) sim::shuffle<sim::XOR>(__COUNTER__, __VA_ARGS__)
