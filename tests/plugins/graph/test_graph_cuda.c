/* The graph plugin's CUDA kernels against the CPU's, forward and backward. Run under the
 * sanitizers, this also takes the CPU's kernels through every path. */
#include "fixture.h"

typedef struct Graph {
    OpdockTensor *tensor;
    int64_t counts[3]; /* by target */
} Graph;

enum { SRC, DST, EDGE };

static const char *const targets[] = {"src", "dst", "edge"};
static const char *const ops[] = {"add", "sub", "mul", "div", "dot"};
static const char *const reducers[] = {"sum", "mean", "max", "min", "prod", "none"};

/* Parallel edges in no order. The last nodes have none, and `hub` leave and enter node 1. */
static Graph draw_graph(int64_t edges, int64_t hub) {
    Graph graph = {.counts = {5, 7, edges}};
    int64_t *ends = VIEW(zeros(OPDOCK_INT64, 2, (int64_t[]){2, edges}))->data;
    for (int64_t e = 0; e < edges; e++) {
        ends[e] = e < hub ? 1 : random_below(4);
        ends[edges + e] = e >= edges - hub ? 1 : random_below(6);
    }
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = graph.counts,
                                   .stype = random_below(2) ? OPDOCK_CSR : OPDOCK_CSC,
                                   .index_dtype = OPDOCK_INT64,
                                   .count = edges,
                                   .rows = ends,
                                   .columns = ends + edges,
                                   .flags = OPDOCK_ENTRIES_GRAPH |
                                            (random_below(2) ? OPDOCK_ENTRIES_INDEX64 : 0)};
    OK(opdock_tensor_sparse(host, &entries, NULL, &graph.tensor, &error));
    keep(graph.tensor);
    return graph;
}

static OpdockDType draw_dtype(void) {
    return random_below(2) ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
}

/* Few values, so that max and min meet ties, and near 1 in size, so that products stay finite. */
static OpdockTensor *draw_values(OpdockDType dtype, int32_t ndim, const int64_t *shape) {
    OpdockTensor *tensor = zeros(dtype, ndim, shape);
    for (int64_t i = 0; i < VIEW(tensor)->count; i++) {
        const double size = 1 + (double)(random_below(5) - 2) / 64;
        opdock_set_value(VIEW(tensor), i, random_below(2) ? size : -size);
    }
    return tensor;
}
#define VALUES(dtype, ...)                                                                         \
    draw_values(dtype, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static OpdockTensor *draw_ids(int64_t count, int64_t lowest, int64_t limit) {
    OpdockTensor *tensor = zeros(random_below(2) ? OPDOCK_INT32 : OPDOCK_INT64, 1, &count);
    for (int64_t i = 0; i < count; i++) {
        opdock_set_index(VIEW(tensor)->data, VIEW(tensor)->dtype, i,
                         lowest + random_below(limit - lowest));
    }
    return tensor;
}

static char described[256]; /* the attributes last bound */

__attribute__((format(printf, 2, 3))) static OpdockBinding *bind_graph(const char *op,
                                                                       const char *attrs, ...) {
    va_list args;
    va_start(args, attrs);
    (void)vsnprintf(described, sizeof described, attrs, args);
    va_end(args);
    OpdockPlugin *plugin = NULL;
    OpdockBinding *binding = NULL;
    OK(opdock_plugin_load(host, "graph", &plugin, &error));
    OK(try_bind_named(plugin, op, described, &binding));
    opdock_plugin_release(plugin);
    return binding;
}

static void assert_close(OpdockTensor *on_cpu, OpdockTensor *on_device) {
    OK(opdock_tensor_to_device(on_device, OPDOCK_CPU, 0, streams[0], &on_device, &error));
    const MXTensor *expected = VIEW(on_cpu);
    const MXTensor *found = VIEW(keep(on_device));
    assert_int_equal(found->count, expected->count);
    const double tolerance = expected->dtype == OPDOCK_FLOAT32 ? 1e-4 : 1e-11;
    for (int64_t i = 0; i < expected->count; i++) {
        const double a = opdock_value(expected, i);
        const double b = opdock_value(found, i);
        if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) / fmax(1, fabs(a)) <= tolerance)) {
            print_error("%s: value %" PRId64 " is %g on the GPU, not %g\n", described, i, b, a);
            _fail(__FILE__, __LINE__);
        }
    }
}

/* `wanted` has a 1 for each input whose gradient is compared. */
static void compare(Call *call, const char *wanted) {
    const MXTensor *out = VIEW(result(call));
    Call *gpu = call_on_gpu(call, streams[0]);
    assert_close(call->outputs[0], result(gpu));
    assert_string_equal(gpu->invocation.kernel->name, "cuda");
    call->output_grads[0] = draw_values(out->dtype, out->ndim, out->shape);
    gpu->output_grads[0] = on_gpu(call->output_grads[0], streams[0]);
    OK(backward(call, wanted));
    OK(backward(gpu, wanted));
    for (size_t i = 0; wanted[i]; i++) {
        if (wanted[i] == '1') {
            assert_close(call->input_grads[i], gpu->input_grads[i]);
        }
    }
}

/* Each pair of targets meets each op and each reducer. */
static void every_op_with_every_reducer(void **state) {
    for (int i = 0; i < 3 * COUNT_OF(ops) * COUNT_OF(reducers); i++) {
        const size_t op = i % COUNT_OF(ops);
        const size_t pair = (i / 30 * 3 + i / 5 % 3 + op) % 9;
        const Graph graph = draw_graph(12, 0);
        const OpdockDType dtype = draw_dtype();
        compare(CALL(bind_graph("binary_reduce", "op=%s reducer=%s lhs_target=%s rhs_target=%s",
                                ops[op], reducers[i / 5 % 6], targets[pair / 3], targets[pair % 3]),
                     graph.tensor, VALUES(dtype, graph.counts[pair / 3], 2, 1, 2),
                     VALUES(dtype, graph.counts[pair % 3], 3, 1 + random_below(2))),
                "011");
    }
}

static void mappings(void **state) {
    for (int i = 0; i < 3 * COUNT_OF(reducers); i++) {
        const Graph graph = draw_graph(i < 6 ? 300 : i < 12 ? 9 : 0, 0);
        const bool none = i % 6 == 5;
        const int64_t edges = graph.counts[EDGE];
        OpdockTensor *out_mapping = draw_ids(graph.counts[none ? EDGE : DST], -1, none ? 0 : 2);
        for (int64_t e = 0; none && e < edges; e += 2) {
            opdock_set_index(VIEW(out_mapping)->data, VIEW(out_mapping)->dtype, e, edges - e);
        }
        compare(CALL(bind_graph("binary_reduce", "op=mul reducer=%s out_rows=%" PRId64,
                                reducers[i % 6], none ? edges + 1 : 3),
                     graph.tensor, VALUES(OPDOCK_FLOAT64, 3, 2), VALUES(OPDOCK_FLOAT64, 4),
                     draw_ids(graph.counts[SRC], 0, 3), draw_ids(edges, 0, 2), out_mapping),
                "011000");
    }
}

static void hubs_and_tuned_kernels(void **state) {
    const int64_t widths[] = {1, 4, 19, 66};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        const Graph graph = widths[i] < 10 ? draw_graph(1200, 1100) : draw_graph(20, 0);
        const OpdockDType dtype = widths[i] < 10 ? OPDOCK_FLOAT64 : OPDOCK_FLOAT32;
        OpdockTensor *x = VALUES(dtype, graph.counts[SRC], widths[i]);
        for (size_t r = 0; r < COUNT_OF(reducers); r++) {
            compare(CALL(bind_graph("copy_reduce", "reducer=%s", reducers[r]), graph.tensor, x),
                    "01");
        }
        compare(CALL(bind_graph("binary_reduce", "op=mul"), graph.tensor, x,
                     VALUES(dtype, graph.counts[EDGE])),
                "011");
        compare(CALL(bind_graph("binary_reduce", "op=dot reducer=none rhs_target=dst"),
                     graph.tensor, x, VALUES(dtype, graph.counts[DST], widths[i])),
                "011");
    }
}

static void heads_and_means(void **state) {
    for (int i = 0; i < 8; i++) {
        const Graph graph = i % 4 ? draw_graph(20, 0) : draw_graph(300, 200);
        const OpdockDType dtype = i & 1 ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
        const int64_t width = i & 2 ? 5 : 8;
        OpdockTensor *x = VALUES(dtype, graph.counts[SRC], 3, width);
        compare(CALL(bind_graph("binary_reduce", "op=mul reducer=%s", reducers[i / 4]),
                     graph.tensor, x, VALUES(dtype, graph.counts[EDGE], 3, 1)),
                "011");
        compare(CALL(bind_graph("binary_reduce", "op=dot reducer=none rhs_target=dst"),
                     graph.tensor, x, VALUES(dtype, graph.counts[DST], 3, width)),
                "011");
    }
}

/* Makes about one value in `one_in` something else. */
static OpdockTensor *sprinkle(OpdockTensor *tensor, int64_t one_in, double special) {
    for (int64_t i = 0; i < VIEW(tensor)->count; i++) {
        if (random_below(one_in) == 0) {
            opdock_set_value(VIEW(tensor), i, special);
        }
    }
    return tensor;
}

static void zeros_infinities_and_nan(void **state) {
    const Graph graph = draw_graph(16, 0);
    OpdockTensor *x = sprinkle(VALUES(OPDOCK_FLOAT32, graph.counts[EDGE], 12), 5, 0);
    sprinkle(sprinkle(sprinkle(x, 3, -INFINITY), 12, INFINITY), 12, NAN);
    for (size_t r = 0; r < COUNT_OF(reducers); r++) {
        compare(
            CALL(bind_graph("copy_reduce", "target=edge empty=identity reducer=%s", reducers[r]),
                 graph.tensor, x),
            "01");
    }
    compare(CALL(bind_graph("edge_softmax", "norm_by=dst"), graph.tensor, x), "01");
    x = sprinkle(VALUES(draw_dtype(), graph.counts[SRC], 12), 2, -INFINITY);
    sprinkle(sprinkle(x, 6, INFINITY), 6, NAN);
    compare(CALL(bind_graph("copy_reduce", "reducer=max"), graph.tensor, x), "01");
    compare(CALL(bind_graph("copy_reduce", "reducer=min empty=identity"), graph.tensor, x), "01");
}

static void softmax_and_attention(void **state) {
    const int64_t sizes[][4] = {/* edges, hub, heads, width */
                                {1200, 1100, 2, 4}, {20, 0, 1, 7}, {20, 0, 9, 8},
                                {20, 0, 5, 1},      {0, 0, 2, 2},  {5, 0, 2, 0}};
    for (int i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const int64_t *size = sizes[i / 2];
        const Graph graph = draw_graph(size[0], size[1]);
        const OpdockDType dtype = i % 2 ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
        compare(CALL(bind_graph("edge_softmax", "norm_by=%s", targets[random_below(2)]),
                     graph.tensor, sprinkle(VALUES(dtype, size[0], size[2]), 4, -INFINITY)),
                "01");
        compare(CALL(bind_graph("attention", "dropout=%s", random_below(2) ? "0.4" : "0"),
                     graph.tensor,
                     sprinkle(VALUES(dtype, graph.counts[SRC], size[2]), 6, -INFINITY),
                     VALUES(dtype, graph.counts[DST], size[2]),
                     VALUES(dtype, graph.counts[SRC], size[2], size[3])),
                i % 3   ? "0111"
                : i % 2 ? "0001"
                        : "0110");
    }
}

/* Sums of these overflow on the way to their means. */
static void means_of_huge_values(void **state) {
    for (int i = 0; i < 8; i++) {
        const Graph graph = i % 4 ? draw_graph(20, 0) : draw_graph(300, 200);
        const OpdockDType dtype = i & 1 ? OPDOCK_FLOAT32 : OPDOCK_FLOAT64;
        const int target = i & 4 ? EDGE : SRC;
        OpdockTensor *x = VALUES(dtype, graph.counts[target], i & 2 ? 3 : 8);
        for (int64_t j = 0; j < VIEW(x)->count; j++) {
            opdock_set_value(VIEW(x), j, fabs(opdock_value(VIEW(x), j)) * (i & 1 ? 3e38 : 1e308));
        }
        Call *call = CALL(bind_graph("copy_reduce", "reducer=mean target=%s", targets[target]),
                          graph.tensor, x);
        compare(call, "01");
        for (int64_t j = 0; j < VIEW(call->outputs[0])->count; j++) {
            assert_true(isfinite(opdock_value(VIEW(call->outputs[0]), j)));
        }
    }
}

static void a_softmax_by_sources_that_are_mostly_unused(void **state) {
    const int64_t far = INT64_C(1) << 59;
    const OpdockEntries entries = {.struct_size = sizeof entries,
                                   .ndim = 2,
                                   .shape = (int64_t[]){2 * far, 3},
                                   .stype = OPDOCK_CSC,
                                   .index_dtype = OPDOCK_INT64,
                                   .count = 5,
                                   .rows = (int64_t[]){far, 7, far, 9, 7},
                                   .columns = (int64_t[]){2, 0, 1, 1, 2},
                                   .flags = OPDOCK_ENTRIES_GRAPH};
    OpdockTensor *graph = NULL;
    OK(opdock_tensor_sparse(host, &entries, NULL, &graph, &error));
    compare(
        CALL(bind_graph("edge_softmax", "norm_by=src"), keep(graph), VALUES(OPDOCK_FLOAT32, 5, 2)),
        "01");
}

static void bad_mappings_are_named(void **state) {
    const Graph graph = draw_graph(6, 0);
    OpdockTensor *x = VALUES(OPDOCK_FLOAT32, 2);
    Call *call = CALL(bind_graph("copy_reduce", "reducer=sum"), graph.tensor, x, draw_ids(5, 2, 3));
    FAILS(forward(call_on_gpu(call, streams[0])), OPDOCK_INVALID,
          "in_mapping[0] is 2, but data has 2 rows");
    call = CALL(bind_graph("copy_reduce", "reducer=none out_rows=4"), graph.tensor, x,
                draw_ids(5, 0, 2), draw_ids(6, 3, 4));
    FAILS(forward(call_on_gpu(call, streams[0])), OPDOCK_INVALID, "several edges to row 3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(every_op_with_every_reducer),
        GPU_TEST(mappings),
        GPU_TEST(hubs_and_tuned_kernels),
        GPU_TEST(zeros_infinities_and_nan),
        GPU_TEST(softmax_and_attention),
        GPU_TEST(bad_mappings_are_named),
        GPU_TEST(heads_and_means),
        GPU_TEST(means_of_huge_values),
        GPU_TEST(a_softmax_by_sources_that_are_mostly_unused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
