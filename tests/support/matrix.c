/* Makes matrices between guard pages, and reads and writes their elements. */
#include "tests/support/matrix.h"

#include "tests/support/check.h"

#include <math.h>
#include <stdio.h>
#include <sys/mman.h>

#define PAGE ((size_t)4096)

const struct types all_types[] = {
    {AMXGEMM_F32, AMXGEMM_F32, AMXGEMM_F32},  {AMXGEMM_F32, AMXGEMM_BF16, AMXGEMM_F32},
    {AMXGEMM_F32, AMXGEMM_F16, AMXGEMM_F32},  {AMXGEMM_BF16, AMXGEMM_BF16, AMXGEMM_F32},
    {AMXGEMM_BF16, AMXGEMM_F32, AMXGEMM_F32}, {AMXGEMM_BF16, AMXGEMM_F16, AMXGEMM_F32},
    {AMXGEMM_F16, AMXGEMM_F32, AMXGEMM_F32},  {AMXGEMM_F16, AMXGEMM_F16, AMXGEMM_F32},
    {AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_S32},    {AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_S32},
    {AMXGEMM_S8, AMXGEMM_S8, AMXGEMM_F32},    {AMXGEMM_S8, AMXGEMM_U8, AMXGEMM_F32},
};
const size_t all_types_count = COUNT(all_types);

int64_t element_bytes(amxgemm_dtype dtype)
{
    if (dtype == AMXGEMM_S8 || dtype == AMXGEMM_U8)
        return 1;
    return dtype == AMXGEMM_BF16 || dtype == AMXGEMM_F16 ? 2 : 4;
}

size_t matrix_bytes(const struct matrix *matrix)
{
    int64_t elements = matrix->rows ? (matrix->rows - 1) * matrix->ld + matrix->columns : 0;
    return elements * element_bytes(matrix->dtype);
}

struct matrix matrix_view(void *data, amxgemm_dtype dtype, int64_t rows, int64_t columns,
                          int64_t ld)
{
    return (struct matrix){
        .dtype = dtype, .rows = rows, .columns = columns, .ld = ld ? ld : columns, .data = data};
}

struct matrix matrix_create(amxgemm_dtype dtype, int64_t rows, int64_t columns, int64_t ld,
                            int64_t slack)
{
    struct matrix matrix = matrix_view(NULL, dtype, rows, columns, ld);
    size_t usable = (matrix_bytes(&matrix) + slack + PAGE - 1) / PAGE * PAGE;
    matrix.mapping_bytes = usable + 2 * PAGE;
    matrix.mapping =
        mmap(NULL, matrix.mapping_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(matrix.mapping != MAP_FAILED);
    require(mprotect(matrix.mapping + PAGE, usable, PROT_READ | PROT_WRITE) == 0);
    memset(matrix.mapping + PAGE, GAP_BYTE, usable);
    matrix.data = matrix.mapping + PAGE + usable - slack - matrix_bytes(&matrix);
    return matrix;
}

struct matrix matrix_random(struct random *random, amxgemm_dtype dtype, int64_t rows,
                            int64_t columns)
{
    int64_t gap = random_between(random, 0, 1) ? random_size(random, 70) : 0;
    int64_t slack = random_between(random, 0, 1) ? random_between(random, 1, 63) : 0;
    struct matrix matrix = matrix_create(dtype, rows, columns, columns + gap, slack);
    matrix_randomise(&matrix, random);
    return matrix;
}

struct matrix matrix_clone(const struct matrix *matrix)
{
    struct matrix clone =
        matrix_create(matrix->dtype, matrix->rows, matrix->columns, matrix->ld, 0);
    memcpy(clone.data, matrix->data, matrix_bytes(matrix));
    return clone;
}

static char *element(const struct matrix *matrix, int64_t row, int64_t column)
{
    return matrix->data + (row * matrix->ld + column) * element_bytes(matrix->dtype);
}

struct matrix matrix_rows(const struct matrix *matrix, int64_t first, int64_t count)
{
    return matrix_view(element(matrix, first, 0), matrix->dtype, count, matrix->columns,
                       matrix->ld);
}

void matrix_destroy(struct matrix *matrix)
{
    if (matrix->mapping)
        munmap(matrix->mapping, matrix->mapping_bytes);
    *matrix = (struct matrix){0};
}

union element {
    float f32;
    int32_t s32;
    uint16_t halves[2];
    int8_t s8;
    uint8_t u8;
};

/* memcpy of a constant size is one move; of any other, a call that the sanitizers make slow. */
static void copy_element(void *to, const void *from, amxgemm_dtype dtype)
{
    if (element_bytes(dtype) == 1)
        memcpy(to, from, 1);
    else if (element_bytes(dtype) == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 4);
}

static double decode_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double finite =
        0x1p-25 * (exponent ? (1024 + fraction) * (INT64_C(1) << exponent) : 2 * fraction);
    double magnitude = exponent < 31 ? finite : fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t encode_f16(double value)
{
    if (!isfinite(value))
        return (uint16_t)((value < 0) << 15 | 31 << 10 | (isnan(value) ? 512 : 0));
    int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(value);
    int magnitude = ((exponent + 14) << 10) + (int)ldexp(fabs(value), 10 - exponent);
    return (uint16_t)((value < 0) << 15 | magnitude);
}

double matrix_get(const struct matrix *matrix, int64_t row, int64_t column)
{
    union element value = {0};
    copy_element(&value, element(matrix, row, column), matrix->dtype);
    switch (matrix->dtype) {
    case AMXGEMM_BF16:
        return (union element){.halves = {0, value.halves[0]}}.f32;
    case AMXGEMM_F16:
        return decode_f16(value.halves[0]);
    case AMXGEMM_S8:
        return value.s8;
    case AMXGEMM_U8:
        return value.u8;
    case AMXGEMM_S32:
        return value.s32;
    default:
        return value.f32;
    }
}

void matrix_set(const struct matrix *matrix, int64_t row, int64_t column, double value)
{
    union element bits = {.f32 = (float)value};
    if (matrix->dtype == AMXGEMM_BF16)
        bits.halves[0] = bits.halves[1];
    else if (matrix->dtype == AMXGEMM_F16)
        bits.halves[0] = encode_f16(value);
    else if (matrix->dtype != AMXGEMM_F32)
        bits.s32 = (int32_t)value;
    copy_element(element(matrix, row, column), &bits, matrix->dtype);
}

void matrix_fill(const struct matrix *matrix, double value)
{
    for (int64_t row = 0; row < matrix->rows; row++)
        for (int64_t column = 0; column < matrix->columns; column++)
            matrix_set(matrix, row, column, value);
}

/* The numbers of erand48, without a call for each. */
static double next_fraction(uint64_t *state)
{
    *state = (*state * 0x5DEECE66D + 0xB) & ((UINT64_C(1) << 48) - 1);
    return (double)(int64_t)*state * 0x1p-48;
}

void matrix_randomise(const struct matrix *matrix, struct random *random)
{
    uint64_t state = 0;
    memcpy(&state, random->state, sizeof random->state);
    bool bytes = element_bytes(matrix->dtype) == 1;
    for (int64_t row = 0; row < matrix->rows; row++)
        for (int64_t column = 0; column < matrix->columns; column++)
            matrix_set(matrix, row, column, next_fraction(&state) * (bytes ? 256 : 2) - !bytes);
    memcpy(random->state, &state, sizeof random->state);
}

static bool is_gap(const char *from, const char *to)
{
    for (; from < to; from++)
        if ((unsigned char)*from != GAP_BYTE)
            return false;
    return true;
}

bool matrix_gaps_are_untouched(const struct matrix *matrix)
{
    bool untouched = !matrix->mapping || (is_gap(matrix->mapping + PAGE, matrix->data) &&
                                          is_gap(matrix->data + matrix_bytes(matrix),
                                                 matrix->mapping + matrix->mapping_bytes - PAGE));
    for (int64_t row = 1; untouched && row < matrix->rows; row++)
        untouched = is_gap(element(matrix, row - 1, matrix->columns), element(matrix, row, 0));
    if (!untouched)
        fprintf(stderr, "bytes around the rows of a matrix were written\n");
    return untouched;
}

bool matrix_has_same_bits(const struct matrix *left, const struct matrix *right)
{
    size_t row_bytes = left->columns * element_bytes(left->dtype);
    for (int64_t row = 0; row < left->rows; row++) {
        if (memcmp(element(left, row, 0), element(right, row, 0), row_bytes) != 0) {
            fprintf(stderr, "row %ld of %ld x %ld differs\n", row, left->rows, left->columns);
            return false;
        }
    }
    return true;
}
