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
