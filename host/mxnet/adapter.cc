// This file turns an MXNet extension library into a plugin's descriptor.
#include <algorithm>
#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <link.h>
#include <memory>
#include <pthread.h>
#include <string>

#include "operator.h"

// ---- What the library registers ----------------------------------------------------------------

namespace {

// An operator registers each of its hooks once for each context.
struct HookTable {
    Hook find(OpdockDeviceType device_type) const {
        for (int i = 0; i < count; i++) {
            if (strcmp(contexts[i], context_name(device_type)) == 0) {
                return hooks[i];
            }
        }
        return nullptr;
    }

    const char **contexts;
    Hook *hooks;
    int count;
};

} // namespace

static Operator read_operator(Library &library, int place) {
    Operator op = {.library = &library};
    HookTable forward = {};
    HookTable backward = {};
    HookTable create = {};
    int is_subgraph = 0;
    library.exports.opRegGet(place, &op.name, &is_subgraph, &forward.contexts, &forward.hooks,
                             &forward.count, &backward.contexts, &backward.hooks, &backward.count,
                             &create.contexts, &create.hooks, &create.count, &op.parse_attrs,
                             &op.infer_type, &op.infer_stype, &op.infer_shape, &op.mutate_inputs);
    op.is_subgraph = is_subgraph;
    op.cpu = {forward.find(OPDOCK_CPU), backward.find(OPDOCK_CPU), create.find(OPDOCK_CPU)};
    op.gpu = {forward.find(OPDOCK_CUDA), backward.find(OPDOCK_CUDA), create.find(OPDOCK_CUDA)};
    return op;
}

constexpr const char *NEEDS_GRAPH = "it needs MXNet's graph";

static const char *reason_to_skip(const Operator &op) {
    if (op.is_subgraph) {
        return NEEDS_GRAPH;
    }
    if (!op.parse_attrs || !op.infer_shape || !op.infer_type) {
        return "it lacks parseAttrs, inferShape or inferType";
    }
    return op.is_stateful() || op.cpu.forward || op.gpu.forward
               ? nullptr
               : "it has no forward or createOpState for \"cpu\" or \"gpu\"";
}

// ---- Descriptors -------------------------------------------------------------------------------

template <auto step, typename Subject, typename... Rest>
static OpdockStatus locked(Subject subject, OpResource *res, Rest... rest) {
    const std::lock_guard held(static_cast<Operator *>(subject->user)->library->lock);
    step(subject, res, rest...);
    return OPDOCK_OK;
}

// Makes a hook of the ABI from a function of operator.h.
template <auto step, typename Subject, typename... Rest>
static OpdockStatus hook(Subject subject, OpResource *res, Rest... rest) {
    return opdock_guarded<locked<step, Subject, Rest...>>(subject, res, rest...);
}

#define ANY_NUMBER(storage) storage ":" MXNET_DTYPE_NAMES "..."
#define SIGNATURE(storage) ANY_NUMBER(storage) "->" ANY_NUMBER(storage)

// Only the library's inference knows what a kernel takes, so each claims all that MXNet has.
static std::vector<OpdockKernelDef> list_kernels(const Operator &op) {
    std::vector<OpdockKernelDef> kernels;
    for (const OpdockDeviceType device_type : {OPDOCK_CPU, OPDOCK_CUDA}) {
        const DeviceHooks &hooks = op.on(device_type);
        if (op.is_stateful() ? hooks.create_state : hooks.forward) {
            kernels.push_back({
                .name = context_name(device_type),
                .signature =
                    op.infer_stype ? SIGNATURE("dense|row_sparse|csr") : SIGNATURE("dense"),
                .device_type = device_type,
                .forward = hook<forward>,
            });
            if (op.is_stateful() || hooks.backward) {
                kernels.back().backward = hook<backward>;
            }
        }
    }
    return kernels;
}

// parseAttrs says how many there are. It is not asked here, since it may need an attribute.
constexpr OpdockArgDef INPUT = {.name = "data"};
constexpr OpdockArgDef DIFFERENTIABLE_INPUT = {.name = "data", .flags = OPDOCK_ARG_DIFFERENTIABLE};
constexpr OpdockArgDef OUTPUT = {.name = "output"};

static OpdockOpDef describe(Operator &op, const std::vector<OpdockKernelDef> &kernels) {
    const bool differentiable = op.is_stateful() || op.cpu.backward || op.gpu.backward;
    OpdockOpDef def = {
        .name = op.name,
        .doc = "An MXNet operator. Its attributes decide how many inputs and outputs it has.",
        .flags = OPDOCK_OP_TEXT_ATTRS | OPDOCK_OP_RANDOM,
        .user = &op,
        .inputs = differentiable ? &DIFFERENTIABLE_INPUT : &INPUT,
        .inputs_count = 1,
        .inputs_stride = sizeof INPUT,
        .outputs = &OUTPUT,
        .outputs_count = 1,
        .outputs_stride = sizeof OUTPUT,
        .kernels = kernels.data(),
        .kernels_count = static_cast<uint32_t>(kernels.size()),
        .kernels_stride = sizeof kernels[0],
        .parseAttrs = hook<parse_attrs>,
        .inferShape = hook<infer_shape>,
        .inferType = hook<infer_type>,
    };
    if (op.infer_stype) {
        def.inferSType = hook<infer_stype>;
    }
    if (op.is_stateful()) {
        def.createOpState = hook<create_state>;
        def.destroyOpState = destroy_state;
    }
    return def;
}

// Returns "my_ops" for /opt/libmy_ops.so.2.
static std::string plugin_name(std::string path) {
    path.erase(0, path.rfind('/') + 1);
    std::string name = path.substr(0, path.find(".so"));
    name.erase(0, name.starts_with("lib") ? 3 : 0);
    const auto is_barred = [](unsigned char c) { return c > 127 || !(isalnum(c) || c == '-'); };
    std::replace_if(name.begin(), name.end(), is_barred, '_');
    return name.empty() ? "mxnet" : name;
}

namespace {

// A Plugin holds a library, and all that its descriptor points to.
struct Plugin {
    Plugin(void *handle, int version, const char *path, OpResource *res)
        : library(handle, version, res), name(plugin_name(path)),
          doc("An MXNet extension library, of library version " + std::to_string(version) + ".") {
        add_operators();
        skip_graph_tools();
        def = {.struct_size = sizeof def,
               .abi_major = OPDOCK_ABI_MAJOR,
               .name = name.c_str(),
               .version = "0.0.0",
               .doc = doc.c_str(),
               .ops = ops.data(),
               .ops_count = static_cast<uint32_t>(ops.size()),
               .ops_stride = sizeof ops[0]};
    }

    void add_operators() {
        for (int i = 0; i < library.exports.opRegSize(); i++) {
            Operator &op = operators.emplace_back(read_operator(library, i));
            if (const char *reason = reason_to_skip(op)) {
                skip(op.is_subgraph ? "subgraph operator" : "operator", op.name, reason);
                continue;
            }
            // As in MXNet, the later of two with one name stands.
            std::erase_if(ops, [&](const OpdockOpDef &old) { return !strcmp(old.name, op.name); });
            ops.push_back(describe(op, kernels.emplace_back(list_kernels(op))));
        }
    }

    void skip_graph_tools() {
        const char *tool = nullptr;
        for (int i = 0; i < library.exports.partRegSize(); i++) {
            library.exports.partRegGetCount(i, &tool);
            skip("partitioner", tool, NEEDS_GRAPH);
        }
        for (int i = 0; i < library.exports.passRegSize(); i++) {
            Hook body = nullptr;
            library.exports.passRegGet(i, &body, &tool);
            skip("pass", tool, NEEDS_GRAPH);
        }
    }

    void skip(const char *kind, const char *what, const char *reason) {
        doc += std::string("\nSkipped the ") + kind + " " + what + ": " + reason + ".";
    }

    Library library;
    std::string name;
    std::string doc;
    std::deque<Operator> operators;
    std::deque<std::vector<OpdockKernelDef>> kernels;
    std::vector<OpdockOpDef> ops;
    OpdockPluginDef def;
    Plugin *next = nullptr;
};

} // namespace

// ---- The entry ---------------------------------------------------------------------------------

// A library may be initialised and asked for its operators only once, and was never meant to be
// unloaded. So it and its descriptor stay until the process ends, for every host that loads it.
static Plugin *plugins;
static std::mutex plugins_lock;

// The thread that held a lock does not exist in a forked child.
static void reset_locks() {
    std::construct_at(&plugins_lock);
    for (Plugin *plugin = plugins; plugin; plugin = plugin->next) {
        std::construct_at(&plugin->library.lock);
    }
}

__attribute__((constructor)) static void watch_for_forks() {
    (void)pthread_atfork(nullptr, nullptr, reset_locks);
}

static OpdockStatus adapt(void *handle, OpResource *res, const OpdockPluginDef **def) {
    const auto version = reinterpret_cast<int (*)()>(dlsym(handle, "_opVersion"));
    const link_map *file = nullptr;
    if (!version || dlinfo(handle, RTLD_DI_LINKMAP, &file) != 0) {
        return OPDOCK_OK;
    }
    const std::lock_guard held(plugins_lock);
    Plugin *plugin = plugins;
    while (plugin && plugin->library.handle != handle) {
        plugin = plugin->next;
    }
    if (!plugin) {
        plugin = new Plugin(handle, version(), file->l_name, res);
        plugin->next = plugins;
        plugins = plugin;
        (void)dlopen(file->l_name, RTLD_NOW | RTLD_NOLOAD); // a reference that is never dropped
    }
    *def = &plugin->def;
    return OPDOCK_OK;
}

OPDOCK_EXPORT OpdockStatus opdock_adapter(void *library, OpResource *res,
                                          const OpdockPluginDef **def) {
    return opdock_guarded<adapt>(library, res, def);
}
