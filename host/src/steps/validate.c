#include "validate.h"

#include "copy.h"
#include "frame/loan.h"
#include "promises.h"
#include "tensor/validate_indices.h"

static bool pattern_is_intact(const Pattern *pattern, const MXTensor *view) {
    const MXSparse *sparse = &pattern->view;
    return view->sparse == sparse && pattern->lines == lines_of(view) && !sparse->edge_ids &&
           sparse->indptr == pattern->indptr.data && sparse->indices == pattern->indices.data &&
           sparse->nnz == (int64_t)pattern->indices.bytes / OPDOCK_DTYPE_BYTES(sparse->index_dtype);
}

static bool is_intact(const OpdockTensor *tensor, const MXTensor *planned) {
    const MXTensor *view = &tensor->view;
    const Pattern *pattern = tensor->pattern;
    return tensor_type_is_unchanged(tensor) && shape_agrees(view, planned) &&
           (uintptr_t)view->data == tensor->low && !view->strides &&
           (pattern ? pattern_is_intact(pattern, view) : !view->sparse) &&
           view->count == count_values(view, pattern ? pattern->view.nnz : 0) &&
           view->count * OPDOCK_DTYPE_BYTES(view->dtype) == (int64_t)tensor_bytes(tensor);
}

OpdockStatus validate_result(OpdockTensor *result, const MXTensor *planned, const char *role,
                             const char *name, OpdockError *error) {
    const uint32_t flags = result->flags;
    result->flags &= ~(TENSOR_KERNEL_SIZES | TENSOR_SHARES_PATTERN);
    if (flags & TENSOR_NO_VALUES) {
        const bool dense = result->view.stype == OPDOCK_DENSE;
        return FAIL_BECAUSE(error, OPDOCK_BAD_PLUGIN,
                            dense ? NULL : CAUSE(OPDOCK_CAUSE_NO_PATTERN, .argument = name),
                            "the kernel never sized the %s '%s'; it must call %s", role, name,
                            dense ? "alloc_dense" : "alloc_sparse or share_pattern");
    }
    if (!is_intact(result, planned)) {
        return FAIL_BECAUSE(error, OPDOCK_BAD_PLUGIN,
                            CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = name), KERNEL_CHANGED,
                            role, name);
    }
    clear_past_rank(&result->view);
    /* Validating on a GPU would have to wait for it; opdock_tensor_to_device() does that. */
    if (result->pattern && flags & TENSOR_KERNEL_SIZES && !(flags & TENSOR_SHARES_PATTERN) &&
        result->view.device_type == OPDOCK_CPU &&
        validate_pattern(&result->view, error) != OPDOCK_OK) {
        error_name_argument(error, name);
        return error_wrap(error, OPDOCK_BAD_PLUGIN,
                          "the kernel gave the %s '%s' a broken pattern: ", role, name);
    }
    return OPDOCK_OK;
}

OpdockStatus restore_output(Frame *frame, OpdockTensor *given, uint32_t i, OpdockStatus status) {
    const Outline *planned = &frame->plan.outputs[i];
    const char *name = frame->binding->op.outputs[i].name;
    given->view = planned->view;
    given->view.shape = memcpy(given->shape, planned->shape, sizeof given->shape);
    given->view.data = (void *)given->low;
    return status
               ?: FAIL_BECAUSE(&frame->resource.error, OPDOCK_BAD_PLUGIN,
                               CAUSE(OPDOCK_CAUSE_CHANGED_RESULT, .argument = name), KERNEL_CHANGED,
                               "output", name);
}

void store_outputs(const Frame *frame, OpdockInvocation *invocation) {
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        if (!invocation->outputs[i]) {
            invocation->outputs[i] = opdock_tensor_retain(tensor_of(frame->outputs[i]));
        }
    }
}

static OpdockStatus lend_indices(Frame *frame, uint32_t i, uint32_t part, const void *indices) {
    const MXTensor *output = frame->outputs[i];
    OpdockError *error = &frame->resource.error;
    OpdockTensor *array = NULL;
    OPDOCK_TRY(loan_take(frame, i, part, output, &array, error));
    return !array || copy_indices_into(frame, indices, output->sparse->index_dtype, array)
               ? OPDOCK_OK
               : out_of_memory(error);
}

/* Puts a finished output into the caller's memory. Its pattern stays the host's, and the caller
 * gets a copy, since later calls trust a pattern and what they have derived from it. */
static OpdockStatus move_to_caller(Frame *frame, uint32_t i) {
    const MXTensor *output = frame->outputs[i];
    OpdockTensor *values = NULL;
    OPDOCK_TRY(loan_take(frame, i, OPDOCK_PART_VALUES, output, &values, &frame->resource.error));
    if (output->sparse && output->stype != OPDOCK_ROW_SPARSE) {
        OPDOCK_TRY(lend_indices(frame, i, OPDOCK_PART_INDPTR, output->sparse->indptr));
    }
    if (output->sparse) {
        OPDOCK_TRY(lend_indices(frame, i, OPDOCK_PART_INDICES, output->sparse->indices));
    }
    return !values || values->view.data == output->data
               ? OPDOCK_OK
               : frame_hold(frame, copy_into(frame, tensor_of(output), values), "output",
                            frame->binding->op.outputs[i].name, &frame->outputs[i]);
}

/* Checks every new output before it hands over any, so that a failed call has created nothing. */
OpdockStatus deliver_outputs(Frame *frame, OpdockInvocation *invocation) {
    bool is_sized = false; /* by the kernel, in any output */
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        const MXTensor *planned = &frame->plan.outputs[i].view;
        const char *name = frame->binding->op.outputs[i].name;
        OpdockTensor *output = tensor_of(frame->outputs[i]);
        is_sized |= !frame->plan.outputs[i].type_key;
        if (!invocation->outputs[i]) {
            OPDOCK_TRY(validate_result(output, planned, "output", name, &frame->resource.error));
        }
        if (frame->plan.falls_back && planned->stype != OPDOCK_DENSE) {
            OPDOCK_TRY(frame_hold(frame, copy_to_sparse(frame, output, planned->stype), "output",
                                  name, &frame->outputs[i]));
        }
    }
    OPDOCK_TRY(is_sized && frame->plan.promises ? check_promises(frame) : OPDOCK_OK);
    for (uint32_t i = 0; caller_lends(invocation) && i < invocation->num_outputs; i++) {
        if (!invocation->outputs[i]) {
            OPDOCK_TRY(move_to_caller(frame, i));
        }
    }
    store_outputs(frame, invocation);
    return OPDOCK_OK;
}
