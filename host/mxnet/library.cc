#include "library.h"

#include <cstdlib>
#include <cxxabi.h>
#include <dlfcn.h>
#include <memory>
#include <string>
#include <typeinfo>

constexpr int MXNET_VERSION = 20000; // 2.0.0: libraries ask for some version or any later one

Library::Library(void *opened, int library_version, OpResource *res)
    : handle(opened), version(library_version) {
    if (version != 7 && version != 10 && version != 11) {
        FAIL(res, OPDOCK_UNSUPPORTED,
             "it is an MXNet extension of library version %d, and opdock runs versions 7, 10 and "
             "11; rebuild it with the lib_api.h of MXNet 1.7, 1.8, 1.9 or 2.0",
             version);
    }
    bind_exports(res);
    run(res, "initialize(20000)", OPDOCK_UNSUPPORTED,
        [&] { return exports.initialize(MXNET_VERSION); });
}

void Library::bind_exports(OpResource *res) {
    const auto bind = [&]<typename Function>(Function *&function, const char *name) {
        function = reinterpret_cast<Function *>(dlsym(handle, name));
        if (!function) {
            FAIL(res, OPDOCK_BAD_PLUGIN,
                 "it is an MXNet extension of library version %d, but does not export %s", version,
                 name);
        }
    };
    bind(exports.initialize, "initialize");
    bind(exports.opRegSize, "_opRegSize");
    bind(exports.opRegGet, "_opRegGet");
    bind(exports.partRegSize, "_partRegSize");
    bind(exports.partRegGetCount, "_partRegGetCount");
    bind(exports.passRegSize, "_passRegSize");
    bind(exports.passRegGet, "_passRegGet");
    bind(exports.opCallFree, "_opCallFree");
    bind(exports.opCallParseAttrs, "_opCallParseAttrs");
    bind(exports.opCallMutateInputs, "_opCallMutateInputs");
    bind(exports.opCallInferShape, "_opCallInferShape");
    bind(exports.opCallInferType, "_opCallInferType");
    bind(exports.opCallInferSType, "_opCallInferSType");
    bind(exports.opCallFCompute, "_opCallFCompute");
    bind(exports.opCallFStatefulCompute, "_opCallFStatefulCompute");
    if (version == 7) {
        bind(exports.opCallCreateOpState7, "_opCallCreateOpState");
        return;
    }
    bind(exports.opCallCreateOpState, "_opCallCreateOpState");
    bind(exports.msgSize, "_msgSize");
    bind(exports.msgGet, "_msgGet");
    if (version == 11) {
        bind(exports.opCallDestroyOpState, "_opCallDestroyOpState");
    }
}

int Library::count_messages() const {
    return exports.msgSize ? exports.msgSize() : 0;
}

// The library never clears its list, so only the messages from `first_message` on are this call's.
void Library::report_failure(OpResource *res, const char *hook, OpdockStatus code,
                             int first_message) const {
    std::string said;
    for (int i = first_message; i < count_messages(); i++) {
        const char *message = "";
        exports.msgGet(i, &message);
        said.append(said.empty() ? "" : "; ").append(message);
        said.erase(said.find_last_not_of(" \n") + 1);
    }
    // What a stateful operator says if it does not override Backward, which nothing else shows.
    const bool has_no_backward = said.ends_with("Operator does not support backward");
    FAIL(res, has_no_backward ? OPDOCK_UNSUPPORTED : code, "%s failed: %s", hook,
         said.empty() ? "the library recorded no reason, but may have printed one" : said.c_str());
}

// The type is often all that there is to go on: what() of a failed std::stoi is "stoi".
void Library::report_exception(OpResource *res, const char *hook, OpdockStatus code) {
    const std::type_info *thrown = abi::__cxa_current_exception_type();
    const std::unique_ptr<char, decltype(&free)> demangled(
        thrown ? abi::__cxa_demangle(thrown->name(), nullptr, nullptr, nullptr) : nullptr, free);
    const char *type = demangled ? demangled.get() : "an exception";
    try {
        throw;
    } catch (const std::bad_alloc &) {
        FAIL(res, OPDOCK_NO_MEMORY, "%s ran out of memory", hook);
    } catch (const std::exception &exception) {
        FAIL(res, code, "%s threw %s: %s", hook, type, exception.what());
    } catch (...) {
        FAIL(res, code, "%s threw %s", hook, type);
    }
}
