#include "call.h"

#include <string.h>

#include "check/job/device_memory.h"
#include "check/job/guard.h"
#include "check/job/watch.h"
#include "io/error.h"
#include "samples/draw.h"

OpdockStatus load_plugin(OpdockHost *host, const char *path, OpdockPlugin **plugin,
                         OpdockError *error) {
    journal->hook = "loading the plugin";
    const OpdockStatus status = opdock_plugin_load(host, path, plugin, error);
    journal->hook = NULL;
    return status;
}

void unload_plugin(OpdockPlugin *plugin) {
    journal->hook = "unloading the plugin";
    opdock_plugin_release(plugin);
    journal->hook = NULL;
}

void rig_open(Rig *rig, const char *path, const char *op_name, const char *isa) {
    const OpdockHostOptions options = {.struct_size = sizeof options,
                                       .isa = isa,
                                       .allocate = guard_allocate,
                                       .deallocate = guard_deallocate,
                                       .allocate_gpu = gpu_allocate,
                                       .deallocate_gpu = gpu_deallocate};
    rig->device = checked_device;
    REQUIRE(opdock_host_create, &options, &rig->host);
    REQUIRE(opdock_host_set_threads, rig->host, 1);
    REQUIRE(load_plugin, rig->host, path, &rig->loaded);
    REQUIRE(opdock_plugin_op, rig->loaded, op_name, &rig->op);
    rig->watched = watch_operator(rig->host, opdock_plugin_def(rig->loaded), rig->op);
}

void rig_close(Rig *rig) {
    opdock_plugin_release(rig->watched);
    unload_plugin(rig->loaded);
    opdock_host_release(rig->host);
    *rig = (Rig){0};
}

static OpdockStatus outline_input(const Rig *rig, DraftTensor input, OpdockTensor **tensor,
                                  OpdockError *error) {
    const MXTensor like = {.struct_size = sizeof like,
                           .ndim = input.ndim,
                           .shape = input.shape,
                           .count = input.nnz < 0 ? OPDOCK_UNKNOWN : draft_count(&input),
                           .dtype = input.dtype,
                           .stype = input.stype,
                           .device_type = rig->device.type,
                           .device_id = rig->device.id};
    return input.dtype ? opdock_tensor_outline(rig->host, &like, tensor, error) : OPDOCK_OK;
}

OpdockStatus call_open(Call *call, const Rig *rig, const Draft *draft, OpdockError *error) {
    *call = (Call){.rig = rig, .draft = draft, .kernel = NO_KERNEL};
    watch.picked_storage = false;
    OPDOCK_TRY(draft_bind(draft, rig->watched, &call->binding, error));
    call->op = opdock_binding_op(call->binding);
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        OPDOCK_TRY(outline_input(rig, draft->inputs[i], &call->inputs[i], error));
    }
    OpdockInvocation invocation = {.struct_size = sizeof invocation,
                                   .inputs = call->inputs,
                                   .outputs = call->inferred,
                                   .num_inputs = draft->num_inputs,
                                   .num_outputs = call->op->outputs_count,
                                   .device_type = rig->device.type,
                                   .device_id = rig->device.id};
    OPDOCK_TRY(opdock_infer(call->binding, &invocation, error));
    call->kernel = (int)(((const char *)invocation.kernel - (const char *)call->op->kernels) /
                         call->op->kernels_stride);
    call->isa = invocation.isa;
    return OPDOCK_OK;
}

void release_tensors(OpdockTensor **tensors) {
    for (int i = 0; i < OPDOCK_MAX_ARGS; i++) {
        if (tensors[i]) {
            opdock_tensor_release(tensors[i]);
            tensors[i] = NULL;
        }
    }
}

void call_close(Call *call) {
    release_tensors(call->inputs);
    release_tensors(call->inferred);
    opdock_binding_release(call->binding);
    call->binding = NULL;
}

void call_draw(Call *call, Random *random) {
    release_tensors(call->inputs);
    for (uint32_t i = 0; i < call->draft->num_inputs; i++) {
        REQUIRE(draw_input, call->rig->host, call->draft, i, random, &call->inputs[i]);
    }
    call->random_key = random_bits(random);
}

OpdockStatus call_open_like(Call *call, const Rig *rig, const Draft *draft, const Call *like,
                            OpdockError *error) {
    OPDOCK_TRY(call_open(call, rig, draft, error));
    release_tensors(call->inputs);
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        call->inputs[i] = like->inputs[i] ? opdock_tensor_retain(like->inputs[i]) : NULL;
    }
    call->random_key = like->random_key;
    call->forward_only = like->forward_only;
    return OPDOCK_OK;
}

Check check_for_complaint(const OpdockError *complaint, Check otherwise) {
    /* The host has one code for every breach of the contract; its words tell them apart. Each row
     * has a broken plugin in tests/tools/check, so a change of those words fails a test. */
    static const struct {
        const char *words;
        Check check;
    } kinds[] = {
        {"it is truncated", CHECK_TRUNCATED},
        {"it was built for", CHECK_ARCHITECTURE},
        {"undefined symbol", CHECK_UNRESOLVED_SYMBOL},
        {"cannot open shared object", CHECK_MISSING_LIBRARY},
        {"version `GLIBC_", CHECK_GLIBC},
        {"it needs ABI", CHECK_ABI_VERSION},
        {"it refused this host", CHECK_ABI_VERSION},
        {"not a shared library", CHECK_LOAD},
        {"does not export", CHECK_LOAD},
        {"was called inside parallel_for", CHECK_WRONG_THREAD},
        {"was called from a thread", CHECK_WRONG_THREAD},
        {"a broken pattern", CHECK_SPARSE_OUTPUT},
        {"it must call alloc_sparse", CHECK_SPARSE_OUTPUT},
        {"where inference said", CHECK_INFERENCE},
        {"the kernel changed the shape", CHECK_INFERENCE},
        {"pattern_cache has", CHECK_PATTERN_CACHE},
    };
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        if (strstr(complaint->message, kinds[i].words)) {
            return kinds[i].check;
        }
    }
    return otherwise;
}
