/* Each operator has one fault, in its use of memory or of the process. */
#include <fenv.h>

#include "operators.h"

static volatile double sink;
static volatile int64_t zero;

HOOK(writes_past_output) {
    opdock_set_value(Y, Y->count, 1);
    return copy(call, res);
}

HOOK(reads_past_input) {
    sink = opdock_value(X, X->count);
    return copy(call, res);
}

HOOK(reads_before_input) {
    sink = X->count ? opdock_value(X, -1) : 0;
    return copy(call, res);
}

/* Right for every size that the sample's small numbers give. */
HOOK(reads_past_wide_rows) {
    sink = X->count && X->shape[1] > 16 && X->shape[1] % 8 ? opdock_value(X, X->count + 1) : 0;
    return copy(call, res);
}

HOOK(reads_first_of_none) {
    sink = (double)((const int64_t *)X->sparse->indices)[0];
    return copy(call, res);
}

HOOK(reads_past_indptr) {
    sink = (double)((const int64_t *)X->sparse->indptr)[X->shape[0] + 1];
    return copy(call, res);
}

/* Scratch is aligned, so that this byte lies short of the guard page. */
HOOK(writes_past_scratch) {
    char *scratch = res->alloc_cpu(res, 10, 1);
    if (!scratch) {
        return OPDOCK_NO_MEMORY;
    }
    scratch[10] = 1;
    return copy(call, res);
}

HOOK(keeps_pointer_across_resize) {
    OPDOCK_TRY(res->alloc_sparse(res, Y, 1));
    int64_t *indices = Y->sparse->indices;
    OPDOCK_TRY(res->alloc_sparse(res, Y, 2));
    indices[0] = 0;
    return OPDOCK_OK;
}

HOOK(changes_input_and_restores_it) {
    for (int64_t i = 0; i < X->count; i++) {
        opdock_set_value(X, i, -AT(X));
        opdock_set_value(Y, i, AT(X));
        sink = 0;
        opdock_set_value(X, i, -AT(Y));
    }
    return OPDOCK_OK;
}

HOOK(changes_pattern) {
    *(volatile int64_t *)X->sparse->indptr = 0;
    return copy(call, res);
}

HOOK(skips_negative_values) {
    for (int64_t i = 0; i < X->count; i++) {
        if (AT(X) > 0) {
            opdock_set_value(Y, i, AT(X));
        }
    }
    return OPDOCK_OK;
}

HOOK(skips_first_of_indptr) {
    OPDOCK_TRY(res->alloc_sparse(res, Y, 0));
    memset((int64_t *)Y->sparse->indptr + 1, 0, (size_t)Y->shape[0] * sizeof(int64_t));
    return OPDOCK_OK;
}

EACH_VALUE(adds_to_output, Y, AT(Y) + AT(X) * AT(X) + 1)
EACH_VALUE(scales_output_by_zero, Y, (double)zero *AT(Y) + AT(X))

HOOK(adds_to_scratch) {
    double *sum = res->alloc_cpu(res, 1, sizeof *sum);
    for (int64_t i = 0; sum && i < X->count; i++) {
        opdock_set_value(Y, i, *sum += AT(X));
    }
    return sum ? OPDOCK_OK : OPDOCK_NO_MEMORY;
}

static void *volatile lost;

HOOK(leaks) {
    lost = malloc(24);
    return copy(call, res);
}

HOOK(leaks_on_failure) {
    void *volatile block = malloc(100);
    if (!res->alloc_cpu(res, 1, 1)) {
        return OPDOCK_NO_MEMORY;
    }
    free(block);
    return copy(call, res);
}

HOOK(trusts_alloc_cpu) {
    *(volatile char *)res->alloc_cpu(res, 1, 1) = 0;
    return copy(call, res);
}

HOOK(trusts_malloc) {
    void *volatile block = malloc(1);
    *(volatile char *)block = 0;
    free(block);
    return copy(call, res);
}

HOOK(hides_failed_malloc) {
    void *volatile block = malloc(1);
    const OpdockStatus status = block ? copy(call, res) : OPDOCK_OK;
    free(block);
    return status;
}

HOOK(follows_null) {
    sink = *(const double *)call->state;
    return copy(call, res);
}

HOOK(traps_if_empty) {
    if (X->shape[0] == 0) {
        __builtin_trap();
    }
    return copy(call, res);
}

HOOK(aborts) {
    (void)fputs("the last words", stderr);
    abort();
}

HOOK(exits) {
    exit(0);
}

HOOK(prints) {
    puts("a word for the user");
    return copy(call, res);
}

HOOK(sets_rounding) {
    (void)fesetround(FE_UPWARD);
    return copy(call, res);
}

static const OpdockOpDef ops[] = {
    {DENSE(writes_past_output)},
    {DENSE(reads_past_input)},
    {DENSE(reads_before_input)},
    {DENSE(reads_past_wide_rows)},
    {CSR(reads_first_of_none)},
    {CSR(reads_past_indptr)},
    {DENSE(writes_past_scratch)},
    {CSR(keeps_pointer_across_resize)},
    {DENSE(changes_input_and_restores_it)},
    {CSR(changes_pattern)},
    {DENSE(skips_negative_values)},
    {CSR(skips_first_of_indptr)},
    {DENSE(adds_to_output)},
    {DENSE(scales_output_by_zero)},
    {DENSE(adds_to_scratch)},
    {DENSE(leaks)},
    {DENSE(leaks_on_failure)},
    {DENSE(trusts_alloc_cpu)},
    {DENSE(trusts_malloc)},
    {DENSE(hides_failed_malloc)},
    {DENSE(follows_null)},
    {DENSE(traps_if_empty)},
    {DENSE(aborts)},
    {DENSE(exits)},
    {DENSE(prints)},
    {DENSE(sets_rounding)},
};

OPDOCK_PLUGIN("broken_memory", "1.0.0", NULL, ops)
