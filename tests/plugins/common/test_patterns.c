/* Derived patterns and the split, against their definitions. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "common/pattern/derived.h"
#include "common/pattern/split.h"
#include "common/pattern/transpose.h"
#include "plain_resource.h"
#include "random_pattern.h"

#include <cmocka.h>

static const PatternShape shapes[] = {
    {.rows = 0, .columns = 0},
    {.rows = 5000, .columns = 3},
    {.rows = 40, .columns = 30, .longest = 3},
    {.rows = 9000, .columns = 500, .longest = 30},
    {.rows = 3000, .columns = 200000, .longest = 90},
    {.rows = 31, .columns = 70, .longest = 2, .long_row = SPAN_ENTRIES},
    {.rows = 31, .columns = 70, .longest = 0, .long_row = SPAN_ENTRIES + 1},
    {.rows = 11, .columns = 70, .longest = 3 * (int64_t)SPAN_ENTRIES, .long_row = 40000},
    {.rows = 300, .columns = 100000, .longest = 4},
};

static void for_each_pattern(void (*check)(OpResource *res, const Pattern *pattern)) {
    for (size_t i = 0; i < 4 * sizeof shapes / sizeof shapes[0]; i++) {
        PlainResource resource = plain_resource(i % 3 == 0 ? 1 : 7);
        PatternShape shape = shapes[i / 4];
        shape.slots = i & 1;
        shape.index_dtype = i & 2 ? OPDOCK_INT64 : OPDOCK_INT32;
        const Pattern pattern = random_pattern(&resource.table, i, shape);
        check(&resource.table, &pattern);
        plain_resource_clear(&resource);
    }
}

/* `result` has each entry of `pattern` once, mirrored, and in the order that they had. */
static void assert_mirrored(OpResource *res, const Pattern *pattern, const Pattern *result) {
    int64_t *position_of = res->alloc_cpu(res, pattern->nnz, sizeof(int64_t));
    for (int64_t p = 0; p < pattern->nnz; p++) {
        position_of[pattern_slot(pattern, p)] = p;
    }
    assert_int_equal(result->columns, pattern->rows);
    assert_int_equal(pattern_start(result, 0), 0);
    assert_int_equal(pattern_start(result, result->rows), pattern->nnz);
    for (int64_t row = 0; row < result->rows; row++) {
        int64_t previous = -1;
        for (int64_t q = pattern_start(result, row); q < pattern_start(result, row + 1); q++) {
            const int64_t p = position_of[pattern_slot(result, q)];
            const int64_t source = pattern_column(result, q);
            assert_true(p > previous);
            assert_int_equal(pattern_column(pattern, p), pattern_row_id(result, row));
            assert_in_range(p, pattern_start(pattern, source),
                            pattern_start(pattern, source + 1) - 1);
            previous = p;
        }
    }
}

static void assert_compact(const Pattern *pattern) {
    for (int64_t row = 0; row < pattern->rows; row++) {
        assert_true(pattern_start(pattern, row) < pattern_start(pattern, row + 1));
        assert_true(row == 0 || pattern_row_id(pattern, row - 1) < pattern_row_id(pattern, row));
    }
}

static void check_transposes(OpResource *res, const Pattern *pattern) {
    Pattern result;
    assert_int_equal(pattern_transpose(res, pattern, &result), OPDOCK_OK);
    assert_int_equal(result.rows, pattern->columns);
    assert_mirrored(res, pattern, &result);
    assert_int_equal(pattern_transpose_compact(res, pattern, &result), OPDOCK_OK);
    assert_mirrored(res, pattern, &result);
    assert_compact(&result);
}

static void transposes_mirror_every_entry(void **state) {
    for_each_pattern(check_transposes);
}

static void check_compact(OpResource *res, const Pattern *pattern) {
    Pattern result;
    assert_int_equal(pattern_compact(res, pattern, &result), OPDOCK_OK);
    assert_compact(&result);
    assert_int_equal(pattern_start(&result, 0), 0);
    assert_int_equal(pattern_start(&result, result.rows), pattern->nnz);
    for (int64_t row = 0; row < result.rows; row++) {
        const int64_t id = pattern_row_id(&result, row);
        assert_int_equal(pattern_start(&result, row), pattern_start(pattern, id));
        assert_int_equal(pattern_start(&result, row + 1), pattern_start(pattern, id + 1));
    }
}

static void compact_patterns_keep_the_rows_with_entries(void **state) {
    for_each_pattern(check_compact);
}

static void a_compact_transpose_ignores_empty_columns(void **state) {
    PlainResource resource = plain_resource(2);
    const PatternShape shape = {200, INT64_C(1) << 60, 9, .index_dtype = OPDOCK_INT64};
    const Pattern pattern = random_pattern(&resource.table, 1, shape);
    Pattern result;
    assert_int_equal(pattern_transpose_compact(&resource.table, &pattern, &result), OPDOCK_OK);
    assert_mirrored(&resource.table, &pattern, &result);
    assert_compact(&result);
    plain_resource_clear(&resource);
}

static void check_split(OpResource *res, const Pattern *pattern) {
    Split split;
    assert_int_equal(split_of(res, pattern, &split), OPDOCK_OK);
    int64_t row = 0, position = 0, pieces = 0, long_rows = 0;
    for (const Span *span = split.spans; span < split.spans + split.num_spans; span++) {
        assert_int_equal(span->first_row, row);
        assert_int_equal(span->begin, position);
        assert_in_range(span->end - span->begin, 0, SPAN_ENTRIES);
        assert_in_range(span->end_row - row, 1, span->piece < 0 ? SPAN_ENTRIES : 1);
        position = span->end;
        const bool ends_row = position == pattern_start(pattern, span->end_row);
        if (span->piece < 0) {
            assert_true(ends_row && span->begin == pattern_start(pattern, row));
        } else {
            const LongRow *long_row = &split.long_rows[long_rows];
            assert_int_equal(span->piece, pieces++);
            assert_int_equal(long_row->row, row);
            assert_int_equal(span->begin, pattern_start(pattern, row) +
                                              (span->piece - long_row->first_piece) * SPAN_ENTRIES);
            assert_int_equal(ends_row, pieces == long_row->end_piece);
            long_rows += ends_row;
        }
        row = ends_row ? span->end_row : row;
    }
    assert_int_equal(row, pattern->rows);
    assert_int_equal(pieces, split.num_pieces);
    assert_int_equal(long_rows, split.num_long_rows);
}

static void spans_cover_a_pattern_in_order(void **state) {
    for_each_pattern(check_split);
}

static void dense_transposes_move_values_of_any_size(void **state) {
    static const int64_t sides[] = {0, 1, 7, 16, 35, 300};
    PlainResource resource = plain_resource(3);
    OpResource *res = &resource.table;
    for (int i = 0; i < 36 * 5; i++) {
        const int64_t rows = sides[i % 6], columns = sides[i / 6 % 6], size = 1 << (i / 36);
        const char *from = random_values(res, i, OPDOCK_FLOAT64, 2 * rows * columns).data;
        char *to = res->alloc_cpu(res, rows * columns, size);
        assert_int_equal(transpose_dense(res, to, from, rows, columns, size), OPDOCK_OK);
        for (int64_t j = 0; j < rows * columns; j++) {
            assert_memory_equal(to + (j % columns * rows + j / columns) * size, from + j * size,
                                size);
        }
        plain_resource_clear(&resource);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(transposes_mirror_every_entry),
        cmocka_unit_test(compact_patterns_keep_the_rows_with_entries),
        cmocka_unit_test(a_compact_transpose_ignores_empty_columns),
        cmocka_unit_test(spans_cover_a_pattern_in_order),
        cmocka_unit_test(dense_transposes_move_values_of_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
