/* A libFuzzer target. An input is PLAN_SIZE bytes that describe a job, and then a JPEG file.
   Bytes that are no JPEG serve as pixels. */
#include <assert.h>
#include <sanitizer/allocator_interface.h>
#include <stdlib.h>
#include <string.h>

#include "../native.h"

/* Python caps the pixels too, only higher. GUARD is more than libjpeg writes in one store. */
enum { PLAN_SIZE = 40, MOST_PIXELS = 1 << 17, GUARD = 256 };

static const uint8_t *plan;

static int draw(int choices) { return *plan++ % choices; }

static int draw_large(int choices) {
    int high = draw(256);
    return (high << 8 | draw(256)) % choices;
}

/* Fresh memory, libjpeg's too, gets this byte. A pixel that changes with it was never written. */
static _Thread_local int filling = -1;

static void fill(const volatile void *block, size_t size) {
    if (filling >= 0) memset((void *)block, filling, size);
}

static void ignore(const volatile void *block) { (void)block; }

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    return !__sanitizer_install_malloc_and_free_hooks(fill, ignore);
}

/* Whole pixels, eighths of one, or a sliver. It may reach past the edge. */
static void draw_span(int in, int out, double *start, double *size) {
    const int kind = draw(4), parts = kind < 2 ? 1 : 8;
    *start = draw_large(in * parts + 1) / (double)parts;
    *size = (1 + draw_large((int)((in + 1.25 - *start) * parts))) / (double)parts;
    if (kind == 0) *size = out;
    if (kind == 3) *size *= 1e-300;
}

/* The target has no slack, so that the sanitizer sees a store that goes past it. */
static void check_resample(const Image *image) {
    static const ValueType TYPES[] = {BYTES, HALVES, FLOATS};
    Target target = {.channels = draw(4) ? 3 : 1};
    target.height = 1 + draw(24), target.width = 1 + draw(72), target.type = TYPES[draw(3)];
    for (int channel = 0; channel < 3; channel++) {
        const int code = draw(256); /* from float16's subnormals to its infinity */
        target.scale[channel] = (float)(code % 16 - 7) * (float)(1ull << code / 16 * 2) / 7e6f;
        target.offset[channel] = code % 3 ? (float)(code - 128) / 50 : 0;
    }
    Box box;
    draw_span(image->height, target.height, &box.top, &box.height);
    draw_span(image->width, target.width, &box.left, &box.width);
    const Filter filter = (Filter)draw(FILTER_COUNT);

    const int layout = draw(16);
    const bool planar = layout & 1, turned = layout & 2;
    const ptrdiff_t plane = (ptrdiff_t)target.height * target.width * target.type;
    const ptrdiff_t pixel = (ptrdiff_t)target.type * (planar ? 1 : target.channels);
    target.channel_stride = planar ? plane : target.type;
    target.row_stride = turned ? pixel : pixel * target.width;
    target.column_stride = turned ? pixel * target.height : pixel;
    ptrdiff_t origin = 0;
    if (layout & 4) origin += (target.height - 1) * target.row_stride, target.row_stride *= -1;
    if (layout & 8) origin += (target.width - 1) * target.column_stride, target.column_stride *= -1;

    const size_t size = (size_t)(plane * target.channels);
    char *results[2];
    bool done[2];
    for (int vectors = 0; vectors < 2; vectors++) {
        results[vectors] = memset(malloc(size), vectors, size);
        target.data = results[vectors] + origin;
#if HAS_AVX2_CODE
        done[vectors] = resample(image, box, filter, &target, vectors && avx2_is_usable());
#else
        done[vectors] = resample(image, box, filter, &target, false);
#endif
    }
    assert(done[0] == done[1]);
    assert(!done[0] || !memcmp(results[0], results[1], size));
    free(results[0]), free(results[1]);
}

/* The amounts and weights are any that a byte can give, which is far more than Python would. */
static void check_filters(const uint8_t *pixels, const Image *image) {
    const size_t count = (size_t)image->height * (size_t)image->width;
    const size_t size = count * (size_t)image->channels;
    Adjustment adjustments[MOST_ADJUSTMENTS];
    for (int place = 0; place < MOST_ADJUSTMENTS; place++) {
        const int code = draw(256);
        adjustments[place] = (Adjustment){code % ADJUSTMENT_COUNT, (code - 64) / 40.0};
    }
    float weights[16];
    for (size_t far = 0; far < 16; far++) weights[far] = (float)(pixels[far % size] - 32) / 900;
    const Taps across = {weights, draw(16)}, down = {weights, draw(16)};
    uint8_t *adjusted[2], *blurred[2];
    for (int vectors = 0; vectors < 2; vectors++) {
#if HAS_AVX2_CODE
        const bool avx2 = vectors && avx2_is_usable();
#else
        const bool avx2 = false;
#endif
        adjusted[vectors] = calloc(size, 1), blurred[vectors] = calloc(size, 1);
        if (image->channels == 3)
            adjust_colours(adjusted[vectors], pixels, count, adjustments, MOST_ADJUSTMENTS, avx2);
        blur(blurred[vectors], image, across, down, avx2);
    }
    assert(!memcmp(adjusted[0], adjusted[1], size) && !memcmp(blurred[0], blurred[1], size));
    free(adjusted[0]), free(adjusted[1]), free(blurred[0]), free(blurred[1]);
}

static void check_pixels(const uint8_t *data, size_t size) {
    const int channels = draw(2) ? 3 : 1, width = 1 + draw_large(600);
    const int length = width * channels, height = (int)size / length;
    if (!height) return;
    /* A copy with no slack before it either. */
    uint8_t *pixels = memcpy(malloc((size_t)(height * length)), data, (size_t)(height * length));
    Image image = {pixels, length, height, width, channels};
    if (draw(2)) image.data += (height - 1) * length, image.row_stride *= -1;
    check_resample(&image);
    check_filters(pixels, &image);
    free(pixels);
}

static bool decode(const uint8_t *data, size_t size, const JpegCrop *crop, bool grey,
                   Scratch *scratch, Image *image, int byte) {
    filling = byte;
    bool done = decode_jpeg_crop(data, size, crop, grey, scratch, image);
    filling = -1;
    return done;
}

static bool same_pixels(const Image *part, const Image *whole, int top, int left) {
    for (int y = 0; y < part->height; y++)
        if (memcmp(part->data + y * part->row_stride,
                   whole->data + (top + y) * whole->row_stride + left * whole->channels,
                   (size_t)(part->width * part->channels)))
            return false;
    return true;
}

static void check_jpeg(const uint8_t *data, size_t size, const JpegHeader *header) {
    assert(header->height_offset + 2 <= size && header->scan_offset < size);
    if ((int64_t)header->height * header->width > MOST_PIXELS) return;
    JpegCrop crop = {.stored_height = header->height, .stored_width = header->width};
    crop.factor = 1 << draw(4);
    const int height = (header->height + crop.factor - 1) / crop.factor;
    const int width = (header->width + crop.factor - 1) / crop.factor;
    /* It may be empty, or one pixel too large. */
    crop.top = draw_large(height), crop.bottom = crop.top + draw_large(height + 2 - crop.top);
    crop.left = draw_large(width), crop.right = crop.left + draw_large(width + 2 - crop.left);
    const int flags = draw(8);
    const bool grey = flags & 1;
    crop.to_the_end = flags & 2;

    Scratch first = {0};
    Image image, other;
    if (decode(data, size, &crop, grey, &first, &image, 0x00)) {
        /* libjpeg is built without the sanitizer, so a guard catches what it writes too far. */
        const size_t used = first.size;
        Scratch second = {memset(malloc(used + GUARD), 0xA5, used + GUARD), used};
        assert(decode(data, size, &crop, grey, &second, &other, 0xA5));
        for (size_t place = used; place < used + GUARD; place++) assert(second.data[place] == 0xA5);
        assert(same_pixels(&image, &other, 0, 0));

        const JpegCrop all = {header->height, header->width, crop.factor, 0, height, 0, width, true};
        if (flags & 4 && decode(data, size, &all, grey, &second, &other, 0x5A))
            assert(same_pixels(&image, &other, crop.top, crop.left));
        free(second.data);
        check_resample(&image);
    }
    free(first.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < PLAN_SIZE) return 0;
    plan = data;
    JpegHeader header;
    if (read_jpeg_header(data + PLAN_SIZE, size - PLAN_SIZE, &header))
        check_jpeg(data + PLAN_SIZE, size - PLAN_SIZE, &header);
    else
        check_pixels(data + PLAN_SIZE, size - PLAN_SIZE);
    assert(plan <= data + PLAN_SIZE);
    return 0;
}
