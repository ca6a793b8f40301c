// This file runs a library's forward and backward.
#include <algorithm>
#include <cstring>
#include <dlfcn.h>

#include "state.h"

namespace {

// The library takes a list of tensors as one array for each property.
struct Tensors {
    void add(const MXTensor &tensor, size_t version) {
        const MXSparse sparse = tensor.sparse ? *tensor.sparse : MXSparse{};
        const int i = count++;
        shapes[i] = tensor.shape;
        ranks[i] = tensor.ndim;
        values[i] = tensor.data;
        dtypes[i] = dtype_code(tensor.dtype);
        versions[i] = version;
        contexts[i] = context_name(tensor.device_type);
        device_ids[i] = tensor.device_id;
        stypes[i] = tensor.stype;
        indices[i] = sparse.indices;
        indptr[i] = sparse.indptr;
        nnz[i] = sparse.nnz;
        indptr_lengths[i] = sparse.indptr ? tensor.shape[0] + 1 : 0;
    }

    static constexpr int MOST = 3 * OPDOCK_MAX_ARGS; // what backward reads
    int count = 0;
    const int64_t *shapes[MOST];
    const char *contexts[MOST];
    void *values[MOST], *indices[MOST], *indptr[MOST];
    int ranks[MOST], dtypes[MOST], stypes[MOST], device_ids[MOST];
    int64_t nnz[MOST], indptr_lengths[MOST];
    size_t versions[MOST];
};

class Run {
  public:
    // Nothing tells whether a tensor has changed since the last call, so each has a new version.
    Run(const OpdockCall *asked, OpResource *resource)
        : call(asked), res(resource), op(operator_of(asked)), version(++op.library->calls) {}

    void forward();
    void backward();

  private:
    void write_to(MXTensor *result);
    MXTensor scratch_like(MXTensor tensor);
    void *scratch(OpdockDeviceType device_type, int64_t count, int64_t item_size);
    void size_sparse(int place, int64_t nnz);
    void size_gradient(MXTensor *gradient, MXSparse *pattern, int64_t nnz);
    MXTensor draft_gradient(uint32_t i, OpdockStorage stype);
    void compute();
    int enter(void *random_states);

    template <OpdockDeviceType device_type> static void *alloc_scratch(void *context, int bytes);
    static AllocSparse alloc_sparse;

    const OpdockCall *call;
    OpResource *res;
    Operator &op;
    size_t version;
    Tensors inputs;
    Tensors outputs;
    MXTensor *results[OPDOCK_MAX_ARGS];
    MXSparse gradient_patterns[OPDOCK_MAX_ARGS];
};

} // namespace

void Run::write_to(MXTensor *result) {
    results[outputs.count] = result;
    outputs.add(*result, version);
}

// The host has opened the driver, and has made the call's GPU the current one.
static void zero_on_gpu(OpResource *res, void *block, size_t bytes) {
    using Fill = int(void *to, unsigned char value, size_t bytes, void *stream);
    static void *const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    static Fill *const fill = reinterpret_cast<Fill *>(dlsym(driver, "cuMemsetD8Async"));
    if (const int code = bytes ? fill(block, 0, bytes, res->stream) : 0) {
        FAIL(res, OPDOCK_FAILED, "cuMemsetD8Async failed with CUDA error %d", code);
    }
}

// Returns a zeroed block.
void *Run::scratch(OpdockDeviceType device_type, int64_t count, int64_t item_size) {
    const bool on_cpu = device_type == OPDOCK_CPU;
    void *block = (on_cpu ? res->alloc_cpu : res->alloc_gpu)(res, count, item_size);
    require(block);
    if (on_cpu) {
        return memset(block, 0, count * item_size);
    }
    zero_on_gpu(res, block, count * item_size);
    return block;
}

MXTensor Run::scratch_like(MXTensor tensor) {
    tensor.data = scratch(tensor.device_type, tensor.count, OPDOCK_DTYPE_BYTES(tensor.dtype));
    return tensor;
}

// The count saturates on overflow, so that the allocation fails.
static int64_t count_values(const MXTensor &tensor, int64_t rows) {
    int64_t count = rows;
    for (int32_t d = 1; d < tensor.ndim && tensor.stype != OPDOCK_CSR; d++) {
        count = __builtin_mul_overflow(count, tensor.shape[d], &count) ? INT64_MAX : count;
    }
    return count;
}

// Does what OpResource.alloc_sparse() does, for a gradient in scratch.
void Run::size_gradient(MXTensor *gradient, MXSparse *pattern, int64_t nnz) {
    if (!gradient->sparse) {
        *pattern = {};
        gradient->sparse = pattern;
        if (gradient->stype == OPDOCK_CSR) {
            pattern->indptr = scratch(gradient->device_type, gradient->shape[0] + 1, sizeof nnz);
        }
    }
    const MXTensor old = *gradient;
    const void *old_indices = pattern->indices;
    gradient->count = count_values(old, nnz);
    *gradient = scratch_like(*gradient);
    pattern->indices = scratch(gradient->device_type, nnz, sizeof nnz);
    if (old_indices) {
        memcpy(pattern->indices, old_indices, std::min(pattern->nnz, nnz) * sizeof nnz);
        memcpy(gradient->data, old.data,
               std::min(old.count, gradient->count) * OPDOCK_DTYPE_BYTES(old.dtype));
    }
    pattern->nnz = nnz;
}

void Run::size_sparse(int place, int64_t nnz) {
    MXTensor *result = results[place];
    if (call->input_grads) {
        return size_gradient(result, &gradient_patterns[place], nnz);
    }
    require(res->alloc_sparse(res, result, nnz) == OPDOCK_OK);
    if (nnz == 0 && result->stype == OPDOCK_CSR && result->device_type == OPDOCK_CPU) {
        memset(result->sparse->indptr, 0, (result->shape[0] + 1) * sizeof nnz);
    }
}

// The library checks no result of its callbacks, so like MXNet's these fail by throwing.
static void check_size(OpResource *res, const char *callback, int size) {
    if (size < 0) {
        FAIL(res, OPDOCK_UNSUPPORTED,
             "%s was asked for the size %d; MXNet's interface has 32 bits for it, so this input is "
             "probably too large for the library",
             callback, size);
    }
}

template <OpdockDeviceType device_type> void *Run::alloc_scratch(void *context, int bytes) {
    OpResource *res = static_cast<Run *>(context)->res;
    const bool on_cpu = device_type == OPDOCK_CPU;
    check_size(res, on_cpu ? "alloc_cpu" : "alloc_gpu", bytes);
    void *block = (on_cpu ? res->alloc_cpu : res->alloc_gpu)(res, bytes, 1);
    require(block);
    return block;
}

void Run::alloc_sparse(void *context, int place, int nnz, int indptr_length, void **values,
                       int64_t **indices, int64_t **indptr) {
    Run &run = *static_cast<Run *>(context);
    if (place < 0 || place >= run.outputs.count || run.results[place]->stype == OPDOCK_DENSE) {
        FAIL(run.res, OPDOCK_BAD_PLUGIN, "alloc_sparse was called for output %d, which is %s",
             place, place < 0 || place >= run.outputs.count ? "not there" : "dense");
    }
    check_size(run.res, "alloc_sparse", std::min(nnz, indptr_length));
    const MXTensor &result = *run.results[place];
    const int64_t needed = result.stype == OPDOCK_CSR ? result.shape[0] + 1 : 0;
    if (indptr_length != needed) {
        FAIL(run.res, OPDOCK_BAD_PLUGIN,
             "alloc_sparse was asked for an indptr of length %d, but output %d needs %" PRId64,
             indptr_length, place, needed);
    }
    run.size_sparse(place, nnz);
    *values = result.data;
    *indices = static_cast<int64_t *>(result.sparse->indices);
    *indptr = static_cast<int64_t *>(result.sparse->indptr);
}

int Run::enter(void *random_states) {
    const auto with_tensors = [&](auto *caller, auto... first) {
        Tensors &in = inputs;
        Tensors &out = outputs;
        return caller(first..., in.shapes, in.ranks, in.values, in.dtypes, in.versions, in.contexts,
                      in.device_ids, in.count, out.shapes, out.ranks, out.values, out.dtypes,
                      out.versions, out.contexts, out.device_ids, out.count,
                      alloc_scratch<OPDOCK_CPU>, this, alloc_scratch<OPDOCK_CUDA>, this,
                      res->stream, alloc_sparse, this, in.stypes, out.stypes, in.indices,
                      out.indices, in.indptr, out.indptr, in.nnz, out.nnz, in.indptr_lengths,
                      out.indptr_lengths, random_states, nullptr);
    };
    const Exports &exports = op.library->exports;
    const bool is_forward = !call->input_grads;
    if (call->state) {
        return with_tensors(exports.opCallFStatefulCompute, is_forward,
                            static_cast<State *>(call->state)->instance);
    }
    const DeviceHooks &hooks = op.on(device_of(call).device_type);
    const auto *attrs = static_cast<const OpdockTextAttrs *>(call->attrs);
    return with_tensors(exports.opCallFCompute, is_forward ? hooks.forward : hooks.backward,
                        attrs->names, attrs->values, static_cast<int>(attrs->count));
}

// Runs the kernel with its random states seeded from the call's key (see random_states.h). If it
// uses more than were seeded, it runs again. A kernel that cannot run twice gets all of them seeded
// once it has used any.
void Run::compute() {
    RandomStates &states = op.library->random_states;
    const bool repeatable = !call->state && !op.mutate_inputs && !call->input_grads;
    int &used = op.random_states_used;
    int seeded = used < 0 || (used > 0 && !repeatable) ? RandomStates::COUNT : used;
    int drawn = 0;
    for (;; seeded = RandomStates::COUNT) {
        void *generators = states.seeded(res->random_key, seeded);
        try {
            op.library->run(res, call->input_grads ? "backward" : "forward", OPDOCK_FAILED,
                            [&] { return enter(generators); });
        } catch (...) {
            states.count_used(); // so that the next call is not taken to have drawn
            throw;
        }
        drawn = states.count_used();
        used = std::max(used, drawn);
        if (used <= seeded || !repeatable) {
            break;
        }
    }
    if (!call->input_grads && drawn > seeded) {
        op.unseeded_key = res->random_key;
    } else if (!call->input_grads && op.unseeded_key == res->random_key) {
        op.unseeded_key.reset();
    } else if (drawn > 0 && op.unseeded_key == res->random_key) {
        FAIL(res, OPDOCK_FAILED,
             "backward cannot draw what its forward drew, since that was the operator's first "
             "draw and was not seeded; run the forward again");
    }
    // To MXNet, a sparse result that was never sized is zero.
    for (int i = 0; i < outputs.count; i++) {
        if (results[i]->stype != OPDOCK_DENSE && !results[i]->sparse) {
            size_sparse(i, 0);
        }
    }
}

void Run::forward() {
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        inputs.add(*call->inputs[i], version);
    }
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        write_to(call->outputs[i]);
    }
    compute();
}

// Returns where the library writes the gradient of input i, wanted or not. That is the host's
// tensor if all is dense, and otherwise scratch.
MXTensor Run::draft_gradient(uint32_t i, OpdockStorage stype) {
    MXTensor draft = *call->inputs[i];
    if (stype == OPDOCK_DENSE && draft.stype == OPDOCK_DENSE) {
        return call->input_grads[i] ? *call->input_grads[i] : scratch_like(draft);
    }
    check_projection(res, draft, stype);
    draft.stype = stype;
    draft.sparse = nullptr;
    draft.data = nullptr;
    draft.count = stype == OPDOCK_DENSE ? count_values(draft, draft.shape[0]) : 0;
    return stype == OPDOCK_DENSE ? scratch_like(draft) : draft;
}

// The library reads the gradient of every output, then the inputs, then the outputs.
void Run::backward() {
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        const MXTensor *gradient = call->output_grads[i];
        inputs.add(gradient ? *gradient : scratch_like(*call->outputs[i]), version);
    }
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        inputs.add(*call->inputs[i], version);
    }
    for (uint32_t i = 0; i < call->num_outputs; i++) {
        inputs.add(*call->outputs[i], version);
    }
    const std::vector<int> stypes =
        infer_gradient_stypes(call, res, {inputs.stypes, static_cast<size_t>(inputs.count)});
    MXTensor drafts[OPDOCK_MAX_ARGS];
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        drafts[i] = draft_gradient(i, stypes[i]);
        write_to(&drafts[i]);
    }
    compute();
    for (uint32_t i = 0; i < call->num_inputs; i++) {
        if (call->input_grads[i] && call->input_grads[i]->data != drafts[i].data) {
            project_gradient(res, drafts[i], *call->input_grads[i]);
        }
    }
}

void forward(const OpdockCall *call, OpResource *res) {
    if (call->state) {
        static_cast<State *>(call->state)->admit_forward(call, res);
    }
    Run(call, res).forward();
}

void backward(const OpdockCall *call, OpResource *res) {
    if (call->state) {
        static_cast<const State *>(call->state)->admit_backward(call, res);
    }
    Run(call, res).backward();
}
