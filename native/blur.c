/* A symmetric blur, in the order and precision of transforms/obscuring.py, which it must equal. */
#include <stdlib.h>

#include "native.h"

enum { BLOCK = 64 };

static int reflected(int place, int count) {
    return place < 0 ? -place : place < count ? place : 2 * (count - 1) - place;
}

/* `lines[-n]` and `lines[n]` lie at the distance `n`. Each has room up to a whole block. */
INLINE void blend(float *restrict out, const float *const *lines, Taps taps, size_t length) {
    for (size_t start = 0; start < length; start += BLOCK) {
        float sums[BLOCK];
        for (size_t x = 0; x < BLOCK; x++) sums[x] = lines[0][start + x] * taps.weights[0];
        for (int far = 1; far <= taps.reach; far++) {
            const float *before = lines[-far] + start, *after = lines[far] + start;
            for (size_t x = 0; x < BLOCK; x++) sums[x] += (before[x] + after[x]) * taps.weights[far];
        }
        for (size_t x = 0; x < BLOCK; x++) out[start + x] = sums[x];
    }
}

INLINE bool blur_rows(uint8_t *restrict out, const Image *image, Taps across, Taps down) {
    const int channels = image->channels, width = image->width, kept = 2 * down.reach + 1;
    const size_t length = (size_t)width * (size_t)channels, room = (length / BLOCK + 1) * BLOCK;
    const size_t margin = (size_t)across.reach * (size_t)channels;
    /* The last rows that were blurred across, a finished row, and a row with its reflections. */
    float *ring = calloc(room * ((size_t)kept + 2) + 2 * margin, sizeof(float));
    const float **lines = malloc((size_t)(2 * across.reach + 1 + kept) * sizeof(float *));
    const bool ready = ring && lines;
    for (int y = 0, next = 0; ready && y < image->height; y++, out += length) {
        float *finished = ring + room * (size_t)kept, *row = finished + room + margin;
        const float **columns = lines + across.reach, **rows = columns + across.reach + 1 + down.reach;
        for (; next <= y + down.reach && next < image->height; next++) {
            const uint8_t *restrict in = image->data + next * image->row_stride;
            for (size_t x = 0; x < length; x++) row[x] = in[x];
            for (int far = -across.reach; far <= across.reach; far++) {
                const int x = far > 0 ? width - 1 + far : far;
                for (int channel = 0; channel < channels; channel++)
                    row[x * channels + channel] = in[reflected(x, width) * channels + channel];
                columns[far] = row + far * channels;
            }
            blend(ring + room * (size_t)(next % kept), columns, across, length);
        }
        for (int far = -down.reach; far <= down.reach; far++)
            rows[far] = ring + room * (size_t)(reflected(y + far, image->height) % kept);
        blend(finished, rows, down, length);
        for (size_t x = 0; x < length; x++) out[x] = to_level(nearest(finished[x]));
    }
    free(ring), free(lines);
    return ready;
}

FOR_AVX2 static bool blur_avx2(uint8_t *out, const Image *image, Taps across, Taps down) {
    return blur_rows(out, image, across, down);
}

bool blur(uint8_t *out, const Image *image, Taps across, Taps down, bool avx2) {
    if (across.reach < 0 || across.reach >= image->width || down.reach < 0 ||
        down.reach >= image->height)
        return false;
    return avx2 ? blur_avx2(out, image, across, down) : blur_rows(out, image, across, down);
}
