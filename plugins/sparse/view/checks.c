#include "checks.h"

#include "common/values.h"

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
    return shapes_differ(tensor, other)
               ? opdock_fail(res, OPDOCK_INVALID, "%s is %s but %s is %s; the shapes must match",
                             name, opdock_shape_text(tensor).text, other_name,
                             opdock_shape_text(other).text)
               : OPDOCK_OK;
}

OpdockStatus check_ids(OpResource *res, FindStrayId *find, const char *name, const MXTensor *ids,
                       Negatives negatives, const MXTensor *tensor, int64_t dim,
                       const char *advice) {
    const int64_t size = tensor->shape[dim];
    StrayId stray;
    OPDOCK_TRY(find(res, ids->data, ids->dtype, ids->count,
                    negatives == ALLOW_NEGATIVES ? INT64_MIN : 0, size, &stray));
    if (stray.position < 0) {
        return OPDOCK_OK;
    }
    return opdock_fail(
        res, OPDOCK_INVALID, "%s[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " %s%s", name,
        stray.position, stray.id, size, dim_noun(dim), stray.id < 0 ? ", numbered from 0" : advice);
}
