/* Builds weights, ops and problems, and fails the test if the library refuses one. */
#include "tests/service/harness/problem.h"

#include "tests/service/harness/outcome.h"

const struct types f32_types = {AMXGEMM_F32, AMXGEMM_F32, AMXGEMM_F32};

/* A dense matrix is given as callers usually give it. */
static int64_t ld_of(const struct matrix *matrix)
{
    return matrix->ld == matrix->columns ? 0 : matrix->ld;
}

amxgemm_weight_desc desc_of(const char *name, const struct matrix *w, amxgemm_layout layout)
{
    amxgemm_weight_desc desc = amxgemm_weight_desc_init();
    desc.name = name;
    desc.data = w->data;
    desc.n = layout == AMXGEMM_NK ? w->rows : w->columns;
    desc.k = layout == AMXGEMM_NK ? w->columns : w->rows;
    desc.ld = ld_of(w);
    desc.dtype = w->dtype;
    desc.layout = layout;
    return desc;
}

amxgemm_weight_id register_desc(amxgemm_client *client, amxgemm_weight_desc desc)
{
    amxgemm_weight_id id;
    assert_ok(amxgemm_register(client, &desc, &id));
    assert_int_not_equal(id, 0);
    return id;
}

amxgemm_weight_id register_matrix(amxgemm_client *client, const char *name, const struct matrix *w)
{
    return register_desc(client, desc_of(name, w, AMXGEMM_NK));
}

amxgemm_weight_info look_up(amxgemm_client *client, const char *name)
{
    amxgemm_weight_info info = amxgemm_weight_info_init();
    assert_ok(amxgemm_lookup(client, name, &info));
    return info;
}

struct matrix transpose_of(struct random *random, const struct matrix *matrix)
{
    int64_t ld = matrix->rows + random_between(random, 0, 3);
    struct matrix transpose = matrix_create(matrix->dtype, matrix->columns, matrix->rows, ld,
                                            random_between(random, 0, 3));
    int64_t size = element_bytes(matrix->dtype);
    for (int64_t i = 0; i < matrix->rows; i++)
        for (int64_t j = 0; j < matrix->columns; j++)
            for (int64_t byte = 0; byte < size; byte++)
                transpose.data[(j * ld + i) * size + byte] =
                    matrix->data[(i * matrix->ld + j) * size + byte];
    return transpose;
}

void move_to_block(amxgemm_client *client, struct matrix *matrix, size_t offset)
{
    void *block;
    assert_ok(amxgemm_alloc(client, offset + matrix_bytes(matrix), &block));
    void *data = memcpy((char *)block + offset, matrix->data, matrix_bytes(matrix));
    struct matrix moved =
        matrix_view(data, matrix->dtype, matrix->rows, matrix->columns, matrix->ld);
    matrix_destroy(matrix);
    *matrix = moved;
}

amxgemm_op op_of(amxgemm_weight_id weight, const struct matrix *a, const struct matrix *c)
{
    amxgemm_op op = amxgemm_op_init();
    op.weight = weight;
    op.m = a->rows;
    op.a = a->data, op.lda = ld_of(a), op.a_dtype = a->dtype;
    op.c = c->data, op.ldc = ld_of(c), op.c_dtype = c->dtype;
    return op;
}

amxgemm_ticket submit_one(amxgemm_client *client, const amxgemm_op *op)
{
    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(client, op, 1, &ticket));
    return ticket;
}

amxgemm_op long_job_op(amxgemm_client *client)
{
    const int64_t m = 2048;
    const int64_t side = 1024;
    void *zeroes;
    assert_ok(amxgemm_alloc(client, 2 * m * side * sizeof(float), &zeroes));
    struct matrix both = matrix_view(zeroes, AMXGEMM_F32, 2 * m, side, 0);
    struct matrix w = matrix_rows(&both, 0, side);
    struct matrix a = matrix_rows(&both, 0, m);
    struct matrix c = matrix_rows(&both, m, m);
    return op_of(register_matrix(client, NULL, &w), &a, &c);
}

amxgemm_ticket submit_long_job_of(amxgemm_client *client, amxgemm_op op)
{
    static amxgemm_op ops[1024];
    for (size_t i = 0; i < COUNT(ops); i++)
        ops[i] = op;

    amxgemm_ticket ticket;
    assert_ok(amxgemm_submit(client, ops, COUNT(ops), &ticket));
    return ticket;
}

amxgemm_ticket submit_long_job(amxgemm_client *client)
{
    return submit_long_job_of(client, long_job_op(client));
}

struct problem problem_create(amxgemm_client *client, struct random *random, struct types types,
                              struct shape shape)
{
    struct problem problem = {0};
    problem.a = matrix_random(random, types.a, shape.m, shape.k);
    problem.w = matrix_random(random, types.w, shape.n, shape.k);
    problem.c = matrix_random(random, types.c, shape.m, shape.n);
    problem.old_c = matrix_clone(&problem.c);

    struct matrix kn = transpose_of(random, &problem.w);
    amxgemm_weight_desc desc = random_between(random, 0, 1) ? desc_of(NULL, &problem.w, AMXGEMM_NK)
                                                            : desc_of(NULL, &kn, AMXGEMM_KN);
    problem.op = op_of(register_desc(client, desc), &problem.a, &problem.c);
    matrix_destroy(&kn);
    return problem;
}

void problem_share(amxgemm_client *client, struct problem *problem)
{
    move_to_block(client, &problem->a, 0);
    move_to_block(client, &problem->c, 0);
    problem->op.a = problem->a.data;
    problem->op.c = problem->c.data;
}

bool problem_is_solved(const struct problem *problem)
{
    struct product product = {&problem->a,     &problem->w,       &problem->c,
                              &problem->old_c, problem->op.alpha, problem->op.beta};
    return product_is_right(&product) && matrix_gaps_are_untouched(&problem->c);
}

bool problem_is_untouched(const struct problem *problem)
{
    return matrix_has_same_bits(&problem->c, &problem->old_c) &&
           matrix_gaps_are_untouched(&problem->c);
}

void problem_destroy(struct problem *problem)
{
    matrix_destroy(&problem->a);
    matrix_destroy(&problem->w);
    matrix_destroy(&problem->c);
    matrix_destroy(&problem->old_c);
}
