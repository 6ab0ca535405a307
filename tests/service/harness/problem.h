/* From the tests' matrices to the library's weights and ops. */
#ifndef SERVICE_PROBLEM_H
#define SERVICE_PROBLEM_H

#include "tests/support/matrix.h"

extern const struct types f32_types;

/* `w` is N x K or K x N, as `layout` says. `name` may be NULL. */
amxgemm_weight_desc desc_of(const char *name, const struct matrix *w, amxgemm_layout layout);
amxgemm_weight_id register_desc(amxgemm_client *client, amxgemm_weight_desc desc);
amxgemm_weight_id register_matrix(amxgemm_client *client, const char *name, const struct matrix *w);
amxgemm_weight_info look_up(amxgemm_client *client, const char *name);

/* With a random stride and alignment. */
struct matrix transpose_of(struct random *random, const struct matrix *matrix);

/* Moves a matrix, gaps and all, to the end of a new block, `offset` bytes from its start. */
void move_to_block(amxgemm_client *client, struct matrix *matrix, size_t offset);

amxgemm_op op_of(amxgemm_weight_id weight, const struct matrix *a, const struct matrix *c);
amxgemm_ticket submit_one(amxgemm_client *client, const amxgemm_op *op);

/* A list with over four teraflops of work: many seconds for the fixture's two threads, and to be
 * cancelled long before. It holds up the client's later tickets. */
amxgemm_ticket submit_long_job(amxgemm_client *client);

/* The same in two steps, since registering its weight would wait behind an earlier long job. */
amxgemm_op long_job_op(amxgemm_client *client);
amxgemm_ticket submit_long_job_of(amxgemm_client *client, amxgemm_op op);

struct shape {
    int64_t m, k, n;
};

/* An op on random matrices, and what it takes to check the result. */
struct problem {
    struct matrix a, w, c, old_c;
    amxgemm_op op;
};

/* In ordinary memory. The weight is unnamed, and was registered in a random layout. */
struct problem problem_create(amxgemm_client *client, struct random *random, struct types types,
                              struct shape shape);

/* Moves A and C to blocks, which start at op.a and op.c. */
void problem_share(amxgemm_client *client, struct problem *problem);

/* Both also check the gaps of C, and may be called from any thread or process. */
bool problem_is_solved(const struct problem *problem);
bool problem_is_untouched(const struct problem *problem);

/* Leaves the weight and any blocks to the client. */
void problem_destroy(struct problem *problem);

#endif
