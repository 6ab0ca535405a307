/* The headers that ggml keeps for its backends, and what we ask of them about a tensor. */
#ifndef GGML_INTERNALS_H
#define GGML_INTERNALS_H

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#define BACKEND_NAME "AMXGEMM"

/* To the host's log. */
#define WARN(format, ...) GGML_LOG_WARN("amxgemm: " format "\n", __VA_ARGS__)

/* Views compute nothing, and nor do the branches that a graph has not selected. */
static inline bool node_is_work(const struct ggml_tensor *node)
{
    return !ggml_op_is_empty(node->op) && node->flags & GGML_TENSOR_FLAG_COMPUTE;
}

/* The tensor that owns this one's memory. */
static inline const struct ggml_tensor *tensor_owner(const struct ggml_tensor *tensor)
{
    return tensor->view_src ? tensor->view_src : tensor;
}

/* The elements from one row to the next, if all the rows are dense and evenly spaced; or else 0. */
static inline int64_t tensor_row_stride(const struct ggml_tensor *tensor)
{
    const size_t element = ggml_type_size(tensor->type);
    size_t stride = 0;
    int64_t rows = 1;
    for (int axis = 1; axis < GGML_MAX_DIMS; rows *= tensor->ne[axis++]) {
        if (tensor->ne[axis] <= 1)
            continue;
        if (rows <= 1)
            stride = tensor->nb[axis];
        if (tensor->nb[axis] != rows * stride || stride < tensor->ne[0] * element)
            return 0;
    }
    if ((tensor->nb[0] != element && tensor->ne[0] > 1) || stride % element != 0)
        return 0;
    return stride ? (int64_t)(stride / element) : tensor->ne[0];
}

#endif
