#include "map.h"

int64_t list_ones(const MXTensor *index, int64_t size, const MXSparse *pattern) {
    int64_t nnz = 0;
    opdock_set_index(pattern->indptr, pattern->index_dtype, 0, 0);
    for (int64_t k = 0; k < index->count; k++) {
        const int64_t id = opdock_index(index->data, index->dtype, k);
        if (id >= 0 && id < size) {
            opdock_set_index(pattern->indices, pattern->index_dtype, nnz++, id);
        }
        opdock_set_index(pattern->indptr, pattern->index_dtype, k + 1, nnz);
    }
    return nnz;
}

OpdockStatus map_pattern(OpResource *res, const Map *map, OpdockDType index_dtype,
                         Pattern *pattern) {
    const int64_t rows = map->index->count;
    const MXSparse arrays = {.index_dtype = index_dtype,
                             .indptr = TRY_ALLOC(res, rows + 1, OPDOCK_DTYPE_BYTES(index_dtype)),
                             .indices = TRY_ALLOC(res, rows, OPDOCK_DTYPE_BYTES(index_dtype))};
    *pattern = (Pattern){.rows = rows,
                         .columns = map->size,
                         .nnz = list_ones(map->index, map->size, &arrays),
                         .index_dtype = index_dtype,
                         .indptr = arrays.indptr,
                         .indices = arrays.indices};
    return OPDOCK_OK;
}

typedef struct Gather {
    const Map *of_lines; /* at most one of these two is given */
    const Map *of_indices;
    Lines whole;
    void *values;
} Gather;

static void gather_line(const void *arg, const Line *line, int64_t worker) {
    const Gather job = *(const Gather *)arg;
    const int64_t size = OPDOCK_DTYPE_BYTES(job.whole.dtype);
    const Line source =
        find_line(&job.whole, job.of_lines ? map_source(job.of_lines, line->id) : line->id);
    char *to = (char *)job.values + line->first * size;
    if (source.count == 0) {
        memset(to, 0, (size_t)(line->count * size));
    } else if (!job.of_indices && !line->indices && !source.indices && source.step == 1) {
        copy_run(to, 0, job.whole.values, source.first, line->count, size);
    } else {
        for (int64_t i = 0; i < line->count; i++) {
            const int64_t index = line_index(line, i);
            const int64_t position =
                line_find(&source, job.of_indices ? map_source(job.of_indices, index) : index, i);
            take_value(to, i, job.whole.values, position, size);
        }
    }
}

OpdockStatus gather_values(OpResource *res, const Map *map, const MXTensor *whole,
                           const MXTensor *part) {
    const Lines lines = stored_lines(part);
    const bool of_lines = map && map->dim == major_dim(part);
    Gather job = {of_lines ? map : NULL, of_lines ? NULL : map, .values = part->data};
    OPDOCK_TRY(lines_along(res, whole, major_dim(part), &job.whole));
    return each_line(res, &lines, gather_line, &job);
}
