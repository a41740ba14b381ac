/* Changes of colour, in the order and precision of transforms/colour.py, which they must equal. */
#include <math.h>

#include "native.h"

enum { BLOCK = 128, LANES = 8 };

typedef float Planes[3][BLOCK];

/* An adjustment as the numbers that its loop needs. */
typedef struct {
    AdjustmentKind kind;
    float factor, values[3];
} Step;

INLINE float luma(float red, float green, float blue) {
    return red * 0.299f + green * 0.587f + blue * 0.114f;
}

INLINE float turned(float chroma, float offset, float from_red, float least, float most) {
    float level = fabsf(fabsf(chroma * offset + from_red) - 3 * chroma) + (least - chroma);
    return smaller(larger(level, least), most);
}

INLINE void adjust(Planes planes, Step step) {
    float *red = planes[0], *green = planes[1], *blue = planes[2];
    const float factor = step.factor, other = step.values[0];
    for (int x = 0; (step.kind == BRIGHTNESS || step.kind == CONTRAST) && x < BLOCK; x++)
        for (int channel = 0; channel < 3; channel++)
            planes[channel][x] = planes[channel][x] * factor + other;
    for (int x = 0; step.kind == SATURATION && x < BLOCK; x++) {
        const float grey = luma(red[x], green[x], blue[x]) * other;
        for (int channel = 0; channel < 3; channel++)
            planes[channel][x] = planes[channel][x] * factor + grey;
    }
    for (int x = 0; step.kind == HUE && x < BLOCK; x++) {
        const float r = red[x], g = green[x], b = blue[x];
        const float least = smaller(smaller(r, g), b), most = larger(larger(r, g), b);
        const float chroma = most - least;
        const float from_red = copysignf((g + b - r) + (chroma - least), g - b);
        for (int channel = 0; channel < 3; channel++)
            planes[channel][x] = turned(chroma, step.values[channel], from_red, least, most);
    }
    for (int x = 0; step.kind == GREY && x < BLOCK; x++)
        red[x] = green[x] = blue[x] = nearest(luma(red[x], green[x], blue[x]));
    for (int x = 0; factor > 1 && x < BLOCK; x++)
        for (int channel = 0; channel < 3; channel++)
            planes[channel][x] = within_levels(planes[channel][x]);
}

/* Takes up to a block of pixels through the steps, into `planes` and, if it is given, `out`. */
INLINE void do_block(Planes planes, uint8_t *restrict out, const uint8_t *restrict in, size_t size,
                     const Step *steps, int count) {
    uint8_t bytes[3][BLOCK] = {{0}};
    for (size_t x = 0; x < size; x++)
        for (size_t channel = 0; channel < 3; channel++) bytes[channel][x] = in[3 * x + channel];
    for (int channel = 0; channel < 3; channel++)
        for (int x = 0; x < BLOCK; x++) planes[channel][x] = bytes[channel][x];
    for (int place = 0; place < count; place++) adjust(planes, steps[place]);
    if (!out) return;
    for (int channel = 0; channel < 3; channel++)
        for (int x = 0; x < BLOCK; x++) bytes[channel][x] = to_level(planes[channel][x] + 0.5f);
    for (size_t x = 0; x < size; x++)
        for (size_t channel = 0; channel < 3; channel++) out[3 * x + channel] = bytes[channel][x];
}

typedef void Block(Planes, uint8_t *, const uint8_t *, size_t, const Step *, int);

static void plain_block(Planes planes, uint8_t *out, const uint8_t *in, size_t size,
                        const Step *steps, int count) {
    do_block(planes, out, in, size, steps, count);
}

FOR_AVX2 static void avx2_block(Planes planes, uint8_t *out, const uint8_t *in, size_t size,
                                const Step *steps, int count) {
    do_block(planes, out, in, size, steps, count);
}

/* Each channel's sum after the steps. It adds pairwise as NumPy does, and so rounds alike. */
static void add_up(float sums[3], const uint8_t *in, size_t size, const Step *steps, int count,
                   Block *block) {
    if (size > BLOCK) {
        const size_t half = size / 2 / LANES * LANES;
        float rest[3];
        add_up(sums, in, half, steps, count, block);
        add_up(rest, in + 3 * half, size - half, steps, count, block);
        for (int channel = 0; channel < 3; channel++) sums[channel] += rest[channel];
        return;
    }
    Planes planes;
    block(planes, NULL, in, size, steps, count);
    for (int channel = 0; channel < 3; channel++) {
        const float *level = planes[channel], *end = level + size;
        float s[LANES] = {0};
        for (; end - level >= LANES; level += LANES)
            for (int lane = 0; lane < LANES; lane++) s[lane] += level[lane];
        sums[channel] = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
        while (level < end) sums[channel] += *level++;
    }
}

void adjust_colours(uint8_t *out, const uint8_t *in, size_t pixels, const Adjustment *adjustments,
                    int count, bool avx2) {
    Block *block = avx2 ? avx2_block : plain_block;
    Step steps[MOST_ADJUSTMENTS] = {{0}};
    for (int place = 0; place < count; place++) {
        const double amount = adjustments[place].amount;
        Step step = {adjustments[place].kind, (float)amount, {(float)(1 - amount)}};
        if (step.kind == BRIGHTNESS) step.values[0] = 0;
        if (step.kind == CONTRAST) {
            float means[3];
            add_up(means, in, pixels, steps, place, block);
            for (int channel = 0; channel < 3; channel++)
                means[channel] = (float)(means[channel] / (double)pixels);
            step.values[0] *= luma(means[0], means[1], means[2]);
        }
        for (int channel = 0; step.kind == HUE && channel < 3; channel++) {
            const double angle = fmod(6 * amount - 2 * channel + 3, 6);
            step.values[channel] = (float)((angle < 0 ? angle + 6 : angle) - 3);
        }
        steps[place] = step;
    }
    Planes planes;
    for (size_t start = 0; start < pixels; start += BLOCK)
        block(planes, out + 3 * start, in + 3 * start,
              pixels - start < BLOCK ? pixels - start : BLOCK, steps, count);
}
