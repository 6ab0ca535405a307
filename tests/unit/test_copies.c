/* Stand-ins in shared memory overlap exactly as the caller's matrices do, and take little room. */
#include "client/lib/copies.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

enum {
    MAX_ITEMS = 6,
    MEMORY_BYTES = 16384
};

static char memory[MEMORY_BYTES];

static struct copy slice(int64_t start, int64_t rows, int64_t row_bytes, int64_t stride_bytes,
                         int64_t element_bytes, struct wire_matrix *wire)
{
    struct extent extent = {rows, row_bytes, stride_bytes, (rows - 1) * stride_bytes + row_bytes};
    return (struct copy){memory + start, extent, element_bytes, .wire = wire};
}

/* Most strides are multiples of one period, as for slices of one matrix. */
static struct copy random_slice(struct random *random, int64_t period, struct wire_matrix *wire)
{
    int64_t element_bytes = 1 << random_below(random, 3);
    int64_t ld = random_below(random, 4) ? period * (1 + random_below(random, 2)) / element_bytes
                                         : 1 + random_below(random, 200);
    int64_t columns = 1 + random_below(random, random_below(random, 4) ? (ld + 3) / 4 : ld);
    return slice(random_below(random, 2048), 1 + random_below(random, 6), columns * element_bytes,
                 ld * element_bytes, element_bytes, wire);
}

/* Each original byte must have one stand-in, and each stand-in one original. */
static void check_one_to_one(const struct copy *items, size_t count, size_t bytes)
{
    static int32_t stand_in_of[MEMORY_BYTES], original_of[MAX_ITEMS * MEMORY_BYTES];
    require(bytes <= COUNT(original_of));
    memset(stand_in_of, -1, sizeof stand_in_of);
    memset(original_of, -1, bytes * sizeof *original_of);
    for (const struct copy *item = items; item < items + count; item++) {
        const struct extent *extent = &item->extent;
        int64_t stride_bytes = item->wire->ld * item->element_bytes;
        require(stride_bytes >= extent->row_bytes);
        for (int64_t row = 0; row < extent->rows; row++) {
            for (int64_t i = 0; i < extent->row_bytes; i++) {
                int64_t from = item->original - memory + row * extent->stride_bytes + i;
                int64_t to = (int64_t)item->wire->offset + row * stride_bytes + i;
                require(to < (int64_t)bytes);
                require(stand_in_of[from] == -1 || stand_in_of[from] == to);
                require(original_of[to] == -1 || original_of[to] == from);
                stand_in_of[from] = (int32_t)to;
                original_of[to] = (int32_t)from;
            }
        }
    }
}

static void stand_ins_overlap_as_their_originals_do(void **state)
{
    (void)state;
    struct random random = random_seeded(1);
    for (int trial = 0; trial < 10000; trial++) {
        struct wire_matrix wires[MAX_ITEMS];
        struct copy items[MAX_ITEMS];
        size_t count = 1 + random_below(&random, MAX_ITEMS);
        int64_t period = 4 * (1 + random_below(&random, 200));
        for (size_t i = 0; i < count; i++) {
            items[i] = i > 0 && random_below(&random, 8) == 0 ? items[i - 1]
                                                              : random_slice(&random, period, NULL);
            items[i].wire = &wires[i];
        }
        check_one_to_one(items, count, copies_lay_out(items, count));
    }
}

static void the_gaps_take_no_room(void **state)
{
    (void)state;
    struct wire_matrix wires[2];
    struct copy apart[] = {slice(0, 4, 64, 4096, 4, &wires[0]),
                           slice(2000, 4, 64, 4000, 4, &wires[1])};
    assert_int_equal(copies_lay_out(apart, 2), 2 * 4 * 64);

    struct copy overlapping[] = {slice(0, 4, 128, 4096, 4, &wires[0]),
                                 slice(64, 2, 128, 8192, 4, &wires[1])};
    assert_in_range(copies_lay_out(overlapping, 2), 4 * 128, 4 * 192);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stand_ins_overlap_as_their_originals_do),
        cmocka_unit_test(the_gaps_take_no_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
