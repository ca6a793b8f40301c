#include "checks.h"

#include "gpu.h"

static OpdockStatus check_rank(OpResource *res, const char *name, const MXTensor *tensor,
                               bool suits, const char *expected) {
    return suits ? OPDOCK_OK
                 : opdock_fail(res, OPDOCK_INVALID, "%s must be %s, but is %s%s", name, expected,
                               tensor->ndim == 1 ? "a vector of " : "",
                               opdock_shape_text(tensor).text);
}

OpdockStatus check_matrix(OpResource *res, const char *name, const MXTensor *tensor) {
    return check_rank(res, name, tensor, tensor->ndim == 2, "a matrix");
}

OpdockStatus check_vector(OpResource *res, const char *name, const MXTensor *tensor) {
    return check_rank(res, name, tensor, tensor->ndim == 1, "a vector");
}

OpdockStatus check_dim(OpResource *res, const MXTensor *x, int64_t dim) {
    return dim ? check_rank(res, "x", x, x->ndim == 2, "a matrix to have columns")
               : check_rank(res, "x", x, x->ndim > 0, "a tensor that has rows");
}

OpdockStatus check_one_each(OpResource *res, const char *name, const MXTensor *vector,
                            const MXTensor *x, int64_t dim) {
    OPDOCK_TRY(check_dim(res, x, dim));
    OPDOCK_TRY(check_vector(res, name, vector));
    if (!opdock_sizes_differ(vector->shape[0], x->shape[dim])) {
        return OPDOCK_OK;
    }
    const bool fits_other = x->ndim == 2 && vector->shape[0] == x->shape[!dim];
    const char *hint = dim ? " (did you mean dim=0?)" : " (did you mean dim=1?)";
    return opdock_fail(
        res, OPDOCK_INVALID,
        "%s has %" PRId64 " items, but needs one for each of the %" PRId64 " %s of x%s", name,
        vector->shape[0], x->shape[dim], dim_noun(dim), fits_other ? hint : "");
}

OpdockStatus check_same_shape(OpResource *res, const char *name, const MXTensor *tensor,
                              const char *other_name, const MXTensor *other) {
    bool differ = tensor->ndim != other->ndim;
    for (int32_t d = 0; !differ && d < tensor->ndim; d++) {
        differ = opdock_sizes_differ(tensor->shape[d], other->shape[d]);
    }
    return differ ? opdock_fail(res, OPDOCK_INVALID, "%s is %s but %s is %s; the shapes must match",
                                name, opdock_shape_text(tensor).text, other_name,
                                opdock_shape_text(other).text)
                  : OPDOCK_OK;
}

static OpdockStatus find_stray_id(OpResource *res, const MXTensor *ids, int64_t least, int64_t size,
                                  StrayId *stray) {
    RETURN_IF_ON_GPU(ids, find_stray_id_cuda(res, ids, least, size, stray));
    for (int64_t i = 0; i < ids->count; i++) {
        const int64_t id = opdock_index(ids->data, ids->dtype, i);
        if (id < least || id >= size) {
            *stray = (StrayId){i, id};
            break;
        }
    }
    return OPDOCK_OK;
}

OpdockStatus check_ids(OpResource *res, const char *name, const MXTensor *ids, Negatives negatives,
                       const MXTensor *tensor, int64_t dim, const char *advice) {
    const int64_t size = tensor->shape[dim];
    StrayId stray = {.position = -1};
    OPDOCK_TRY(find_stray_id(res, ids, negatives == ALLOW_NEGATIVES ? INT64_MIN : 0, size, &stray));
    if (stray.position < 0) {
        return OPDOCK_OK;
    }
    return opdock_fail(
        res, OPDOCK_INVALID, "%s[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " %s%s", name,
        stray.position, stray.id, size, dim_noun(dim), stray.id < 0 ? ", numbered from 0" : advice);
}
