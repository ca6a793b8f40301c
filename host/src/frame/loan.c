#include "loan.h"

#include "tensor/overlap.h"

static const char *const PART_NAMES[] = {"values", "indptr", "indices"};

static void outline_part(uint32_t part, const MXTensor *output, Outline *outline) {
    outline_copy(outline, output);
    if (part == OPDOCK_PART_VALUES) {
        outline_values(outline, output->sparse);
        return;
    }
    outline->shape[0] = part == OPDOCK_PART_INDPTR ? lines_of(output) + 1 : output->sparse->nnz;
    outline->view.ndim = 1;
    outline->view.stype = OPDOCK_DENSE;
    outline->view.dtype = OPDOCK_INT64;
    clear_past_rank(&outline->view);
}

static OpdockStatus check_loan(const Frame *frame, const OpdockTensor *array, OpdockError *error) {
    const OpdockInvocation *invocation = frame->invocation;
    const OpdockOpDef *op = &frame->binding->op;
    if (array->low % OPDOCK_DTYPE_BYTES(array->view.dtype)) {
        return FAIL(error, OPDOCK_INVALID, "it is misaligned");
    }
    for (uint32_t i = 0; i < invocation->num_inputs; i++) {
        if (invocation->inputs[i] && writing_changes(array, invocation->inputs[i])) {
            return FAIL(error, OPDOCK_INVALID, "it overlaps input '%s'", op->inputs[i].name);
        }
    }
    for (uint32_t i = 0; i < invocation->num_outputs; i++) {
        if (invocation->outputs[i] && tensors_overlap(array, invocation->outputs[i])) {
            return FAIL(error, OPDOCK_INVALID, "it overlaps output '%s'", op->outputs[i].name);
        }
    }
    for (const Loan *loan = frame->loans; loan < frame->loans + frame->num_loans; loan++) {
        if (loan->array && tensors_overlap(array, loan->array)) {
            return FAIL(error, OPDOCK_INVALID, "it overlaps the %s of output '%s'",
                        PART_NAMES[loan->part], op->outputs[loan->output].name);
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus ask_caller(Frame *frame, Loan loan, const MXTensor *view, OpdockError *error) {
    const OpdockInvocation *invocation = frame->invocation;
    const OpdockArray outline = {.struct_size = sizeof outline,
                                 .ndim = view->ndim,
                                 .shape = view->shape,
                                 .dtype = view->dtype,
                                 .device_type = view->device_type,
                                 .device_id = view->device_id,
                                 .stream = invocation->stream};
    if (count_values(view, 0) == OPDOCK_UNKNOWN) {
        return FAIL(error, OPDOCK_NO_MEMORY, "%s is too large", shape_text(view).text);
    }
    void *data = NULL;
    strcpy(error->message, "allocate failed, and gave no message");
    OPDOCK_TRY(
        invocation->allocate(invocation->context, loan.output, loan.part, &outline, &data, error));
    SCOPED OpdockTensor *array = data ? TRY_MEMORY(tensor_new(frame->memory, view), error) : NULL;
    if (array) {
        tensor_set_values(array, array->view.count ? data : empty_address(view->device_type));
        OPDOCK_TRY(check_loan(frame, array, error));
        loan.array = opdock_tensor_retain(array);
    }
    frame->loans[frame->num_loans++] = loan;
    return OPDOCK_OK;
}

OpdockStatus loan_take(Frame *frame, uint32_t i, uint32_t part, const MXTensor *output,
                       OpdockTensor **array, OpdockError *error) {
    const char *name = frame->binding->op.outputs[i].name;
    Outline outline;
    outline_part(part, output, &outline);
    const Loan *loan = frame->loans;
    while (loan < frame->loans + frame->num_loans && (loan->output != i || loan->part != part)) {
        loan++;
    }
    if (loan == frame->loans + frame->num_loans) {
        const Loan asked = {.output = i, .part = part};
        OPDOCK_TRY(error_wrap(error, ask_caller(frame, asked, &outline.view, error),
                              "the caller's memory for the %s of output '%s': ", PART_NAMES[part],
                              name));
    }
    *array = loan->array;
    if (loan->array && !same_dimensions(outline.shape, loan->array->shape, outline.view.ndim)) {
        return FAIL(error, OPDOCK_UNSUPPORTED,
                    "the kernel shared one pattern with output '%s' and then gave it another size, "
                    "which the caller's memory cannot follow",
                    name);
    }
    return OPDOCK_OK;
}
