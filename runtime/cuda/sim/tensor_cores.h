/* The instructions that a kernel reaches by inline PTX, as the PTX manual defines them. It follows library.h.

   Each is made by a whole warp: the lanes post their registers, wait for each other, and then read. */

namespace {

SIM_INLINE float __expf(float x) { return expf(x); }

namespace sim {

struct Posted { uint4 a; unsigned b[2]; } posted[SIM_THREADS];

inline unsigned word(uint4 words, unsigned place) { return (&words.x)[place]; }
inline unsigned half(unsigned word, unsigned place) { return word >> 16 * place & 0xffff; }
inline float widened(unsigned word, unsigned place) { return __uint_as_float(half(word, place) << 16); }

inline unsigned to_bfloat16(float x) {
    unsigned bits = __float_as_uint(x);
    return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

/* cvt.rn.bf16x2.f32 */
inline unsigned pack_bfloat16(float low, float high) { return to_bfloat16(low) | to_bfloat16(high) << 16; }

inline const Posted *post(Posted own) {
    __syncwarp(); /* The last instruction's readers have finished. */
    posted[threadIdx.x] = own;
    __syncwarp();
    return posted + threadIdx.x / SIM_WARP * SIM_WARP;
}

inline float tf32(unsigned word) { return __uint_as_float(word >> 13 << 13); }

/* mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32, or m16n8k8 for tf32 */
__noinline__ void mma(float &c0, float &c1, float &c2, float &c3, uint4 a, unsigned b0, unsigned b1, bool is_tf32) {
    const Posted *lanes = post({a, {b0, b1}});
    float *sums[] = {&c0, &c1, &c2, &c3};
    for (unsigned place = 0, lane = threadIdx.x % SIM_WARP; place < 4; place++) {
        unsigned row = lane / 4 + place / 2 * 8, column = lane % 4 * 2 + place % 2;
        double total = *sums[place];
        for (unsigned k = 0; k < 8 && is_tf32; k++)
            total += (double)tf32(word(lanes[row % 8 * 4 + k % 4].a, row / 8 + k / 4 * 2)) *
                     tf32(lanes[column * 4 + k % 4].b[k / 4]);
        for (unsigned k = 0; k < 16 && !is_tf32; k++)
            total += (double)widened(word(lanes[row % 8 * 4 + k % 8 / 2].a, row / 8 + k / 8 * 2), k % 2) *
                     widened(lanes[column * 4 + k % 8 / 2].b[k / 8], k % 2);
        *sums[place] = total;
    }
}

/* ldmatrix.sync.aligned.m8n8.x4.shared.b16, with or without .trans */
__noinline__ uint4 load_matrices(Pointer<const unsigned char> row, bool transposed) {
    const Posted *lanes = post({*Pointer<const uint4>(row)});
    unsigned found[4] = {}, lane = threadIdx.x % SIM_WARP;
    for (unsigned matrix = 0; matrix < 4; matrix++)
        for (unsigned place = 0; place < 2; place++) {
            unsigned g = lane / 4, k = lane % 4 * 2 + place, down = transposed ? k : g, across = transposed ? g : k;
            found[matrix] |= half(word(lanes[8 * matrix + down].a, across / 2), across % 2) << 16 * place;
        }
    return {found[0], found[1], found[2], found[3]};
}

}  // namespace sim
}  // namespace
