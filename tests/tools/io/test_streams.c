/* Reading and writing when a file is cut or changed anywhere, or memory runs out at any point. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "edges/edge_list.h"
#include "io/io.h"
#include "text/stream.h"

/* ---- The allocator, as the linker redirects it --------------------------------------------- */

static int64_t allocations_left = -1; /* the one that finds this 0 fails */
static size_t largest_request;

static bool grant(size_t bytes) {
    largest_request = bytes > largest_request ? bytes : largest_request;
    return allocations_left-- != 0;
}

#define WRAP(name, parameters, arguments, bytes)                                                   \
    void *__real_##name parameters;                                                                \
    __attribute__((visibility("default"))) void *__wrap_##name parameters;                         \
    void *__wrap_##name parameters {                                                               \
        return grant(bytes) ? __real_##name arguments : NULL;                                      \
    }
WRAP(malloc, (size_t size), (size), size)
WRAP(calloc, (size_t count, size_t size), (count, size), count *size)
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size)
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size), count *size)
WRAP(strndup, (const char *text, size_t size), (text, size), size)

/* ---- Samples ------------------------------------------------------------------------------- */

static const char *const texts[] = {
    "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 1 1.5\n3 1 -2\n",
    "%%MatrixMarket matrix array integer symmetric\n3 3\n1\n2\n3\n4\n5\n6\n",
    "%%MatrixMarket matrix array real general\n3 3\n1.5\n0\n-2\n0\n0\n0\n-2\n0\n0\n",
};
static const float expected[] = {1.5F, 0, -2, 0, 0, 0, -2, 0, 0};
static const char *const names[] = {"a.npy", "a.npz", "a.mtx", "a.mtx.gz", "a.mtx.bz2", "a.tar.gz"};
#define NUM_NAMES (sizeof names / sizeof *names)

static OpdockHost *host;
static OpdockError error;
static char folder[] = "io-XXXXXX";

static OpdockStatus read_bytes(const char *bytes, size_t size, Contents *contents) {
    FILE *file = fmemopen((void *)bytes, size, "r");
    assert_non_null(file);
    const OpdockStatus status = io_read(file, "sample", NULL, NULL, contents, &error);
    (void)fclose(file);
    return status;
}

/* Frees the contents. */
static OpdockStatus make_tensor(Contents *contents, OpdockStorage sparse, OpdockTensor **tensor) {
    contents->stype = contents->stype == OPDOCK_DENSE ? OPDOCK_DENSE : sparse;
    OpdockStatus status = contents_cast(contents, OPDOCK_FLOAT32, &error);
    if (status == OPDOCK_OK) {
        status = contents_to_tensor(contents, host, 0, tensor, &error);
    }
    contents_free(contents);
    return status;
}

static OpdockStatus write_sample(const char *text, OpdockStorage sparse, const char *name) {
    Contents contents;
    OpdockTensor *tensor = NULL;
    OPDOCK_TRY(read_bytes(text, strlen(text), &contents));
    OPDOCK_TRY(make_tensor(&contents, sparse, &tensor));
    const OpdockStatus status = io_write_files(&name, &tensor, 1, &error);
    opdock_tensor_release(tensor);
    return status;
}

static void assert_is_the_sample(Contents *contents) {
    OpdockTensor *tensor = NULL;
    OpdockTensor *dense = NULL;
    assert_int_equal(make_tensor(contents, OPDOCK_CSR, &tensor), OPDOCK_OK);
    assert_int_equal(opdock_tensor_to_dense(tensor, &dense, &error), OPDOCK_OK);
    assert_int_equal(opdock_tensor_view(dense)->count, 9);
    assert_memory_equal(opdock_tensor_view(dense)->data, expected, sizeof expected);
    opdock_tensor_release(dense);
    opdock_tensor_release(tensor);
}

static size_t sample_bytes(const char *name, char *bytes, size_t room) {
    assert_int_equal(write_sample(texts[0], OPDOCK_CSR, name), OPDOCK_OK);
    FILE *file = fopen(name, "rb");
    assert_non_null(file);
    const size_t size = fread(bytes, 1, room, file);
    (void)fclose(file);
    assert_int_equal(unlink(name), 0);
    assert_in_range(size, 1, room - 1);
    return size;
}

/* ---- Tests --------------------------------------------------------------------------------- */

/* Some bytes, such as a last newline or a time stamp, do not matter. */
static void assert_right_or_refused(const char *bytes, size_t size) {
    Contents contents;
    if (read_bytes(bytes, size, &contents) == OPDOCK_OK) {
        assert_is_the_sample(&contents);
    } else {
        assert_memory_equal(error.message, "sample: ", strlen("sample: "));
    }
}

static void a_cut_file_is_never_misread(void **state) {
    for (size_t n = 0; n < NUM_NAMES; n++) {
        char bytes[4096];
        for (size_t size = sample_bytes(names[n], bytes, sizeof bytes); size > 0; size--) {
            assert_right_or_refused(bytes, size);
        }
    }
}

static void a_changed_archive_is_never_misread(void **state) {
    const char *const archives[] = {"a.npz", "a.mtx.gz", "a.mtx.bz2", "a.tar.gz"};
    for (size_t n = 0; n < sizeof archives / sizeof *archives; n++) {
        char bytes[4096];
        const size_t size = sample_bytes(archives[n], bytes, sizeof bytes);
        for (size_t i = 0; i < size; i++) {
            bytes[i] ^= 1;
            assert_right_or_refused(bytes, size);
            bytes[i] ^= 1;
        }
    }
}

static OpdockStatus round_trip(const char *text, const char *name) {
    OPDOCK_TRY(write_sample(text, OPDOCK_ROW_SPARSE, name));
    Contents contents;
    const OpdockStatus status = io_read_file(name, NULL, NULL, &contents, &error);
    contents_free(&contents);
    assert_int_equal(unlink(name), 0);
    return status;
}

static void any_allocation_may_fail(void **state) {
    for (size_t i = 0; i < NUM_NAMES * sizeof texts / sizeof *texts; i++) {
        bool one_failed = true;
        for (int64_t granted = 0; one_failed; granted++) {
            allocations_left = granted;
            const OpdockStatus status = round_trip(texts[i / NUM_NAMES], names[i % NUM_NAMES]);
            one_failed = allocations_left < 0;
            allocations_left = -1;
            assert_int_equal(status, one_failed ? OPDOCK_NO_MEMORY : OPDOCK_OK);
            assert_int_not_equal(access(names[i % NUM_NAMES], F_OK), 0);
        }
    }
}

static OpdockStatus pull_file(void *file, char *into, size_t room, size_t *got,
                              OpdockError *failure) {
    *got = fread(into, 1, room, file);
    return OPDOCK_OK;
}

static OpdockStatus read_edges(FILE *file, const EdgeOptions *options, EdgeList *list) {
    Stream stream;
    Lines lines;
    rewind(file);
    OPDOCK_TRY(stream_open(&stream, pull_file, file, &error));
    const OpdockStatus status =
        lines_open(&lines, &stream, &error) ?: edge_list_read(&lines, options, list);
    stream_close(&stream);
    return status;
}

/* The arrays grow, and a large target widens them. The sources look like a shuffled index column
 * until the first of them comes again. */
static void any_allocation_for_an_edge_list_may_fail(void **state) {
    enum { EDGES = 3000 };
    const EdgeOptions options = {.relabels = true, .wants_weights = true, .spelling = {"", "", ""}};
    FILE *file = tmpfile();
    for (int64_t i = 0; i < EDGES; i++) {
        assert_true(
            fprintf(file, "%" PRId64 ",%" PRId64 ",7\n", EDGES - 1 - i % (EDGES - 1), i << 20) > 0);
    }
    int64_t granted = 0;
    EdgeList list = {0};
    for (bool one_failed = true; one_failed; granted++) {
        allocations_left = granted;
        const OpdockStatus status = read_edges(file, &options, &list);
        one_failed = allocations_left < 0;
        allocations_left = -1;
        assert_int_equal(status, one_failed ? OPDOCK_NO_MEMORY : OPDOCK_OK);
    }
    print_message("%" PRId64 " allocations fail with an error\n", granted - 1);
    assert_true(granted > 20 && list.count == EDGES);
    assert_int_equal(list.ids[((int32_t *)list.ends[1])[EDGES - 1]], (int64_t)(EDGES - 1) << 20);
    edge_list_free(&list);
    assert_int_equal(fclose(file), 0);
}

static void a_header_alone_allocates_nothing(void **state) {
    static const char claims[][96] = {
        "%%MatrixMarket matrix coordinate real symmetric\n9 9 1000000000\n1 1 1\n",
        "%%MatrixMarket matrix coordinate real general\n2000000000 9 1\n1 1 1\n",
        "%%MatrixMarket matrix array real symmetric\n30000 30000\n1\n",
        "\x93NUMPY\x01\x00\x40\x00{'descr': '<f8', 'fortran_order': True, 'shape': (30000, 30000)}",
        "\x93NUMPY\x02\x00\xff\xff\xff\x7f{",
    };
    largest_request = 0;
    for (size_t i = 0; i < sizeof claims / sizeof *claims; i++) {
        const size_t size = claims[i][0] == '%' ? strlen(claims[i]) : sizeof claims[i];
        assert_int_equal(read_bytes(claims[i], size, &(Contents){0}), OPDOCK_INVALID);
    }
    assert_in_range(largest_request, 1, 2 * STREAM_WINDOW);
}

/* The edge of the window falls on each byte of the last lines in turn. */
static void lines_are_counted_across_the_window(void **state) {
    static const char *const endings[] = {"\n", "\r\n", "\r"};
    static char text[STREAM_WINDOW + 256];
    for (size_t i = 0; i < 120; i++) {
        const char *end = endings[i % 3];
        size_t size = (size_t)sprintf(text, "%%%%MatrixMarket matrix array real general%s", end);
        memset(text + size, '%', sizeof text - size);
        size = STREAM_WINDOW - i / 3;
        size += (size_t)sprintf(text + size, "%s2 1%s1.25%s%s-3.5e1", end, end, end, end);
        Contents contents;
        assert_int_equal(read_bytes(text, size, &contents), OPDOCK_OK);
        assert_memory_equal(contents.values, ((double[]){1.25, -35}), 2 * sizeof(double));
        contents_free(&contents);
        text[size - 1] = 'x';
        assert_int_equal(read_bytes(text, size, &contents), OPDOCK_INVALID);
        assert_non_null(strstr(error.message, "line 6:"));
    }
}

static int enter_folder(void **state) {
    return !mkdtemp(folder) || chdir(folder) || opdock_host_create(NULL, &host, &error);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_file_is_never_misread),
        cmocka_unit_test(a_changed_archive_is_never_misread),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(any_allocation_for_an_edge_list_may_fail),
        cmocka_unit_test(a_header_alone_allocates_nothing),
        cmocka_unit_test(lines_are_counted_across_the_window),
    };
    const int failures = cmocka_run_group_tests(tests, enter_folder, NULL);
    opdock_host_release(host);
    /* This fails if a write left anything behind. */
    return failures || chdir("..") || rmdir(folder);
}
