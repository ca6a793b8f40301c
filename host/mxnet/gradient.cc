// A library picks the storage and pattern of a gradient. The host wants those of the input.
#include <algorithm>
#include <cstring>

#include "operator.h"

namespace {

// A Row is the stored values of one row. If they have no `columns`, they are the whole row.
struct Row {
    int64_t first; // the position of the first value
    int64_t count;
    const int64_t *columns;
};

// Rows reads a tensor of any storage type as a list of stored rows.
struct Rows {
    int64_t count() const {
        return tensor.stype == OPDOCK_ROW_SPARSE ? tensor.sparse->nnz : tensor.shape[0];
    }

    int64_t id(int64_t i) const {
        return tensor.stype == OPDOCK_ROW_SPARSE ? indices()[i] : i;
    }

    Row operator[](int64_t i) const {
        if (tensor.stype != OPDOCK_CSR) {
            const int64_t width = tensor.count / count();
            return {i * width, width, nullptr};
        }
        const int64_t *indptr = static_cast<const int64_t *>(tensor.sparse->indptr);
        return {indptr[i], indptr[i + 1] - indptr[i], indices() + indptr[i]};
    }

    const int64_t *indices() const {
        return static_cast<const int64_t *>(tensor.sparse->indices);
    }

    const MXTensor &tensor;
};

} // namespace

static bool is_sound(const MXTensor &tensor) {
    if (tensor.stype == OPDOCK_DENSE) {
        return true;
    }
    const MXSparse &sparse = *tensor.sparse;
    const int64_t *indptr = static_cast<const int64_t *>(sparse.indptr);
    const int64_t *indices = static_cast<const int64_t *>(sparse.indices);
    const int64_t rows = tensor.shape[0];
    const int64_t limit = indptr ? tensor.shape[1] : rows;
    return (!indptr || (indptr[0] == 0 && indptr[rows] == sparse.nnz &&
                        std::is_sorted(indptr, indptr + rows + 1))) &&
           std::all_of(indices, indices + sparse.nnz,
                       [=](int64_t index) { return 0 <= index && index < limit; });
}

// Returns the place of `id` among `count` ascending ids, or -1. With no `ids`, all are there.
static int64_t place_of(const int64_t *ids, int64_t count, int64_t id) {
    if (!ids) {
        return id;
    }
    const int64_t *found = std::lower_bound(ids, ids + count, id);
    return found != ids + count && *found == id ? found - ids : -1;
}

void check_projection(OpResource *res, const MXTensor &input, OpdockStorage stype) {
    if (input.device_type != OPDOCK_CPU) {
        FAIL(res, OPDOCK_UNSUPPORTED,
             "on a GPU, an MXNet operator's backward needs dense inputs and gradients");
    }
    if (input.ndim < 2 || (stype == OPDOCK_CSR && input.ndim > 2)) {
        FAIL(res, OPDOCK_BAD_PLUGIN, "inferSType picks %s for the gradient of an input that is %s",
             stype == OPDOCK_CSR ? "csr" : "row_sparse", opdock_shape_text(&input).text);
    }
}

void project_gradient(OpResource *res, const MXTensor &written, const MXTensor &gradient) {
    if (!is_sound(written)) {
        FAIL(res, OPDOCK_BAD_PLUGIN,
             "backward gave a sparse gradient an index out of range, or an indptr that does not "
             "ascend from 0 to the count that it gave alloc_sparse");
    }
    const Rows sources = {written};
    const Rows targets = {gradient};
    const int64_t *target_ids = gradient.stype == OPDOCK_ROW_SPARSE ? targets.indices() : nullptr;
    const int64_t size = OPDOCK_DTYPE_BYTES(gradient.dtype);
    for (int64_t i = 0; gradient.count > 0 && i < sources.count(); i++) {
        const int64_t place = place_of(target_ids, targets.count(), sources.id(i));
        if (place < 0) {
            continue;
        }
        const Row from = sources[i];
        const Row to = targets[place];
        for (int64_t j = 0; j < from.count; j++) {
            const int64_t k = place_of(to.columns, to.count, from.columns ? from.columns[j] : j);
            if (k >= 0) {
                memcpy(static_cast<char *>(gradient.data) + (to.first + k) * size,
                       static_cast<const char *>(written.data) + (from.first + j) * size, size);
            }
        }
    }
}
