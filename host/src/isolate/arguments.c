#include "arguments.h"

#include "results.h"
#include "tensor/convert.h"

static size_t stored_bytes(const MXTensor *view) {
    return view->count * OPDOCK_DTYPE_BYTES(view->dtype);
}

static void copy_values(const Crossing *crossing, const OpdockTensor *tensor, void *to) {
    if (tensor->flags & TENSOR_STRIDED && tensor->view.count) {
        convert_to_compact(tensor, to, &crossing->threads);
    } else {
        crossing_copy(crossing, to, tensor->view.data, stored_bytes(&tensor->view));
    }
}

static OpdockStatus take_readable(Crossing *crossing, size_t bytes, Room *room,
                                  OpdockError *error) {
    Worker *worker = crossing->worker;
    return space_take(&worker->space, &worker->link, bytes, ACCESS_READ, room, error);
}

/* Stores the key of an object that the worker keeps, and whether this call has to bring it. */
static OpdockStatus find_resident(Crossing *crossing, _Atomic(Lifeline *) *field, uint64_t *key,
                                  bool *is_new, OpdockError *error) {
    Residents *residents = &crossing->worker->residents;
    Lifeline *lifeline = TRY_MEMORY(lifeline_of(field), error);
    *key = key_of(lifeline);
    *is_new = !residents_have(residents, lifeline);
    return !*is_new || residents_add(residents, lifeline, false) ? OPDOCK_OK : out_of_memory(error);
}

static bool borrow(Crossing *crossing, const Pattern *pattern) {
    for (uint32_t i = 0; i < crossing->num_borrowed; i++) {
        if (crossing->borrowed[i] == pattern) {
            return false;
        }
    }
    crossing->borrowed[crossing->num_borrowed++] = pattern;
    return true;
}

static OpdockStatus send_pattern(Crossing *crossing, Pattern *pattern, Argument *argument,
                                 OpdockError *error) {
    const MXSparse *sparse = &pattern->view;
    bool is_new = false;
    if (sparse->flags & OPDOCK_PATTERN_PREPARED) {
        argument->flags |= ARGUMENT_PREPARED;
        OPDOCK_TRY(find_resident(crossing, &pattern->lifeline, &argument->pattern, &is_new, error));
    } else {
        argument->pattern = key_of(pattern);
        is_new = borrow(crossing, pattern);
    }
    if (!is_new) {
        return OPDOCK_OK;
    }
    argument->flags |= ARGUMENT_BRINGS_PATTERN | (pattern->is_graph ? ARGUMENT_GRAPH : 0);
    argument->nnz = sparse->nnz;
    const void *const arrays[] = {sparse->indptr, sparse->indices, sparse->edge_ids};
    for (int i = 0; i < NUM_INDEX_ARRAYS; i++) {
        const size_t bytes =
            (i ? sparse->nnz : pattern->lines + 1) * OPDOCK_DTYPE_BYTES(sparse->index_dtype);
        if (arrays[i]) {
            Room room;
            OPDOCK_TRY(take_readable(crossing, bytes, &room, error));
            crossing_copy(crossing, room.data, arrays[i], bytes);
            argument->arrays[i] = room.place;
        }
    }
    return OPDOCK_OK;
}

static OpdockStatus send_values(Crossing *crossing, const OpdockTensor *tensor, Argument *argument,
                                OpdockError *error) {
    bool is_new = true;
    if (tensor->keeper) {
        OPDOCK_TRY(
            find_resident(crossing, &tensor->keeper->lifeline, &argument->frozen, &is_new, error));
    }
    if (is_new) {
        Room room;
        OPDOCK_TRY(take_readable(crossing, stored_bytes(&tensor->view), &room, error));
        copy_values(crossing, tensor, room.data);
        argument->values = room.place;
    }
    return OPDOCK_OK;
}

static bool is_written(const Crossing *crossing, Role role, uint32_t index) {
    const bool forward = crossing->hook == HOOK_FORWARD;
    return role == ROLE_INPUT
               ? forward && crossing->frame->binding->op.inputs[index].flags & OPDOCK_ARG_MUTATED
           : role == ROLE_OUTPUT ? forward
                                 : role == ROLE_INPUT_GRAD || role == ROLE_OUTPUT_TANGENT;
}

static OpdockStatus send_result(Crossing *crossing, OpdockTensor *tensor, Argument *argument,
                                OpdockError *error) {
    const Frame *frame = crossing->frame;
    const bool is_mutated = argument->role == ROLE_INPUT;
    Result *result = &crossing->results[crossing->num_results++];
    *result = (Result){.tensor = tensor,
                       .is_callers = is_mutated || (argument->role == ROLE_OUTPUT &&
                                                    frame->invocation->outputs[argument->index])};
    const bool writes_all =
        crossing->hook == HOOK_FORWARD ||
        (crossing->hook == HOOK_BACKWARD && frame->plan.kernel->flags & OPDOCK_KERNEL_WRITES_GRADS);
    argument->flags |= ARGUMENT_WRITTEN | (writes_all ? 0 : ARGUMENT_ZEROED) |
                       (tensor->flags & TENSOR_KERNEL_SIZES ? ARGUMENT_KERNEL_SIZES : 0);
    if (tensor->view.data) {
        OPDOCK_TRY(result_make_room(crossing, result, error));
        argument->values = result->values.place;
    }
    if (tensor->view.data && is_mutated) {
        copy_values(crossing, tensor, result->values.data);
    }
    return OPDOCK_OK;
}

static OpdockStatus send_tensor(Crossing *crossing, Role role, uint32_t index, OpdockTensor *tensor,
                                OpdockError *error) {
    Argument argument = {.role = role, .index = index};
    outline_copy(&argument.outline, &tensor->view);
    if (tensor->pattern) {
        OPDOCK_TRY(send_pattern(crossing, tensor->pattern, &argument, error));
    }
    if (is_written(crossing, role, index)) {
        OPDOCK_TRY(send_result(crossing, tensor, &argument, error));
    } else if (tensor->view.data) {
        OPDOCK_TRY(send_values(crossing, tensor, &argument, error));
    }
    wire_argument(&crossing->worker->link.order, &argument);
    return OPDOCK_OK;
}

OpdockStatus arguments_send(Crossing *crossing, OpdockError *error) {
    const OpdockCall *call = &crossing->frame->call;
    const uint32_t most =
        call->num_inputs > call->num_outputs ? call->num_inputs : call->num_outputs;
    crossing->num_results = crossing->num_borrowed = 0;
    for (Role role = 0; role < NUM_ROLES; role++) {
        for (uint32_t i = 0; i < most; i++) {
            const MXTensor *view = call_tensor(call, role, i);
            OPDOCK_TRY(view ? send_tensor(crossing, role, i, tensor_of(view), error) : OPDOCK_OK);
        }
    }
    wire_argument(&crossing->worker->link.order, &(Argument){.role = NUM_ROLES});
    return OPDOCK_OK;
}
