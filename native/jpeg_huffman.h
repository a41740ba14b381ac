#ifndef AIOLOADER_JPEG_HUFFMAN_H
#define AIOLOADER_JPEG_HUFFMAN_H

#include <stdio.h>

#include <jpeglib.h>

typedef struct Scan Scan;

/* Right after `jpeg_start_decompress`, has libjpeg get a baseline file's coefficients from a quicker
   reader. They are the same, or else it calls `error_exit`, also where libjpeg might not complain.
   NULL if the file is of another kind. The caller frees the result after decoding. */
Scan *take_over_scan(j_decompress_ptr info);

#endif
