/* Reading, decoding, resampling and storing. Nothing declared here touches Python, so all of it runs
   without the GIL, and links into the fuzzer. */
#ifndef AIOLOADER_NATIVE_H
#define AIOLOADER_NATIVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__GNUC__)
#define HAS_AVX2_CODE 1
#else
#define HAS_AVX2_CODE 0
#endif

enum { MAX_SIDE = 1 << 24, WEIGHT_BITS = 14 };

/* 8-bit pixels of one or three channels, packed within each row. */
typedef struct {
    const uint8_t *data;
    ptrdiff_t row_stride;
    int height, width, channels;
} Image;

/* A rectangle in pixels, whose edges may fall between them. */
typedef struct {
    double top, left, height, width;
} Box;

/* In the order of `INTERPOLATIONS` in codecs/resize.py. */
typedef enum { NEAREST, BILINEAR, BICUBIC, LANCZOS, BOX, FILTER_COUNT } Filter;

/* Each is its size in bytes. */
typedef enum { BYTES = 1, HALVES = 2, FLOATS = 4 } ValueType;

/* Where a result goes. Strides are in bytes, and say all about flips, turns and the layout.
   Floats become `level * scale + offset`. */
typedef struct {
    char *data;
    ptrdiff_t row_stride, column_stride, channel_stride;
    int height, width, channels;
    ValueType type;
    float scale[3], offset[3];
} Target;

/* Resamples `box` of the image as Pillow does. False if the box or the channels don't fit, or
   memory ran out. The result is the same with and without AVX2. */
bool resample(const Image *image, Box box, Filter filter, const Target *target, bool avx2);

/* In the order of `ADJUSTMENTS` in codecs/native.py. */
typedef enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, GREY, ADJUSTMENT_COUNT } AdjustmentKind;

typedef struct {
    AdjustmentKind kind;
    double amount;
} Adjustment;

enum { MOST_ADJUSTMENTS = 4 };

/* Takes RGB pixels through the adjustments in turn, and rounds once. */
void adjust_colours(uint8_t *out, const uint8_t *in, size_t pixels, const Adjustment *adjustments,
                    int count, bool avx2);

/* The weight of a pixel itself, and of those at each distance up to `reach` on either side. */
typedef struct {
    const float *weights;
    int reach;
} Taps;

/* Blurs with reflected edges, into packed rows. False if a reach is as long as its side, or memory
   ran out. */
bool blur(uint8_t *out, const Image *image, Taps across, Taps down, bool avx2);

/* What the header of an ordinary JPEG says. Offsets are from the start of the file. */
typedef struct {
    int height, width, channels;
    int orientation; /* EXIF's number, 0 if there is none, or -1 if it is stored in an odd way */
    size_t height_offset, scan_offset;
    bool single_scan;
    int restart_interval;
} JpegHeader;

bool read_jpeg_header(const uint8_t *data, size_t size, JpegHeader *header);

/* The part of a JPEG to decode, in pixels of the image at `1 / factor` of its size. */
typedef struct {
    int stored_height, stored_width; /* as the caller read them, and checked against its limit */
    int factor, top, bottom, left, right;
    bool to_the_end; /* also read the rest of the file, for what libjpeg has to say about it */
} JpegCrop;

/* Memory that the JPEGs of one call share. It starts as zeros, and the caller frees `data`. */
typedef struct {
    uint8_t *data;
    size_t size;
} Scratch;

/* Points `image` at the crop, within `scratch`. False at libjpeg's first error or warning. */
bool decode_jpeg_crop(const uint8_t *data, size_t size, const JpegCrop *crop, bool grey,
                      Scratch *scratch, Image *image);

/* -1 for anything but a regular file. */
int64_t regular_file_size(const char *path);

/* False unless the file still has this size, and one read gives all of it. */
bool read_whole_file(const char *path, char *into, size_t size);

/* For colour.c and blur.c, whose loops the compiler vectorises: once plainly and once for AVX2. */

#if HAS_AVX2_CODE
#define INLINE static inline __attribute__((always_inline))
#define FOR_AVX2 __attribute__((target("avx2")))
#else
#define INLINE static inline
#define FOR_AVX2
#endif

INLINE float smaller(float a, float b) { return a < b ? a : b; }
INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float within_levels(float value) { return smaller(larger(value, 0), 255); }
INLINE uint8_t to_level(float value) { return (uint8_t)(int32_t)within_levels(value); }

/* Rounds to even at a tie. Floats of this size are whole, and `rintf` would not be vectorised. */
INLINE float nearest(float level) { return (float)(level + 0x1p23f) - 0x1p23f; }

/* For resample.c and avx2.c. */

/* For each output pixel along an axis, `taps` weights for the input pixels from `first` on. */
typedef struct {
    int *first, *count;
    int16_t *weights;
    int taps;
} Weights;

#if HAS_AVX2_CODE
bool avx2_is_usable(void);
/* Each does as much of a row as fills whole vectors, and gives the count that it did. */
size_t blend_rows_avx2(uint8_t *out, const uint8_t *row, ptrdiff_t stride, size_t length,
                       const int16_t *weights, int count);
int store_row_avx2(char *out, const uint8_t *row, const Target *target);
/* These two work on whole groups of eight pixels, and so need the rows' padding. */
void spread_weights_avx2(int32_t *spread, const Weights *columns, int width);
void blend_columns_avx2(uint8_t *out, const uint8_t *row, int channels, const Weights *columns,
                        const int32_t *spread, const Target *target);
#endif

#endif
