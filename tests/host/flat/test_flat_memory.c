/* Each allocation of the flat call and of the host fails in turn, and a warm call makes none. */
#include "excerpt.h"
#include "failing_heap.h"
#include "kit.h"

static Excerpt excerpts[2];

OpdockStatus __real_opdock_plugin_load(OpdockHost *loader, const char *name, OpdockPlugin **plugin,
                                       OpdockError *failure);
OpdockStatus __wrap_opdock_plugin_load(OpdockHost *loader, const char *name, OpdockPlugin **plugin,
                                       OpdockError *failure);

OpdockStatus __wrap_opdock_plugin_load(OpdockHost *loader, const char *name, OpdockPlugin **plugin,
                                       OpdockError *failure) {
    for (const Excerpt *excerpt = excerpts; excerpt < excerpts + COUNT_OF(excerpts); excerpt++) {
        if (excerpt->whole && strcmp(excerpt->def.name, name) == 0) {
            return opdock_plugin_register(loader, &excerpt->def, NULL, NULL, plugin, failure);
        }
    }
    return __real_opdock_plugin_load(loader, name, plugin, failure);
}

/* Runs the name, and passes its results on as further arrays if `kept` is not NULL. */
static OpdockStatus step(Flat *flat, const char *name, Arrays *arrays, bool lends, Results *kept) {
    Results dropped;
    Results *results = kept ?: &dropped;
    *results = (Results){.lends = lends};
    const OpdockStatus status = try_flat(flat, name, arrays, results, &error);
    for (uint32_t i = 0; kept && status == OPDOCK_OK && i < results->count; i++) {
        add_values(arrays, results->at[i]);
    }
    if (!kept) {
        release_results(results);
    }
    return status;
}

#define ADD_MATRIX(arrays)                                                                         \
    (ADD_DOUBLES(arrays, 1, 2, 3), ADD_INDICES(arrays, 0, 2, 3), ADD_INDICES(arrays, 0, 1, 1),     \
     add_carrier(arrays, 2, SIZES(2, 2)))

static OpdockStatus sparse_results(Flat *flat, bool lends, Results *kept) {
    Arrays arrays = {0};
    ADD_MATRIX(&arrays);
    ADD_MATRIX(&arrays);
    ADD_VECTOR(&arrays, bool, OPDOCK_BOOL, true);
#define PRODUCT "sparse.dot 1.0.0 csr,csr->csr ?transpose_a=false"
    OPDOCK_TRY(step(flat, PRODUCT, &arrays, lends, kept));
    ADD_DOUBLES(&arrays, 1, 1, 1, 1);
    OPDOCK_TRY(step(flat, PRODUCT " +grads=1 +wanted=11", &arrays, lends, NULL));
    arrays.count--;
    ADD_DOUBLES(&arrays, 1, 1, 1);
    OPDOCK_TRY(step(flat, PRODUCT " +tangents=10", &arrays, lends, NULL));
    arrays.count--;
    ADD_DOUBLES(&arrays, 1, 1, 1, 1);
    ADD_DOUBLES(&arrays, 1, 1, 1);
    return step(flat, PRODUCT " +grads=1 +wanted=11 +tangents=10", &arrays, lends, NULL);
}

static OpdockStatus an_update_of_a_copy(Flat *flat, bool lends, Results *kept) {
    Arrays arrays = {0};
    ADD_DOUBLES(&arrays, 1, 2);
    ADD_DOUBLES(&arrays, 3, 4);
    ADD_DOUBLES(&arrays, 5, 6);
    return step(flat, "optim.sgd_momentum 1.0.0 dense,dense,dense-> lr=0.5 momentum=0.5 +copy",
                &arrays, lends, kept);
}

static OpdockStatus a_pinned_graph(Flat *flat, bool lends, Results *kept) {
    Arrays arrays = {0};
    ADD_INDICES(&arrays, 0, 2);
    add_array(&arrays, OPDOCK_INT64, 1, SIZES(2), SIZES(0, 9, 1))->strides = SIZES(16);
    ADD_INDICES(&arrays, 1, 0);
    add_carrier(&arrays, 2, SIZES(1, 2));
    OpdockTensor *pattern = NULL;
    FlatPin *pin = NULL;
    const OpdockStatus status = flat_pattern(flat, "csr_graph", arrays.at, 4, &pattern, &error)
                                    ?: flat_pin(flat, pattern, arrays.at, 4, &pin, &error);
    flat_unpin(pin);
    opdock_tensor_release(pattern);
    return status;
}

static OpdockStatus a_list_of_edges(Flat *flat, bool lends, Results *kept) {
    Arrays arrays = {0};
    ADD_INDICES(&arrays, 2, 0, 1);
    add_array(&arrays, OPDOCK_INT64, 1, SIZES(3), SIZES(1, 9, 1, 9, 0))->strides = SIZES(16);
    add_carrier(&arrays, 2, SIZES(3, 2));
    return step(flat, FLAT_EDGES, &arrays, lends, kept);
}

/* Frozen values can give other bits, so a lack of memory must not leave them unfrozen. */
static OpdockStatus a_constant_matrix(Flat *flat, bool lends, Results *kept) {
    static const char name[] = "sparse.dot 1.0.0 csr,dense->dense";
    Arrays arrays = {0};
    ADD_MATRIX(&arrays);
    add_array(&arrays, 0, 0, NULL, NULL);
    FlatCall *call = NULL;
    OpdockTensor *patterns[OPDOCK_MAX_ARGS] = {0};
    const OpdockStatus status = flat_open(flat, name, strlen(name), &call, &error)
                                    ?: flat_prepare_constants(call, arrays.at, patterns, &error);
    assert_true(status != OPDOCK_OK || VIEW(patterns[0])->sparse->flags & OPDOCK_VALUES_CONSTANT);
    opdock_tensor_release(patterns[0]);
    flat_close(call);
    return status;
}

/* There are more values of the variable than bindings that a call keeps, and a pattern recurs. */
static OpdockStatus a_turnover_of_the_caches(Flat *flat, bool lends, Results *kept) {
    for (int64_t i = 0; i < 6; i++) {
        Arrays arrays = {0};
        double values[] = {1, 2, 3, 4, 5};
        add_array(&arrays, OPDOCK_FLOAT64, 2, SIZES(2, 1), values);
        add_array(&arrays, OPDOCK_FLOAT64, 2, SIZES(1, 1), values + 2);
        ADD_INDICES(&arrays, i % 2);
        add_carrier(&arrays, 2, SIZES(2, 1));
        add_array(&arrays, OPDOCK_FLOAT64, 2, SIZES(2, 1), values + 3);
        ADD_DOUBLES(&arrays, (double)i);
        OPDOCK_TRY(step(flat, "optim.sgd_momentum 1.0.0 dense,row_sparse,dense-> ?lr=0.5", &arrays,
                        lends, NULL));
        if (i == 2) {
            flat_forget_patterns(flat);
        }
    }
    return OPDOCK_OK;
}

typedef OpdockStatus (*Story)(Flat *flat, bool lends, Results *kept);

static OpdockStatus tell(Story story, Flat *flat, bool lends) {
    Results kept = {0};
    const OpdockStatus status = story(flat, lends, &kept);
    release_results(&kept);
    return status;
}

static void each_allocation_can_fail_with_no_leak(void **state) {
    static const Story stories[] = {sparse_results,  an_update_of_a_copy, a_pinned_graph,
                                    a_list_of_edges, a_constant_matrix,   a_turnover_of_the_caches};
    const OpdockHostOptions options = {.struct_size = sizeof options, .pool_bytes = -1};
    excerpts[0] = load_excerpt("sparse", "dot");
    excerpts[1] = load_excerpt("optim", "sgd_momentum");
    int total = 0;
    for (int i = 0; i < 2 * COUNT_OF(stories); i++) {
        int failures = 0;
        for (int64_t turn = 0, made = 0; turn <= made; turn++) {
            OpdockHost *own = NULL;
            Flat *flat = NULL;
            live = 0;
            OK(opdock_host_create(&options, &own, &error));
            allocations = 0;
            doomed = turn;
            const OpdockStatus status =
                flat_create(own, NULL, &flat, &error) ?: tell(stories[i / 2], flat, i % 2);
            made = allocations;
            doomed = -1;
            if (status != OPDOCK_OK) {
                failures++;
                FAILS(status, OPDOCK_NO_MEMORY, "memory");
                OK(flat ? tell(stories[i / 2], flat, i % 2) : OPDOCK_OK);
            }
            flat_release(flat);
            opdock_host_release(own);
            assert_int_equal(live, 0);
        }
        assert_true(failures > 5);
        total += failures;
    }
    print_message("%d allocations fail with an error\n", total);
    for (int i = 0; i < COUNT_OF(excerpts); i++) {
        opdock_plugin_release(excerpts[i].whole);
        excerpts[i].whole = NULL;
    }
}

static void a_warm_call_allocates_nothing(void **state) {
    offer_file("plugins/sparse/sparse");
    Arrays arrays = {0};
    ADD_MATRIX(&arrays);
    add_tensor(&arrays, MATRIX(2, 1, 1, 2));
    ADD_VECTOR(&arrays, bool, OPDOCK_BOOL, true);
    for (int i = 0; i < 8; i++) {
        allocations = 0;
        OK(step(the_flat, "sparse.dot 1.0.0 csr,dense->dense ?transpose_a=false", &arrays, i % 2,
                NULL));
        assert_true(i < 4 || allocations == 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_can_fail_with_no_leak),
        FLAT_TEST(a_warm_call_allocates_nothing),
    };
    return setenv("OPDOCK_PLUGIN_PATH",
                  BUILD_FOLDER "/plugins/sparse:" BUILD_FOLDER "/plugins/optim", 1) ||
           cmocka_run_group_tests(tests, NULL, NULL);
}
