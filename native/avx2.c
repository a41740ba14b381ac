/* The inner loops of resample.c in AVX2. They give the same bits as the plain ones. */
#include "native.h"

#if HAS_AVX2_CODE
#include <cpuid.h>
#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,f16c")))

enum { ZERO = -128 }; /* in a byte shuffle */

bool avx2_is_usable(void) {
    unsigned a, b, c = 0, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static int32_t pair_of(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return pair;
}

AVX2 static inline __m256i load(const void *from) { return _mm256_loadu_si256(from); }

AVX2 static inline __m256i load_halves(const void *low, const void *high) {
    __m256i first = _mm256_castsi128_si256(_mm_loadu_si128(low));
    return _mm256_inserti128_si256(first, _mm_loadu_si128(high), 1);
}

AVX2 static inline __m256i add_products(__m256i sums, __m256i values, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(values, weights));
}

AVX2 static inline __m256i levels(const __m256i sums[4]) {
    __m256i scaled[4];
    for (int part = 0; part < 4; part++) scaled[part] = _mm256_srai_epi32(sums[part], WEIGHT_BITS);
    return _mm256_packus_epi16(_mm256_packs_epi32(scaled[0], scaled[1]),
                               _mm256_packs_epi32(scaled[2], scaled[3]));
}

AVX2 size_t blend_rows_avx2(uint8_t *out, const uint8_t *row, ptrdiff_t stride, size_t length,
                            const int16_t *weights, int count) {
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (WEIGHT_BITS - 1));
    if (length < 32) return 0;
    for (size_t start = 0; start < length; start += 32) {
        size_t x = start + 32 > length ? length - 32 : start; /* the last overlaps, to stay inside */
        __m256i sums[4] = {half, half, half, half};
        for (int tap = 0; tap < count; tap += 2) {
            /* The weight after an odd count is zero, so any row will do for it. */
            const uint8_t *upper = row + tap * stride + x;
            __m256i a = load(upper), b = load(tap + 1 < count ? upper + stride : upper);
            __m256i pair = _mm256_set1_epi32(pair_of(weights + tap));
            __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
            sums[0] = add_products(sums[0], _mm256_unpacklo_epi8(low, zero), pair);
            sums[1] = add_products(sums[1], _mm256_unpackhi_epi8(low, zero), pair);
            sums[2] = add_products(sums[2], _mm256_unpacklo_epi8(high, zero), pair);
            sums[3] = add_products(sums[3], _mm256_unpackhi_epi8(high, zero), pair);
        }
        _mm256_storeu_si256((void *)(out + x), levels(sums));
    }
    return length;
}

/* In the order that `blend_columns_avx2` reads them: a vector has pixel `x` in its low half and
   `x + 4` in its high one, with a pair of weights for each of four channels. */
void spread_weights_avx2(int32_t *spread, const Weights *columns, int width) {
    const size_t taps = (size_t)columns->taps;
    for (size_t x = 0; x < (size_t)width; x += 8)
        for (size_t tap = 0; tap < taps; tap += 4)
            for (size_t part = 0; part < 4; part++)
                for (size_t pair = 0; pair < 4; pair += 2)
                    for (size_t lane = 0; lane < 8; lane++) {
                        size_t pixel = x + part + (lane & 4);
                        *spread++ = pair_of(columns->weights + pixel * taps + tap + pair);
                    }
}

/* Two neighbouring pixels, from `first` on, as pairs of 16-bit values for each channel. */
AVX2 static inline __m256i pairs_mask(int channels, int first) {
    char r = (char)(first * channels), g = (char)(r + channels / 3), b = (char)(g + channels / 3);
    char next = (char)channels;
    return _mm256_broadcastsi128_si256(
        _mm_setr_epi8(r, ZERO, (char)(r + next), ZERO, g, ZERO, (char)(g + next), ZERO, b, ZERO,
                      (char)(b + next), ZERO, ZERO, ZERO, ZERO, ZERO));
}

AVX2 void blend_columns_avx2(uint8_t *out, const uint8_t *row, int channels, const Weights *columns,
                             const int32_t *spread, const Target *target) {
    const __m256i half = _mm256_set1_epi32(1 << (WEIGHT_BITS - 1));
    const __m256i near = pairs_mask(channels, 0), far = pairs_mask(channels, 2);
    const int width = target->width, taps = columns->taps, kept = target->channels;
    const __m256i packed = _mm256_broadcastsi128_si256(
        kept == 3 ? _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0)
                  : _mm_setr_epi8(0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    const int *first = columns->first;
    for (int x = 0; x < width; x += 8, first += 8, out += 8 * kept) {
        __m256i sums[4] = {half, half, half, half};
        for (int tap = 0; tap < taps; tap += 4) {
            const uint8_t *in = row + tap * channels;
            for (int part = 0; part < 4; part++, spread += 16) {
                __m256i pixels =
                    load_halves(in + first[part] * channels, in + first[part + 4] * channels);
                sums[part] = add_products(sums[part], _mm256_shuffle_epi8(pixels, near), load(spread));
                sums[part] = add_products(sums[part], _mm256_shuffle_epi8(pixels, far), load(spread + 8));
            }
        }
        __m256i result = _mm256_shuffle_epi8(levels(sums), packed);
        _mm_storeu_si128((void *)out, _mm256_castsi256_si128(result));
        _mm_storeu_si128((void *)(out + 4 * kept), _mm256_extracti128_si256(result, 1));
    }
}

AVX2 static inline void store_eight(char *out, ValueType type, __m256i values, __m256 scale,
                                    __m256 offset) {
    /* Not fused, so that it rounds as NumPy and the plain loop do. */
    __m256 result = _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(values), scale), offset);
    if (type == FLOATS)
        _mm256_storeu_ps((void *)out, result);
    else
        _mm_storeu_si128((void *)out, _mm256_cvtps_ph(result, _MM_FROUND_TO_NEAREST_INT));
}

AVX2 int store_row_avx2(char *out, const uint8_t *row, const Target *target) {
    const ValueType type = target->type;
    const int size = (int)type, channels = target->channels, whole = target->width / 8 * 8;
    if (type == BYTES) return 0;
    if (target->column_stride == size * channels && target->channel_stride == size) {
        float scale[24], offset[24];
        for (int place = 0; place < 24; place++) {
            int channel = channels == 3 ? place % 3 : 0;
            scale[place] = target->scale[channel], offset[place] = target->offset[channel];
        }
        for (int x = 0, phase = 0; x < whole * channels; x += 8, phase = (phase + 8) % 24)
            store_eight(out + x * size, type,
                        _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(row + x))),
                        _mm256_loadu_ps(scale + phase), _mm256_loadu_ps(offset + phase));
        return whole;
    }
    if (target->column_stride != size || channels != 3) return 0;
    const __m256i every_third = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        0, ZERO, ZERO, ZERO, 3, ZERO, ZERO, ZERO, 6, ZERO, ZERO, ZERO, 9, ZERO, ZERO, ZERO));
    for (int channel = 0; channel < 3; channel++) {
        const __m256 scale = _mm256_set1_ps(target->scale[channel]);
        const __m256 offset = _mm256_set1_ps(target->offset[channel]);
        char *plane = out + channel * target->channel_stride;
        const uint8_t *in = row + channel;
        for (int x = 0; x < whole; x += 8, in += 24)
            store_eight(plane + x * size, type,
                        _mm256_shuffle_epi8(load_halves(in, in + 12), every_third), scale, offset);
    }
    return whole;
}

#else
typedef int an_empty_file_is_not_valid_c;
#endif
