/* CUDA's built-in types and functions. It follows kernel.h. Mathematics comes from the host's libm, so
   its last bits differ from a GPU's. */

#define SIM_VECTORS(name, T)                                                                             \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                                   \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                        \
    static inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                    \
    static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(char, signed char)
SIM_VECTORS(uchar, unsigned char)
SIM_VECTORS(short, short)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(longlong, long long)
SIM_VECTORS(ulonglong, unsigned long long)
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)

/* Atomics, for only those integer types that CUDA has them for. One thread runs at a time. */

#define SIM_ATOMIC(name, T, result)                                                                      \
    static inline T name(T *address, T value) {                                                          \
        T old = *address;                                                                                \
        *address = result;                                                                               \
        return old;                                                                                      \
    }
#define SIM_ORDERED_ATOMICS(T)                                                                           \
    SIM_ATOMIC(atomicMin, T, value < old ? value : old)                                                  \
    SIM_ATOMIC(atomicMax, T, value > old ? value : old)
#define SIM_ATOMICS(T)                                                                                   \
    SIM_ORDERED_ATOMICS(T)                                                                               \
    SIM_ATOMIC(atomicAdd, T, old + value)                                                                \
    SIM_ATOMIC(atomicAnd, T, old & value)                                                                \
    SIM_ATOMIC(atomicOr, T, old | value)                                                                 \
    SIM_ATOMIC(atomicXor, T, old ^ value)                                                                \
    SIM_ATOMIC(atomicExch, T, (sim::machine->note_contest(address), value))                              \
    static inline T atomicCAS(T *address, T expected, T value) {                                         \
        return atomicExch(address, *address == expected ? value : *address);                             \
    }
SIM_ATOMICS(int)
SIM_ATOMICS(unsigned)
SIM_ATOMICS(unsigned long long)
SIM_ORDERED_ATOMICS(long long)

#define SIM_CHECKED(name)                                                                                \
    template <class T, class... Values> static inline T name(sim::Pointer<T> pointer, Values... values) { \
        return name(&*pointer, values...);                                                               \
    }
template <class T> static inline T __ldg(const T *address) { return *address; }
SIM_CHECKED(__ldg)
SIM_CHECKED(atomicMin)
SIM_CHECKED(atomicMax)
SIM_CHECKED(atomicAdd)
SIM_CHECKED(atomicAnd)
SIM_CHECKED(atomicOr)
SIM_CHECKED(atomicXor)
SIM_CHECKED(atomicExch)
SIM_CHECKED(atomicCAS)
static inline void __threadfence() {}

/* Bits and integers */

#define SIM_BITS(name, To, From)                                                                         \
    static SIM_INLINE To name(From value) {                                                              \
        To bits;                                                                                         \
        __builtin_memcpy(&bits, &value, sizeof bits);                                                    \
        return bits;                                                                                     \
    }
SIM_BITS(__float_as_int, int, float)
SIM_BITS(__float_as_uint, unsigned, float)
SIM_BITS(__int_as_float, float, int)
SIM_BITS(__uint_as_float, float, unsigned)
SIM_BITS(__double_as_longlong, long long, double)
SIM_BITS(__longlong_as_double, double, long long)

#define SIM_TRUNCATE(suffix, To, least, most)                                                            \
    static inline To __double2##suffix##_rz(double x) {                                                  \
        return x <= (double)(least) ? least : x >= (double)(most) ? most : x == x ? (To)x : 0;           \
    }                                                                                                    \
    static inline To __float2##suffix##_rz(float x) { return __double2##suffix##_rz(x); }
SIM_TRUNCATE(int, int, -__INT_MAX__ - 1, __INT_MAX__)
SIM_TRUNCATE(uint, unsigned, 0u, ~0u)
SIM_TRUNCATE(ll, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)
SIM_TRUNCATE(ull, unsigned long long, 0ull, ~0ull)

static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
static inline int __ffs(int x) { return __builtin_ffs(x); }

/* Mathematics. The namespace keeps these apart from the compiler's own idea of libm. */

namespace sim_libm {
extern "C" double j0(double), j1(double), y0(double), y1(double);
}

#define SIM_UNARY(name)                                                                                  \
    SIM_INLINE double name(double x) { return __builtin_##name(x); }                                     \
    SIM_INLINE float name##f(float x) { return __builtin_##name##f(x); }                                 \
    SIM_INLINE float name(float x) { return name##f(x); }
#define SIM_BINARY(name, Second, SecondFloat)                                                            \
    SIM_INLINE double name(double x, Second y) { return __builtin_##name(x, y); }                        \
    SIM_INLINE float name##f(float x, SecondFloat y) { return __builtin_##name##f(x, y); }               \
    SIM_INLINE float name(float x, SecondFloat y) { return name##f(x, y); }
#define SIM_PAIR(name) SIM_BINARY(name, double, float)
#define SIM_DERIVED(name, value)                                                                         \
    inline double name(double x) { return value; }                                                       \
    inline float name##f(float x) { return name((double)x); }                                            \
    inline float name(float x) { return name##f(x); }
#define SIM_EXTREMES(T)                                                                                  \
    SIM_INLINE T min(T a, T b) { return b < a ? b : a; }                                                 \
    SIM_INLINE T max(T a, T b) { return b > a ? b : a; }
#define SIM_FLOATING(T)                                                                                  \
    SIM_INLINE T min(T a, T b) { return fmin(a, b); }                                                    \
    SIM_INLINE T max(T a, T b) { return fmax(a, b); }                                                    \
    SIM_INLINE T abs(T x) { return fabs(x); }                                                            \
    SIM_INLINE bool isnan(T x) { return __builtin_isnan(x); }                                            \
    SIM_INLINE bool isinf(T x) { return __builtin_isinf(x); }                                            \
    SIM_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }                                      \
    SIM_INLINE bool signbit(T x) { return __builtin_signbit(x); }

namespace {

SIM_UNARY(fabs) SIM_UNARY(sqrt) SIM_UNARY(cbrt) SIM_UNARY(erf) SIM_UNARY(erfc)
SIM_UNARY(floor) SIM_UNARY(ceil) SIM_UNARY(trunc) SIM_UNARY(round) SIM_UNARY(rint) SIM_UNARY(nearbyint)
SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(expm1) SIM_UNARY(log) SIM_UNARY(log2) SIM_UNARY(log10)
SIM_UNARY(log1p) SIM_UNARY(lgamma)
SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan) SIM_UNARY(asin) SIM_UNARY(acos) SIM_UNARY(atan)
SIM_UNARY(sinh) SIM_UNARY(cosh) SIM_UNARY(tanh) SIM_UNARY(asinh) SIM_UNARY(acosh) SIM_UNARY(atanh)
SIM_PAIR(atan2) SIM_PAIR(hypot) SIM_PAIR(fmod) SIM_PAIR(remainder)
SIM_PAIR(fmin) SIM_PAIR(fmax) SIM_PAIR(copysign) SIM_PAIR(nextafter)
SIM_BINARY(ldexp, int, int) SIM_BINARY(scalbn, int, int)
SIM_EXTREMES(int) SIM_EXTREMES(unsigned) SIM_EXTREMES(long long) SIM_EXTREMES(unsigned long long)
SIM_FLOATING(float) SIM_FLOATING(double)

/* CUDA's pow and tgamma may miss a whole result, and here they always do. */
template <class T> inline T sim_missed(T exact) {
    return isfinite(exact) && fabs(exact) > 1 && exact == trunc(exact) ? nextafter(exact, T(0)) : exact;
}
inline double pow(double x, double y) { return sim_missed(__builtin_pow(x, y)); }
inline float powf(float x, float y) { return sim_missed(__builtin_powf(x, y)); }
inline double tgamma(double x) { return sim_missed(__builtin_tgamma(x)); }
inline float tgammaf(float x) { return sim_missed(__builtin_tgammaf(x)); }

SIM_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
SIM_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SIM_INLINE float fma(float a, float b, float c) { return fmaf(a, b, c); }
SIM_INLINE int abs(int x) { return x < 0 ? -x : x; }
SIM_INLINE long long abs(long long x) { return x < 0 ? -x : x; }
SIM_INLINE long long llabs(long long x) { return abs(x); }

constexpr double SIM_SQRT_PI = 1.772453850905516;

/* exp(x * x) * erfc(x), by its asymptotic series where the factors overflow. */
inline double sim_erfcx(double x) {
    if (!(x > 12)) return exp(x * x) * erfc(x);
    double sum = 1, term = 1;
    for (int k = 1; k < 16; k++) sum += term *= (0.5 - k) / (x * x);
    return sum / (x * SIM_SQRT_PI);
}

/* Newton's method on log(erfc), which is concave, so that it converges from any start. */
inline double sim_erfcinv(double y) {
    if (y > 1) return -sim_erfcinv(2 - y);
    double x = sqrt(-log(y));
    for (int step = 0; step < 12 && y > 0 && y < 1; step++)
        x += (log(sim_erfcx(x)) - x * x - log(y)) * sim_erfcx(x) * SIM_SQRT_PI / 2;
    return fabs(x);
}

inline double sim_erfinv(double y) {
    if (!(fabs(y) < 0.5)) return copysign(sim_erfcinv(1 - fabs(y)), y);
    double x = y;
    for (int step = 0; step < 6; step++) x -= (erf(x) - y) * exp(x * x) * SIM_SQRT_PI / 2;
    return x;
}

SIM_DERIVED(rsqrt, 1 / sqrt(x))
SIM_DERIVED(exp10, __builtin_pow(10.0, x))
SIM_DERIVED(erfcx, sim_erfcx(x))
SIM_DERIVED(erfinv, sim_erfinv(x))
SIM_DERIVED(erfcinv, sim_erfcinv(x))
SIM_DERIVED(j0, sim_libm::j0(x))
SIM_DERIVED(j1, sim_libm::j1(x))
SIM_DERIVED(y0, sim_libm::y0(x))
SIM_DERIVED(y1, sim_libm::y1(x))

}  // namespace
