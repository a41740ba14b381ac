/* Reading a baseline JPEG's Huffman codes, which is most of the work of decoding it.

   libjpeg has to be able to pause, and to carry on after damage. This has the whole scan in memory
   and gives up at anything unusual, so it needs a fraction of the branches. */
#include "jpeg_huffman.h"

#include <stdlib.h>
#include <string.h>

#include "native.h"

/* A block takes up to 64 codes and values, of under 4 bytes each, and reading runs 8 ahead. */
enum { QUICK_BITS = 11, LONGEST_CODE = 16, PADDING = 64 * 4 + 16, LAST_PLACE = DCTSIZE2 - 1 };

/* Eight-bit pixels need no more, and so two codes and their values fit in one refill. */
enum { LONGEST_VALUE = 11 };

/* Steps that leave any block, so that its end needs no test of its own. */
enum { END_OF_BLOCK = 128, INVALID = 255 };

/* A code and the value after it take `length` bits. Those as a number, plus `bias`, are the value
   in 16 bits. It lies `step` places further along the block. */
typedef struct {
    uint8_t length, step;
    uint16_t bias;
} Code;

typedef struct {
    Code quick[1 << QUICK_BITS]; /* by the next bits, and zeros where those don't tell */
    uint32_t ends[LONGEST_CODE + 1]; /* of each length's codes, when padded to 16 bits */
    int firsts[LONGEST_CODE + 1];    /* of each length's symbols */
    const JHUFF_TBL *source;
    bool is_dc;
} Table;

/* The first `count` of `bits` are unread, and end where `next` begins. */
typedef struct {
    const uint8_t *next;
    uint64_t bits;
    unsigned count;
} Reader;

struct Scan {
    Table dc[NUM_HUFF_TBLS], ac[NUM_HUFF_TBLS];
    Reader reader;
    int last_dc[MAX_COMPS_IN_SCAN];
    size_t units_left, size;
    const uint8_t *marker; /* that ends it in the file */
    uint8_t bytes[];       /* without the zero that follows each 0xFF in the file */
};

/* How jpegint.h, which is seldom installed, has begun this struct from libjpeg 6 to libjpeg-turbo 3. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};

static const uint8_t UNZIGZAG[DCTSIZE2] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

/* The code of this length that `bits` begin with. The bit after it is its value's sign. */
static Code code_at(const Table *table, uint32_t bits, int length) {
    const uint32_t code = bits >> (32 - length), first = table->ends[length - 1] >> (16 - length);
    const int symbol = table->source->huffval[table->firsts[length] + (int)(code - first)];
    const int size = symbol & 15, zeros = symbol >> 4;
    if (size > LONGEST_VALUE) return (Code){1, INVALID, 0};
    const int step = table->is_dc || size || zeros == 15 ? zeros + 1 : END_OF_BLOCK;
    const uint32_t below = bits << length >> 31 ? 0 : (1u << size) - 1;
    return (Code){(uint8_t)(length + size), (uint8_t)step, (uint16_t)(0 - (code << size) - below)};
}

static Code long_code(const Table *table, uint32_t bits) {
    for (int length = QUICK_BITS; length <= LONGEST_CODE; length++)
        if (bits >> 16 < table->ends[length]) return code_at(table, bits, length);
    return (Code){1, INVALID, 0};
}

/* libjpeg has checked that there are up to 256 codes, and that they fit their lengths. */
static void make_table(Table *table, const JHUFF_TBL *source, bool is_dc) {
    if (table->source) return;
    table->source = source, table->is_dc = is_dc;
    for (int length = 1, number = 0; length <= LONGEST_CODE; number += source->bits[length++]) {
        table->firsts[length] = number;
        table->ends[length] = table->ends[length - 1] + ((uint32_t)source->bits[length] << (16 - length));
    }
    for (int length = 1, place = 0; length < QUICK_BITS; length++)
        while ((uint32_t)place << (16 - QUICK_BITS) < table->ends[length]) {
            const Code code = code_at(table, (uint32_t)place << (32 - QUICK_BITS), length);
            for (int copies = 1 << (QUICK_BITS - length - 1); copies--;) table->quick[place++] = code;
        }
}

/* To at least 56 bits. */
INLINE void refill(Reader *reader) {
    const uint8_t *in = reader->next;
    const uint64_t fresh = (uint64_t)in[0] << 56 | (uint64_t)in[1] << 48 | (uint64_t)in[2] << 40 |
                           (uint64_t)in[3] << 32 | (uint64_t)in[4] << 24 | (uint64_t)in[5] << 16 |
                           (uint64_t)in[6] << 8 | in[7];
    reader->bits |= fresh >> reader->count;
    reader->next += (63 - reader->count) >> 3;
    reader->count |= 56;
}

/* Takes a code and the value after it. Gives the code's step. */
INLINE unsigned read_value(Reader *reader, const Table *table, JCOEF *value) {
    const Code *code = table->quick + (reader->bits >> (64 - QUICK_BITS));
    Code rare;
    if (!code->length) rare = long_code(table, (uint32_t)(reader->bits >> 32)), code = &rare;
    const unsigned length = code->length;
    *value = (JCOEF)(uint16_t)((reader->bits >> (-length & 63)) + code->bias);
    reader->bits <<= length, reader->count -= length;
    return code->step;
}

/* After the DC value. False at a code that there isn't, or a value past the block's end.

   Each value is stored only after the next is read. Where the CPU doesn't let a load pass a store
   whose address is unknown, as in many virtual machines, each code would wait for that address. */
INLINE bool read_ac(Reader *reader, const Table *table, JCOEF *block) {
    unsigned place = 0, step;
    JCOEF *slot = block, held = *block, value;
    for (;;) {
        step = read_value(reader, table, &value);
        refill(reader);
        *slot = held;
        if ((place += step) >= LAST_PLACE) break;
        slot = block + UNZIGZAG[place], held = value;
        step = read_value(reader, table, &value);
        *slot = held;
        if ((place += step) >= LAST_PLACE) break;
        slot = block + UNZIGZAG[place], held = value;
    }
    if (place == LAST_PLACE) block[LAST_PLACE] = value;
    return place == LAST_PLACE || step == END_OF_BLOCK;
}

static size_t bits_read(const Scan *scan, Reader reader) {
    return 8 * (size_t)(reader.next - scan->bytes) - reader.count;
}

/* `blocks` are zeros, or NULL for a unit that is skipped. */
INLINE bool read_unit(j_decompress_ptr info, JBLOCKROW *blocks) {
    Scan *scan = info->client_data;
    Reader reader = scan->reader;
    JBLOCK unwanted;
    for (int number = 0; number < info->blocks_in_MCU; number++) {
        const int member = info->MCU_membership[number];
        const jpeg_component_info *component = info->cur_comp_info[member];
        JCOEF *block = blocks ? *blocks[number] : unwanted, change;
        refill(&reader);
        if (read_value(&reader, scan->dc + component->dc_tbl_no, &change) != 1) return false;
        const int dc = scan->last_dc[member] += change;
        block[0] = (JCOEF)dc;
        if (dc != block[0] || !read_ac(&reader, scan->ac + component->ac_tbl_no, block) ||
            bits_read(scan, reader) > 8 * scan->size)
            return false;
    }
    scan->reader = reader;
    if (--scan->units_left) return true;
    info->src->bytes_in_buffer -= (size_t)(scan->marker - info->src->next_input_byte);
    info->src->next_input_byte = scan->marker;
    return 8 * scan->size - bits_read(scan, reader) < 8;
}

static boolean or_give_up(j_decompress_ptr info, bool was_read) {
    if (!was_read) info->err->error_exit((j_common_ptr)info);
    return TRUE;
}

static boolean plain_unit(j_decompress_ptr info, JBLOCKROW *blocks) {
    return or_give_up(info, read_unit(info, blocks));
}

#if HAS_AVX2_CODE
/* Without BMI2, a shift by a variable takes several instructions. */
__attribute__((target("bmi2"))) static boolean bmi2_unit(j_decompress_ptr info, JBLOCKROW *blocks) {
    return or_give_up(info, read_unit(info, blocks));
}
#endif

static void copy_scan(Scan *scan, const uint8_t *in, const uint8_t *end) {
    uint8_t *out = scan->bytes;
    for (;; in += 2, *out++ = 0xFF) {
        const uint8_t *found = memchr(in, 0xFF, (size_t)(end - in));
        const size_t size = (size_t)((found ? found : end) - in);
        memcpy(out, in, size);
        in += size, out += size;
        if (end - in < 2 || in[1]) break;
    }
    memset(out, 0, PADDING);
    scan->size = (size_t)(out - scan->bytes), scan->marker = in;
}

Scan *take_over_scan(j_decompress_ptr info) {
    if (LIBJPEG_TURBO_VERSION_NUMBER >= 4000000 || info->progressive_mode || info->arith_code ||
        info->restart_interval || jpeg_has_multiple_scans(info) || info->blocks_in_MCU < 1)
        return NULL;
    for (int member = 0; member < info->comps_in_scan; member++)
        if (!info->cur_comp_info[member]->quant_table) return NULL; /* it is lossless */
    Scan *scan = malloc(sizeof(Scan) + info->src->bytes_in_buffer + PADDING);
    if (!scan) return NULL;
    memset(scan, 0, sizeof(Scan));
    for (int member = 0; member < info->comps_in_scan; member++) {
        const int dc = info->cur_comp_info[member]->dc_tbl_no;
        const int ac = info->cur_comp_info[member]->ac_tbl_no;
        make_table(scan->dc + dc, info->dc_huff_tbl_ptrs[dc], true);
        make_table(scan->ac + ac, info->ac_huff_tbl_ptrs[ac], false);
    }
    const uint8_t *start = info->src->next_input_byte;
    copy_scan(scan, start, start + info->src->bytes_in_buffer);
    scan->reader.next = scan->bytes;
    scan->units_left = (size_t)info->MCUs_per_row * info->MCU_rows_in_scan;
    info->client_data = scan;
    info->entropy->decode_mcu = plain_unit;
#if HAS_AVX2_CODE
    if (__builtin_cpu_supports("bmi2")) info->entropy->decode_mcu = bmi2_unit;
#endif
    return scan;
}
