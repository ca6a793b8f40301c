#define OPDOCK_PLUGIN_HINTS OPDOCK_HINT_INTERRUPTIBLE
#include "sparse/ops/operators.h"

static const OpdockOpDef *const listed[] = {
    &dot_op,
    &addmm_op,
    &sampled_dot_op,
    &transpose_op,
    &cast_storage_op,
    &index_select_op,
    &range_select_op,
    &gather_op,
    &scatter_op,
    &mask_op,
    &one_hot_op,
    &element_op,
    &set_element_op,
    &diagonal_op,
    &scale_op,
    &add_op,
    &inner_product_op,
    &clip_op,
    &soft_threshold_op,
    &sum_op,
    &norm_op,
    &allclose_op,
    &random_normal_like_op,
};

static OpdockOpDef operators[sizeof listed / sizeof listed[0]];

/* The descriptor needs one array, which C cannot initialise from other files' constants. */
__attribute__((constructor)) static void collect_operators(void) {
    for (size_t i = 0; i < sizeof operators / sizeof operators[0]; i++) {
        operators[i] = *listed[i];
    }
}

OPDOCK_PLUGIN("sparse", "1.0.0", "Products, conversions and other operators on sparse matrices.",
              operators)
