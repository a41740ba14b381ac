/* Decoding only the blocks of a JPEG that a crop needs, by libjpeg-turbo. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include "native.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "this needs libjpeg-turbo, since IJG's libjpeg can't decode a crop"
#endif

/* Smooth upsampling reads the next chroma sample, and treats a crop's edge as the image's. */
enum { MARGIN = 4, MOST_SCANS = 100, ROWS_AT_ONCE = 16 };

typedef struct {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
} Decoder;

static void give_up(j_common_ptr info) { longjmp(((Decoder *)info)->escape, 1); }

/* After a warning, libjpeg would make up pixels. The caller judges such a file by itself. */
static void on_message(j_common_ptr info, int level) {
    if (level < 0) give_up(info);
}

/* Each scan of a progressive file costs a pass over the image, however short it is. */
static void on_progress(j_common_ptr info) {
    if (((j_decompress_ptr)info)->input_scan_number > MOST_SCANS) give_up(info);
}

/* With a `stride` of 0, it drops them. */
static bool read_rows(j_decompress_ptr info, JDIMENSION end, uint8_t *to, size_t stride) {
    for (JDIMENSION first = info->output_scanline; info->output_scanline < end;) {
        JSAMPROW rows[ROWS_AT_ONCE];
        JDIMENSION count = end - info->output_scanline;
        count = !stride ? 1 : count < ROWS_AT_ONCE ? count : ROWS_AT_ONCE;
        for (JDIMENSION row = 0; row < count; row++)
            rows[row] = to + (info->output_scanline - first + row) * stride;
        if (!jpeg_read_scanlines(info, rows, count)) return false;
    }
    return true;
}

/* Whether a progressive file ended before it had given every bit of every coefficient. */
static bool lacks_scans(j_decompress_ptr info) {
    for (int component = 0; info->coef_bits && component < info->num_components; component++)
        for (int place = 0; place < DCTSIZE2; place++)
            if (info->coef_bits[component][place]) return true;
    return false;
}

static bool decode(j_decompress_ptr info, const JpegCrop *crop, bool grey, Scratch *scratch,
                   Image *image) {
    if (jpeg_read_header(info, TRUE) != JPEG_HEADER_OK || info->data_precision != 8 ||
        (info->num_components != 1 && info->num_components != 3) ||
        (int)info->image_height != crop->stored_height ||
        (int)info->image_width != crop->stored_width)
        return false;
    info->out_color_space = grey || info->num_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
    info->scale_num = 1, info->scale_denom = (unsigned)crop->factor;
    if (!jpeg_start_decompress(info)) return false;
    const int height = (int)info->output_height, width = (int)info->output_width;
    if (crop->bottom > height || crop->right > width) return false;

    JDIMENSION left = (JDIMENSION)(crop->left > MARGIN ? crop->left - MARGIN : 0);
    JDIMENSION across = (JDIMENSION)(crop->right + MARGIN < width ? crop->right + MARGIN : width);
    across -= left;
    /* Where chroma is both scaled and upsampled, libjpeg-turbo gets a crop's chroma width wrong.
       Where scans are lacking, it smooths each block with its neighbours, but not past a crop. */
    if ((crop->factor > 1 && (info->max_h_samp_factor > 2 || info->max_v_samp_factor > 2)) ||
        lacks_scans(info))
        left = 0, across = info->output_width;
    jpeg_crop_scanline(info, &left, &across); /* which widens it to the left, to a whole block */

    const size_t channels = (size_t)info->output_components, stride = across * channels;
    const size_t kept = (size_t)(crop->bottom - crop->top) * stride;
    if (kept + stride > scratch->size) {
        free(scratch->data);
        scratch->data = malloc(kept + stride);
        if (!(scratch->size = scratch->data ? kept + stride : 0)) return false;
    }
    /* Skipping goes wrong unless it is done once, from the top, and by whole rows of blocks. */
    const int block_rows = info->max_v_samp_factor * DCTSIZE / crop->factor;
    const JDIMENSION skipped = (JDIMENSION)(crop->top / block_rows * block_rows);
    uint8_t *spare = scratch->data + kept;
    if ((skipped && jpeg_skip_scanlines(info, skipped) != skipped) ||
        !read_rows(info, (JDIMENSION)crop->top, spare, 0) ||
        !read_rows(info, (JDIMENSION)crop->bottom, scratch->data, stride))
        return false;
    *image = (Image){scratch->data + ((size_t)crop->left - left) * channels, (ptrdiff_t)stride,
                     crop->bottom - crop->top, crop->right - crop->left, (int)channels};
    return !crop->to_the_end ||
           (read_rows(info, info->output_height, spare, 0) && jpeg_finish_decompress(info));
}

/* A function of its own, so that `longjmp` lands where no variable has changed since `setjmp`. */
static bool try_to_decode(Decoder *decoder, const uint8_t *data, size_t size, const JpegCrop *crop,
                          bool grey, Scratch *scratch, Image *image) {
    if (setjmp(decoder->escape)) return false;
    jpeg_create_decompress(&decoder->info);
    decoder->info.progress = &decoder->progress;
    jpeg_mem_src(&decoder->info, data, (unsigned long)size);
    return decode(&decoder->info, crop, grey, scratch, image);
}

bool decode_jpeg_crop(const uint8_t *data, size_t size, const JpegCrop *crop, bool grey,
                      Scratch *scratch, Image *image) {
    const int factor = crop->factor;
    if ((factor != 1 && factor != 2 && factor != 4 && factor != 8) || crop->top < 0 ||
        crop->top >= crop->bottom || crop->left < 0 || crop->left >= crop->right)
        return false;
    Decoder decoder = {.progress.progress_monitor = on_progress};
    decoder.info.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = give_up, decoder.errors.emit_message = on_message;
    bool decoded = try_to_decode(&decoder, data, size, crop, grey, scratch, image);
    jpeg_destroy_decompress(&decoder.info);
    return decoded;
}
