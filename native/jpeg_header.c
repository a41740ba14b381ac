/* A JPEG's size and EXIF orientation. `read_header` in codecs/jpeg.py is the reference for it. */
#include <string.h>

#include "native.h"

enum { BASELINE = 0xC0, PROGRESSIVE = 0xC2, SCAN = 0xDA, RESTART_INTERVAL = 0xDD, APP1 = 0xE1 };
enum { ORIENTATION_TAG = 0x0112, SHORT = 3, ENTRY_SIZE = 12, ODD = -1 };

static size_t number(const uint8_t *at, int bytes, bool big_endian) {
    size_t value = 0;
    for (int place = 0; place < bytes; place++)
        value = value << 8 | at[big_endian ? place : bytes - 1 - place];
    return value;
}

/* Only a sound first directory is read here. Pillow has its own ways with any other. */
static int exif_orientation(const uint8_t *tiff, size_t size) {
    static const uint8_t VALUE_SIZES[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8};
    if (size < 8 || (memcmp(tiff, "MM\0*", 4) && memcmp(tiff, "II*\0", 4))) return ODD;
    const bool big = tiff[0] == 'M';
    const size_t start = number(tiff + 4, 4, big);
    if (start > size - 2) return ODD;
    const size_t count = number(tiff + start, 2, big);
    if (count > (size - start - 2) / ENTRY_SIZE) return ODD;

    int orientation = 0;
    for (size_t place = 0; place < count; place++) {
        const uint8_t *entry = tiff + start + 2 + place * ENTRY_SIZE;
        const size_t type = number(entry + 2, 2, big);
        const uint64_t values = number(entry + 4, 4, big);
        const uint64_t bytes = type < sizeof VALUE_SIZES ? values * VALUE_SIZES[type] : 0;
        if (!bytes || (bytes > 4 && number(entry + 8, 4, big) + bytes > size)) return ODD;
        if (number(entry, 2, big) == ORIENTATION_TAG) {
            if (type != SHORT || values != 1) return ODD;
            orientation = (int)number(entry + 8, 2, big);
        }
    }
    return orientation;
}

bool read_jpeg_header(const uint8_t *data, size_t size, JpegHeader *header) {
    size_t frame = 0;
    bool sequential = false, has_exif = false;
    *header = (JpegHeader){0};
    if (size < 2 || data[0] != 0xFF || data[1] != 0xD8) return false;
    for (size_t offset = 2; offset + 10 <= size && data[offset] == 0xFF;) {
        const int marker = data[offset + 1];
        const size_t body = offset + 4, end = offset + 2 + number(data + offset + 2, 2, true);
        if (marker >= BASELINE && marker <= PROGRESSIVE) {
            if (frame) return false;
            frame = body, sequential = marker != PROGRESSIVE;
        } else if (marker == APP1 && !has_exif && !memcmp(data + body, "Exif\0\0", 6)) {
            bool whole = end <= size && end >= body + 6;
            header->orientation = whole ? exif_orientation(data + body + 6, end - body - 6) : ODD;
            has_exif = true;
        } else if (marker == RESTART_INTERVAL) {
            header->restart_interval = (int)number(data + body, 2, true);
        } else if (marker == SCAN) {
            header->height = (int)number(data + frame + 1, 2, true);
            header->width = (int)number(data + frame + 3, 2, true);
            header->channels = data[frame + 5];
            header->height_offset = frame + 1, header->scan_offset = body;
            header->single_scan = sequential && data[body] == header->channels;
            return frame && header->height && header->width && data[frame] == 8 &&
                   (header->channels == 1 || header->channels == 3);
        } else if (marker <= 1 || marker == 0xFF || (marker >= 0xD0 && marker <= 0xD9)) {
            return false; /* these have no length */
        }
        offset = end;
    }
    return false;
}
