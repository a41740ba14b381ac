/* Antialiased resampling, a row at a time: down the columns, along the row, and into the target.

   The vertical pass goes first, since it vectorises best and leaves the other fewer rows. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "native.h"

enum { GROUP = 8, TAP_GROUP = 4, PADDING = 64, HALF = 1 << (WEIGHT_BITS - 1) };

static const double SUPPORT[FILTER_COUNT] = {0, 1, 2, 3, 0.5};

static double sinc(double x) {
    x *= 3.14159265358979323846;
    return x == 0 ? 1 : sin(x) / x;
}

static double kernel(Filter filter, double x) {
    double far = fabs(x);
    switch (filter) {
    case BILINEAR:
        return far < 1 ? 1 - far : 0;
    case BICUBIC: /* Catmull-Rom */
        if (far < 1) return (1.5 * far - 2.5) * far * far + 1;
        return far < 2 ? ((-0.5 * far + 2.5) * far - 4) * far + 2 : 0;
    case LANCZOS:
        return far < 3 ? sinc(x) * sinc(x / 3) : 0;
    case BOX:
        return x > -0.5 && x <= 0.5;
    default:
        return 0;
    }
}

static int clamp(double value, int low, int high) {
    return value < low ? low : value > high ? high : (int)value;
}

static size_t round_up(size_t count, size_t step) { return (count + step - 1) / step * step; }

/* `out` pixels from the span of `size` at `start`, among `in`. Room is left up to a whole group. */
static bool make_weights(Weights *axis, Filter filter, double start, double size, int in, int out,
                         bool reversed) {
    double step = size / out, stretch = step > 1 ? step : 1, reach = SUPPORT[filter] * stretch;
    size_t slots = round_up((size_t)out, GROUP);
    axis->taps = (int)round_up((size_t)clamp(ceil(2 * reach), 1, in), TAP_GROUP);
    axis->first = calloc(2 * slots, sizeof(int));
    axis->weights = calloc(slots, (size_t)axis->taps * sizeof(int16_t));
    double *values = malloc((size_t)axis->taps * sizeof(double));
    bool made = axis->first && axis->weights && values;
    axis->count = made ? axis->first + slots : NULL;

    for (int place = 0; made && place < out; place++) {
        int slot = reversed ? out - 1 - place : place;
        int16_t *weights = axis->weights + (size_t)slot * (size_t)axis->taps;
        double centre = start + (place + 0.5) * step, total = 0;
        int first = clamp(centre - reach + 0.5, 0, in - 1);
        int count = clamp(clamp(centre + reach + 0.5, 0, in) - first, 0, axis->taps);
        for (int tap = 0; tap < count; tap++)
            total += values[tap] = kernel(filter, (first + tap - centre + 0.5) / stretch);
        if (total < 0.25) { /* the nearest pixel, also for a centre that lies outside the image */
            first = clamp(centre, 0, in - 1), count = 1;
            total = values[0] = 1;
        }
        /* Rounding the running sum makes the weights add up to exactly one, so flat stays flat. */
        double sum = 0, unit = (1 << WEIGHT_BITS) / total;
        for (int tap = 0, given = 0; tap < count; tap++) {
            sum += values[tap];
            weights[tap] = (int16_t)clamp(floor(sum * unit + 0.5) - given, INT16_MIN, INT16_MAX);
            given += weights[tap];
        }
        axis->first[slot] = first, axis->count[slot] = count;
    }
    free(values);
    return made;
}

static uint8_t level(int32_t sum) {
    sum = sum < 0 ? 0 : sum >> WEIGHT_BITS;
    return (uint8_t)(sum > 255 ? 255 : sum);
}

static void blend_rows(uint8_t *restrict out, const uint8_t *restrict row, ptrdiff_t stride,
                       size_t length, const int16_t *weights, int count) {
    enum { BLOCK = 256 };
    for (size_t start = 0; start < length; start += BLOCK) {
        size_t size = length - start < BLOCK ? length - start : BLOCK;
        int32_t sums[BLOCK];
        for (size_t x = 0; x < size; x++) sums[x] = HALF;
        for (int tap = 0; tap < count; tap++) {
            const uint8_t *in = row + tap * stride + start;
            for (size_t x = 0; x < size; x++) sums[x] += weights[tap] * in[x];
        }
        for (size_t x = 0; x < size; x++) out[start + x] = level(sums[x]);
    }
}

static void blend_columns(uint8_t *restrict out, const uint8_t *restrict row, int channels,
                          const Weights *columns, const Target *target) {
    int green = channels / 3, blue = 2 * green; /* grey serves all three */
    for (int x = 0; x < target->width; x++, out += target->channels) {
        const int16_t *weights = columns->weights + (size_t)x * (size_t)columns->taps;
        const uint8_t *in = row + columns->first[x] * channels;
        int32_t sums[3] = {HALF, HALF, HALF};
        for (int tap = 0; tap < columns->count[x]; tap++, in += channels) {
            sums[0] += weights[tap] * in[0];
            sums[1] += weights[tap] * in[green];
            sums[2] += weights[tap] * in[blue];
        }
        for (int channel = 0; channel < 3; channel++) out[channel] = level(sums[channel]);
    }
}

/* Rounds to the nearest, and to even at a tie, as the hardware does. */
static uint16_t to_float16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (size >= 0x47800000) return (uint16_t)(sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (size < 0x38800000) return (uint16_t)(sign | (uint32_t)lrintf(fabsf(value) * 0x1p24f));
    return (uint16_t)(sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13);
}

static void store_row(char *out, const uint8_t *row, const Target *target, int from) {
    const int channels = target->channels, width = target->width;
    const ptrdiff_t stride = target->column_stride;
    if (target->type == BYTES && stride == channels && target->channel_stride == 1) {
        memcpy(out, row, (size_t)width * (size_t)channels);
        return;
    }
    for (int channel = 0; channel < channels; channel++) {
        char *plane = out + channel * target->channel_stride;
        const uint8_t *in = row + channel;
        const float scale = target->scale[channel], offset = target->offset[channel];
        for (int x = from; target->type == BYTES && x < width; x++)
            plane[x * stride] = (char)in[x * channels];
        for (int x = from; target->type == FLOATS && x < width; x++) {
            float value = in[x * channels] * scale + offset;
            memcpy(plane + x * stride, &value, sizeof value);
        }
        for (int x = from; target->type == HALVES && x < width; x++) {
            uint16_t value = to_float16(in[x * channels] * scale + offset);
            memcpy(plane + x * stride, &value, sizeof value);
        }
    }
}

static bool spans_fit(double start, double size, int in, int out) {
    bool sizes = in > 0 && in <= MAX_SIDE && out > 0 && out <= MAX_SIDE;
    return sizes && start >= 0 && size > 0 && start + size <= in + 1; /* NaN fails it too */
}

bool resample(const Image *image, Box box, Filter filter, const Target *given, bool avx2) {
    Target target = *given;
    const int channels = image->channels;
    bool same = channels == target.channels;
    if (!(channels == 1 ? same || target.channels == 3 : channels == 3 && same) ||
        (unsigned)filter >= FILTER_COUNT ||
        !spans_fit(box.top, box.height, image->height, target.height) ||
        !spans_fit(box.left, box.width, image->width, target.width))
        return false;

    /* A mirror costs nothing if the weights are reversed, and leaves the stores in order. */
    bool mirrored = target.column_stride < 0;
    if (mirrored) {
        target.data += (target.width - 1) * target.column_stride;
        target.column_stride = -target.column_stride;
    }
    if (target.channels == 1) target.channel_stride = target.type;
    bool keeps_rows = box.height == target.height && box.top == floor(box.top);
    bool keeps_columns = box.width == target.width && box.left == floor(box.left);
    bool as_it_is = keeps_columns && same && !mirrored && box.left + box.width <= image->width;

    Weights rows = {0}, columns = {0};
    bool ready = make_weights(&rows, keeps_rows ? NEAREST : filter, box.top, box.height,
                              image->height, target.height, false) &&
                 make_weights(&columns, keeps_columns ? NEAREST : filter, box.left, box.width,
                              image->width, target.width, mirrored);
    size_t length = (size_t)image->width * (size_t)channels;
    size_t slots = round_up((size_t)target.width, GROUP);
    uint8_t *blended = calloc(length + 3 * (size_t)columns.taps + PADDING, 1);
    uint8_t *finished = calloc(3 * slots + PADDING, 1);
    int32_t *spread = NULL;
    ready = ready && blended && finished;
#if HAS_AVX2_CODE
    if (ready && avx2 && !as_it_is) {
        spread = malloc(2 * slots * (size_t)columns.taps * sizeof(int32_t));
        if ((ready = spread != NULL)) spread_weights_avx2(spread, &columns, target.width);
    }
#else
    (void)avx2;
#endif

    for (int y = 0; ready && y < target.height; y++) {
        const uint8_t *in = image->data + rows.first[y] * image->row_stride;
        const int16_t *weights = rows.weights + (size_t)y * (size_t)rows.taps;
        const uint8_t *row = as_it_is ? blended + (int)box.left * channels : finished;
        char *out = target.data + y * target.row_stride;
        size_t done = 0;
        int stored = 0;
        if (rows.count[y] == 1) memcpy(blended, in, done = length);
#if HAS_AVX2_CODE
        if (avx2 && !done)
            done = blend_rows_avx2(blended, in, image->row_stride, length, weights, rows.count[y]);
#endif
        blend_rows(blended + done, in + done, image->row_stride, length - done, weights,
                   rows.count[y]);
        if (!as_it_is && !spread) blend_columns(finished, blended, channels, &columns, &target);
#if HAS_AVX2_CODE
        if (spread) blend_columns_avx2(finished, blended, channels, &columns, spread, &target);
        if (avx2) stored = store_row_avx2(out, row, &target);
#endif
        if (stored < target.width) store_row(out, row, &target, stored);
    }
    free(rows.first), free(rows.weights), free(columns.first), free(columns.weights);
    free(blended), free(finished), free(spread);
    return ready;
}
