/* libopdock: loads plugins and calls their operators.
 *
 *   host -> opdock_plugin_load -> plugin -> opdock_bind -> binding -> opdock_forward
 *
 * Handles are opaque and own what they need: each keeps alive the handles it came from, so they may
 * be released in any order. Every release function takes NULL. Any handle may be used from many
 * threads at once, and in a forked child. Hosts share nothing but the list of loaded files. The
 * library never prints or aborts. <opdock/abi.h> defines the tags, such as [any-thread]. Threads
 * may not share what a function writes to, such as an invocation or an error.
 *
 * A function that can fail returns a status and, if `error` is not NULL, describes the failure
 * there. It then has created nothing and leaves its handles usable.
 *
 * Functions are only ever added, and structs grow only at their end. Set `struct_size` to the
 * struct's sizeof and leave the fields that you do not need zero. An older library refuses a struct
 * that sets a field or flag that it does not know. A later one may describe plugins and results
 * with codes and flags that this header lacks.
 */
#ifndef OPDOCK_HOST_H
#define OPDOCK_HOST_H

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_API __attribute__((visibility("default")))

typedef struct OpdockHost OpdockHost;
typedef struct OpdockPlugin OpdockPlugin;
typedef struct OpdockBinding OpdockBinding;
typedef struct OpdockTensor OpdockTensor;

/* The one struct that never grows. */
typedef struct OpdockError {
    OpdockStatus code;
    char message[2044];
} OpdockError;

/* ---- Causes, since ABI 1.1 ----------------------------------------------------------------- */

/* What went wrong, where the status does not say enough. Each cause sets the OpdockFacts that its
 * comment names. A later library may give more causes, and more facts for these. */
typedef int32_t OpdockCause;
#define OPDOCK_CAUSE_NONE 0 /* the error has only its status and its message */

/* A plugin cannot be loaded. */
#define OPDOCK_CAUSE_NOT_A_PLUGIN 1 /* the file is no shared library, or exports no plugin */
#define OPDOCK_CAUSE_TRUNCATED 2
#define OPDOCK_CAUSE_ARCHITECTURE 3 /* it was built for another machine */
#define OPDOCK_CAUSE_UNRESOLVED_SYMBOL 4
#define OPDOCK_CAUSE_MISSING_LIBRARY 5
#define OPDOCK_CAUSE_GLIBC 6       /* it needs a later C library */
#define OPDOCK_CAUSE_ABI_VERSION 7 /* it needs another ABI, or has refused this host */

/* A kernel has broken its contract. */
#define OPDOCK_CAUSE_WRONG_THREAD 8   /* it called a service in a loop, or on another thread */
#define OPDOCK_CAUSE_CHANGED_RESULT 9 /* `argument` is no longer what inference made it */
#define OPDOCK_CAUSE_NO_PATTERN 10    /* it gave the sparse `argument` none */
#define OPDOCK_CAUSE_CACHE_SIZE 11    /* it asked for a cache entry with a second size */

/* Element `position` of the index array `array` is `value`, which is wrong. If a kernel on the CPU
 * wrote it, `argument` is set too. */
#define OPDOCK_CAUSE_INDEX_RANGE 12 /* it is negative, or not below `limit` */
#define OPDOCK_CAUSE_INDEX_ORDER 13 /* it is not above `limit`, the index before it */
#define OPDOCK_CAUSE_INDPTR 14      /* it is below `limit`, or is an end and differs from it */

/* The input `argument` is wrong. */
/* Its value at `position`, in row-major order among those that it stores, is `value`. That is
 * outside its declared interval, whose nearest integer is `limit`. */
#define OPDOCK_CAUSE_INTERVAL 15
#define OPDOCK_CAUSE_RANK 16 /* it has `value` axes, and the nearest valid rank is `limit` */

/* An isolated plugin's worker has ended. The next call starts a new one. */
#define OPDOCK_CAUSE_WORKER_ENDED 17 /* of the signal `value`; that is 0 if it exited */
#define OPDOCK_CAUSE_TIMEOUT 18      /* a hook took too long */
#define OPDOCK_CAUSE_STATE_LOST 19   /* and this binding's state with it; bind the operator again */

/* A fact that the cause does not set is NULL or 0. The names point into the error. */
typedef struct OpdockFacts {
    uint32_t struct_size;
    uint32_t reserved;
    const char *argument; /* an input or an output; NULL if it exceeds 127 bytes */
    const char *array;    /* "indptr", "indices", "edge_ids", "rows" or "columns" */
    int64_t position;
    int64_t value;
    int64_t limit;
} OpdockFacts;

/* [any-thread] Reads the cause of a failure from its error, or from a copy of the whole struct, at
 * any later time. An error whose message the program has rewritten has none. Either pointer may be
 * NULL. */
OPDOCK_API OpdockCause opdock_error_cause(const OpdockError *error, OpdockFacts *facts);

/* ---- Names --------------------------------------------------------------------------------- */

/* [any-thread] The library's release, such as "1.0.0". */
OPDOCK_API const char *opdock_version(void);

/* [any-thread] These give NULL for a code that the library does not know. */
OPDOCK_API const char *opdock_dtype_name(OpdockDType dtype);
OPDOCK_API const char *opdock_storage_name(OpdockStorage stype);
OPDOCK_API const char *opdock_device_name(OpdockDeviceType device_type);
OPDOCK_API const char *opdock_isa_name(OpdockIsa isa);

/* [any-thread] These give 0 and -1 for a name that it does not know. */
OPDOCK_API OpdockDType opdock_dtype_named(const char *name);
OPDOCK_API OpdockStorage opdock_storage_named(const char *name);

/* ---- The host ------------------------------------------------------------------------------ */

typedef struct OpdockHostOptions {
    uint32_t struct_size;
    uint32_t reserved;
    /* Caps the instruction set: "baseline", "avx2" or "avx512". The default is $OPDOCK_ISA. */
    const char *isa;
    /* How much released memory each device keeps for reuse: 0 for 1 GiB, or negative for none. */
    int64_t pool_bytes;
    /* [any-thread] Receives warnings. */
    void (*log)(void *context, const char *message);
    /* [any-thread] Together these replace the pool as the source of values, index arrays and
     * scratch. `bytes` is exact and never 0, and `alignment` is the least that will do. They are
     * called until the last tensor is released. */
    void *(*allocate)(void *context, size_t bytes, size_t alignment);
    void (*deallocate)(void *context, void *block, size_t bytes);
    void *context;
    /* [any-thread] The same for OPDOCK_CUDA, whose blocks are aligned to 256 bytes. The device is
     * current, and both work in the order of `stream`, as cudaMallocAsync() and cudaFreeAsync()
     * do. */
    void *(*allocate_gpu)(void *context, int32_t device_id, void *stream, size_t bytes);
    void (*deallocate_gpu)(void *context, int32_t device_id, void *stream, void *block,
                           size_t bytes);

    /* Since ABI 1.1. */

    /* Released memory of the CPU that stays unused for this long goes back to the system within as
     * long again. That takes a thread, which starts once the pool keeps 16 MiB. Negative is never.
     * 0 is 1000, except that a host that is set to one thread then starts none. */
    int64_t pool_idle_ms;
    /* [call-thread] Asked before each chunk that this thread runs of a loop with several, so it
     * must be quick. If it returns anything but 0, the call fails with OPDOCK_INTERRUPTED as soon
     * as the running chunks end. Unless the plugin is isolated, it is asked only if that has
     * OPDOCK_PLUGIN_HINT_INTERRUPTIBLE, and never for an operator with a mutated input or a state.
     * It may make calls of its own. */
    int32_t (*interrupted)(void *context);
    /* [any-thread] Called when a GPU has no memory left for the pool, which then tries once more.
     * It should give back to the driver what the program's other allocators keep unused. */
    void (*reclaim_gpu)(void *context, int32_t device_id);
} OpdockHostOptions;

/* [any-thread] `options` may be NULL. */
OPDOCK_API OpdockStatus opdock_host_create(const OpdockHostOptions *options, OpdockHost **host,
                                           OpdockError *error);
OPDOCK_API void opdock_host_release(OpdockHost *host);

/* [any-thread] The threads that one call may use, the caller's included: 1 to 1024. It starts as
 * $OPDOCK_NUM_THREADS, else as the number of CPUs that the process may run on, or as its control
 * group's CPU quota, rounded up, if that is less. */
OPDOCK_API int32_t opdock_host_threads(const OpdockHost *host);
OPDOCK_API OpdockStatus opdock_host_set_threads(OpdockHost *host, int32_t count,
                                                OpdockError *error);

/* [any-thread] Gives all the released memory that the host keeps for reuse back to the system, or
 * to the driver of a GPU, for whose work it first waits. Since ABI 1.1. */
OPDOCK_API void opdock_host_empty_cache(OpdockHost *host);

/* [any-thread] Restarts the sequence of keys for random operators. A new host has seed 0. */
OPDOCK_API void opdock_host_set_seed(OpdockHost *host, uint64_t seed);

/* [any-thread] The folders in which a plugin is sought by name, then NULL: those of
 * $OPDOCK_PLUGIN_PATH as it was when the host was created, and last opdock/plugins beside this
 * library. */
OPDOCK_API const char *const *opdock_host_plugin_folders(const OpdockHost *host);

/* Longer names are cut short. Since ABI 1.1. */
typedef struct OpdockRunning {
    uint32_t struct_size;
    char hook[28];    /* such as "forward", or "loading" while the library is being opened */
    char op[96];      /* empty while loading */
    char plugin[256]; /* its name, or while loading its path */
} OpdockRunning;

/* [any-thread] [signal-safe] If the calling thread is in a hook of one of the host's plugins, or in
 * a loop of one, this describes that and returns 1. Otherwise it returns 0. So a signal handler can
 * say whose fault a crash is; the library installs no handler. Since ABI 1.1. */
OPDOCK_API int32_t opdock_host_running(OpdockHost *host, OpdockRunning *running);

/* ---- Plugins ------------------------------------------------------------------------------- */

/* [any-thread] Loads a file, if `name_or_path` has a slash or ends in ".so", and otherwise NAME.so
 * from the first plugin folder that has it. Each load gives a handle of its own, to the file as it
 * is now: to reload a rebuilt plugin, load it again. */
OPDOCK_API OpdockStatus opdock_plugin_load(OpdockHost *host, const char *name_or_path,
                                           OpdockPlugin **plugin, OpdockError *error);

/* OpdockLoadOptions.flags. With neither, a plugin is isolated if $OPDOCK_ISOLATED was 1 when the
 * host was created, and so it is for opdock_plugin_load(). */
/* Only worker processes open the library. A crash, an exit, a timeout or an exhausted memory limit
 * then fails the call, and leaves mutated inputs as they were. Kernels for a GPU are refused. The
 * host's `interrupted` is asked while any hook takes long, and a worker that does not stop is
 * ended. This contains mistakes, not malice: a worker has all the rights of its host. */
#define OPDOCK_LOAD_ISOLATED 0x1U
#define OPDOCK_LOAD_IN_PROCESS 0x2U

/* The limits are for an isolated plugin, and 0 is none. Since ABI 1.1. */
typedef struct OpdockLoadOptions {
    uint32_t struct_size;
    uint32_t flags;
    double timeout;       /* in seconds, for loading and for each hook */
    int64_t memory_limit; /* in bytes, for what each worker allocates */
} OpdockLoadOptions;

/* [any-thread] This is opdock_plugin_load() with options, which may be NULL. Since ABI 1.1. */
OPDOCK_API OpdockStatus opdock_plugin_load_with(OpdockHost *host, const char *name_or_path,
                                                const OpdockLoadOptions *options,
                                                OpdockPlugin **plugin, OpdockError *error);

/* [any-thread] Makes a plugin from a descriptor in memory. If this succeeds, `release` (which may
 * be NULL) is called on any thread with `context` once the descriptor is no longer needed. */
OPDOCK_API OpdockStatus opdock_plugin_register(OpdockHost *host, const OpdockPluginDef *def,
                                               void (*release)(void *context), void *context,
                                               OpdockPlugin **plugin, OpdockError *error);

/* [any-thread] It is unloaded with its last binding, but a file that ran on a GPU stays like cached
 * memory. */
OPDOCK_API void opdock_plugin_release(OpdockPlugin *plugin);

/* [any-thread] The file's absolute path, or NULL for a registered descriptor. */
OPDOCK_API const char *opdock_plugin_path(const OpdockPlugin *plugin);

/* [any-thread] The host's checked copy of the descriptor: skipped kernels are gone, each kernel has
 * a name, a signature and a device type, and what a declaration says is filled in. It can be
 * registered as it is. Step through its lists with OPDOCK_AT, since a later library's elements may
 * be larger than this header's. */
OPDOCK_API const OpdockPluginDef *opdock_plugin_def(const OpdockPlugin *plugin);
#define OPDOCK_AT(def, list, i)                                                                    \
    ((__typeof__((def)->list))(const void *)((const char *)(def)->list +                           \
                                             (size_t)(i) * (def)->list##_stride))

/* [any-thread] Finds an operator. The error suggests the nearest name. */
OPDOCK_API OpdockStatus opdock_plugin_op(const OpdockPlugin *plugin, const char *name,
                                         const OpdockOpDef **op, OpdockError *error);

#define OPDOCK_INPUT 0U
#define OPDOCK_OUTPUT 1U
#define OPDOCK_OWN_DTYPE 1U    /* the argument names its own dtypes */
#define OPDOCK_SHARED_DTYPE 2U /* all such arguments must have the same one */

/* [any-thread] Reads a kernel's `signature` and `dtypes`: 0 if the OPDOCK_INPUT or OPDOCK_OUTPUT at
 * `position` cannot have this storage type and dtype, and otherwise how its dtype is bound. */
OPDOCK_API uint32_t opdock_kernel_allows(const OpdockKernelDef *kernel, uint32_t side,
                                         uint32_t position, OpdockStorage stype, OpdockDType dtype);

/* ---- Tensors ------------------------------------------------------------------------------- */

/* [any-thread] A new dense tensor on the CPU, to be filled through its view. */
OPDOCK_API OpdockStatus opdock_tensor_zeros(OpdockHost *host, OpdockDType dtype, int32_t ndim,
                                            const int64_t *shape, OpdockTensor **tensor,
                                            OpdockError *error);

/* OpdockArray.flags */
#define OPDOCK_ARRAY_READ_ONLY 0x1U
/* The array is read-only, and nobody writes to it while a tensor uses it. A sparse tensor with
 * these values and a prepared pattern is frozen, with no copy. Since ABI 1.1. */
#define OPDOCK_ARRAY_CONSTANT 0x2U

/* Dense values in the caller's memory. */
typedef struct OpdockArray {
    uint32_t struct_size;
    int32_t ndim;
    const int64_t *shape;
    /* In bytes, of any sign; NULL for compact and row-major. A strided input is copied for each
     * call, unless its kernel follows strides. So is one whose elements are misaligned. */
    const int64_t *strides;
    void *data;
    OpdockDType dtype;
    uint32_t flags;
    OpdockDeviceType device_type; /* 0 is OPDOCK_CPU */
    int32_t device_id;
    /* [any-thread] Called when no tensor needs `data` any more; never if wrapping fails. On a GPU,
     * work that uses it may still be queued. */
    void (*release)(void *owner);
    void *owner;
    void *stream; /* on a GPU, the tensor's stream */
} OpdockArray;

/* [any-thread] A dense tensor that uses the caller's memory. */
OPDOCK_API OpdockStatus opdock_tensor_wrap(OpdockHost *host, const OpdockArray *array,
                                           OpdockTensor **tensor, OpdockError *error);

/* [any-thread] A new dense tensor whose values are uninitialised. It takes the shape, dtype, device
 * and stream of `outline`, and reads no other field. Since ABI 1.1. */
OPDOCK_API OpdockStatus opdock_tensor_empty(OpdockHost *host, const OpdockArray *outline,
                                            OpdockTensor **tensor, OpdockError *error);

/* [any-thread] Copies the values that `source` stores into `target`, which is dense and compact,
 * has their shape, dtype and device, and does not overlap them. On a GPU the copy is queued on the
 * target's stream. Since ABI 1.1. */
OPDOCK_API OpdockStatus opdock_tensor_copy_values(OpdockTensor *source, OpdockTensor *target,
                                                  OpdockError *error);

/* OpdockEntries.flags */
/* Where the index arrays are sorted and free of repeats, use them instead of a prepared copy. They
 * must then stay unchanged while the tensor lives, or one made from it by _with_values() or
 * _transposed(). No call's result refers to them, and no kernel's cache outlasts its call. */
#define OPDOCK_ENTRIES_BORROW 0x1U
/* Keep repeats as parallel edges, and number the edges in the order given. */
#define OPDOCK_ENTRIES_GRAPH 0x2U
/* Make a copy of the indices int64, even where int32 would hold them. */
#define OPDOCK_ENTRIES_INDEX64 0x4U
/* Refuse entries that are not compressed and in storage order, instead of sorting them. The values
 * may then be NULL, which gives a bool outline with this pattern. Since ABI 1.1. */
#define OPDOCK_ENTRIES_IN_ORDER 0x8U
/* Another thread may be writing to the index arrays, which must be OPDOCK_ENTRIES_IN_ORDER and have
 * no edge ids. One pass copies them and checks the copy, and a refusal does not say where the fault
 * is. With OPDOCK_ENTRIES_BORROW they are copied too, but not prepared. Since ABI 1.1. */
#define OPDOCK_ENTRIES_VOLATILE 0x10U

/* Where a sparse tensor has entries, counted from 0, in any order and with any repeats. Give
 *   indptr and indices   for csr or csc, compressed as `stype` says; or
 *   rows and columns     for csr or csc, as a list of coordinates; or
 *   indices              for row_sparse, the stored rows. */
typedef struct OpdockEntries {
    uint32_t struct_size;
    int32_t ndim;
    const int64_t *shape;
    OpdockStorage stype;
    OpdockDType index_dtype; /* OPDOCK_INT32 or OPDOCK_INT64 */
    int64_t count;           /* the length of indices, or of rows and columns */
    const void *indptr;
    const void *indices;
    const void *rows;
    const void *columns;
    uint32_t flags;
    uint32_t reserved;
    /* Where the index arrays are, and the values must be. On a GPU they are checked through a copy
     * on the CPU, which waits for `stream`, and are never borrowed. */
    OpdockDeviceType device_type; /* 0 is OPDOCK_CPU */
    int32_t device_id;
    void *stream;
    /* Since ABI 1.1. A graph that is OPDOCK_ENTRIES_IN_ORDER may give the number of the edge at
     * each position: 0 to count - 1, once each, and ascending among parallel edges. Its arrays are
     * then never borrowed. */
    const void *edge_ids;
} OpdockEntries;

/* [any-thread] A sparse tensor, validated. `values` is dense, with one value (for row_sparse, one
 * row) for each entry. If the entries are in storage order and the values compact, the tensor
 * shares them; otherwise it has a sorted copy in which repeats are summed. A graph takes NULL, and
 * is bool. */
OPDOCK_API OpdockStatus opdock_tensor_sparse(OpdockHost *host, const OpdockEntries *entries,
                                             OpdockTensor *values, OpdockTensor **tensor,
                                             OpdockError *error);

/* [any-thread] A sparse tensor with the pattern of `like` and these dense values, in storage order.
 * With NULL for `values`, a tensor of any storage type that is like it but has no values, which can
 * stand in for an OPDOCK_ARG_UNREAD argument in opdock_backward(). Since ABI 1.1, `values` may be a
 * dense outline, which gives such a tensor with its dtype. */
OPDOCK_API OpdockStatus opdock_tensor_with_values(const OpdockTensor *like, OpdockTensor *values,
                                                  OpdockTensor **tensor, OpdockError *error);

/* [any-thread] A tensor with neither values nor pattern, for opdock_infer(); a dense one also
 * stands in for an unread argument. It takes the shape, dtype, stype and device of `like`, and its
 * count if it is sparse, and reads no other field. Dimensions and count may be OPDOCK_UNKNOWN. */
OPDOCK_API OpdockStatus opdock_tensor_outline(OpdockHost *host, const MXTensor *like,
                                              OpdockTensor **tensor, OpdockError *error);

/* [any-thread] The transpose of a csr matrix as csc, or the reverse, sharing its pattern and
 * values. */
OPDOCK_API OpdockStatus opdock_tensor_transposed(OpdockTensor *matrix, OpdockTensor **tensor,
                                                 OpdockError *error);

/* [any-thread] A frozen tensor, which has a compact, read-only copy of the values and a prepared
 * pattern. If it is sparse it has OPDOCK_VALUES_CONSTANT, so kernels may keep its values in faster
 * layouts for as long as it or a transpose of it lives. A frozen `source` gives itself. Since ABI
 * 1.1. */
OPDOCK_API OpdockStatus opdock_tensor_freeze(OpdockTensor *source, OpdockTensor **tensor,
                                             OpdockError *error);

/* [any-thread] The same values, dense and compact: `source` itself if it is so already. */
OPDOCK_API OpdockStatus opdock_tensor_to_dense(OpdockTensor *source, OpdockTensor **tensor,
                                               OpdockError *error);

/* [any-thread] Valid while the tensor lives. Its values may be written, unless they are frozen or a
 * read-only array's; its pattern never. A wrapped array keeps its strides, which the view shows, in
 * elements, unless they are misaligned. */
OPDOCK_API const MXTensor *opdock_tensor_view(const OpdockTensor *tensor);

/* [any-thread] Returns 1 if the tensor's pattern was made with OPDOCK_ENTRIES_GRAPH, else 0. Since
 * ABI 1.1. */
OPDOCK_API int32_t opdock_tensor_is_graph(const OpdockTensor *tensor);

/* [any-thread] Adds a reference, and returns its argument. */
OPDOCK_API OpdockTensor *opdock_tensor_retain(OpdockTensor *tensor);
OPDOCK_API void opdock_tensor_release(OpdockTensor *tensor);

/* ---- GPUs ----------------------------------------------------------------------------------
 *
 * The CUDA driver is opened when a tensor first needs it. Work on a GPU is queued on a stream, a
 * cudaStream_t of the device's primary context, where NULL is the default stream.
 *
 * A tensor belongs to the stream on which it was made, which must outlive it: what is derived from
 * it outside a call is made there, and its memory is freed in that stream's order. To use it on
 * another stream, first make that one wait until the tensor is written, as for any device memory.
 * The host orders the rest: cached data, state, and freeing after calls on other streams.
 *
 * A call can be captured in a CUDA graph once the same call has run on the same prepared patterns,
 * and the graph keeps alive the plugin, the patterns and the pool's memory that it uses. Memory
 * that you wrapped or lent must outlast the replays. A call that a replay would get wrong, such as
 * one that waits, sizes a result, is random or has a state, is OPDOCK_UNSUPPORTED under capture,
 * and the capture can go on. */

/* [any-thread] The tensor on another device, with its values compact, or `source` itself if it is
 * there already. `stream` belongs to the target device if that is a GPU, and else to the source's.
 * The copy waits for the source's own stream too, and is complete when this returns. A pattern that
 * comes from a GPU is validated. */
OPDOCK_API OpdockStatus opdock_tensor_to_device(OpdockTensor *source, OpdockDeviceType device_type,
                                                int32_t device_id, void *stream,
                                                OpdockTensor **tensor, OpdockError *error);

/* [any-thread] Waits for the work on a stream, and reports a kernel that has failed since it was
 * launched. The CPU has nothing to wait for. */
OPDOCK_API OpdockStatus opdock_stream_synchronize(OpdockHost *host, OpdockDeviceType device_type,
                                                  int32_t device_id, void *stream,
                                                  OpdockError *error);

/* ---- Bindings ------------------------------------------------------------------------------ */

/* [any-thread] Binds an operator to its attributes, each written "name=value". A binding holds the
 * parsed attributes, what inference last said, and the state of a stateful operator. */
OPDOCK_API OpdockStatus opdock_bind(OpdockPlugin *plugin, const char *op_name,
                                    const char *const *attrs, size_t num_attrs,
                                    OpdockBinding **binding, OpdockError *error);
OPDOCK_API void opdock_binding_release(OpdockBinding *binding);

/* [any-thread] The operator as these attributes make it: its inputs and outputs, with their flags,
 * are those that parseAttrs left. */
OPDOCK_API const OpdockOpDef *opdock_binding_op(const OpdockBinding *binding);

/* ---- Calls --------------------------------------------------------------------------------- */

/* [loop-thread] */
typedef void (*OpdockTask)(void *arg, int64_t index, int32_t worker);

/* The embedder's threads. `run` calls task(arg, index, worker) once for each index below `count`,
 * in any order and on any threads, and returns when all are done. Tasks that run at the same time
 * get different `worker` numbers, each below `num_workers`. */
typedef struct OpdockExecutor {
    uint32_t struct_size;
    int32_t num_workers;
    /* [call-thread] */
    void (*run)(void *context, int64_t count, OpdockTask task, void *arg);
    void *context;
} OpdockExecutor;

/* OpdockInvocation.flags */
/* If no kernel matches and the operator is OPDOCK_OP_ZERO_IS_ABSENT, run a dense kernel on dense
 * copies. Each binding logs that once for each combination of storage types. */
#define OPDOCK_ALLOW_FALLBACK 0x1U
#define OPDOCK_USE_RANDOM_KEY 0x2U /* use `random_key` as given */

/* The arrays of an output, for OpdockInvocation.allocate; since ABI 1.1. */
#define OPDOCK_PART_VALUES 0U  /* of a sparse output, one value or row for each index */
#define OPDOCK_PART_INDPTR 1U  /* int64, for csr and csc */
#define OPDOCK_PART_INDICES 2U /* int64 */

/* One call of a binding. */
typedef struct OpdockInvocation {
    uint32_t struct_size;
    uint32_t flags;
    /* NULL leaves out an optional input, and so does a list that ends early. */
    OpdockTensor *const *inputs;
    /* One for each output, saved ones included. The host stores a new tensor in place of each NULL,
     * for the caller to release. Any other is written into, and must be dense, compact, of the
     * right dtype and shape, and overlap no other argument. */
    OpdockTensor **outputs;
    uint32_t num_inputs;
    uint32_t num_outputs;
    uint64_t random_key; /* without OPDOCK_USE_RANDOM_KEY, forward stores the key that it drew */
    void *stream;        /* a cudaStream_t, for tensors on a GPU */
    const OpdockExecutor *executor; /* NULL for the host's threads */
    /* Where the call runs, and any inputs must be. With 0, where its inputs are, else on the CPU.
     */
    OpdockDeviceType device_type;
    int32_t device_id;

    /* The host fills in these three. */
    const OpdockKernelDef *kernel; /* the one chosen; it lives as long as the binding */
    OpdockIsa isa;                 /* the instruction set that it was given */
    uint32_t fell_back;            /* 1 if it runs on dense copies */

    /* Since ABI 1.1. Each of the three callbacks gets `context`. */

    /* [call-thread] This is told when the host begins (1) and ends (0) work that the caller may not
     * expect: "copy" for a strided tensor or a result that moves into the caller's memory,
     * "densify" and "sparsify" for the fallback, "project" for values that move onto another
     * pattern, and "widen" for indices. Others may be added. */
    void (*trace)(void *context, const char *work, int32_t begins);
    /* [call-thread] With this, forward puts the outputs that it makes into the caller's memory. It
     * asks once for each part of each, in no fixed order, when the size is final. Store in *data
     * the address of a compact array like `outline` that overlaps no argument, or leave it NULL to
     * do without that part. A failure, described in `error`, fails the call. The new tensor uses
     * those values, so release it before them; its pattern is the host's own. The kernel writes
     * straight into them if inference gave the size or it shares a pattern. All else is copied
     * after it has run. */
    OpdockStatus (*allocate)(void *context, uint32_t output, uint32_t part,
                             const OpdockArray *outline, void **data, OpdockError *error);
    void *context;
    /* [call-thread] With this, a call on a GPU borrows the caller's memory for its scratch and for
     * the values of every tensor that it makes, in forward and in each derivative. Only patterns
     * and what is cached on them still come from the pool. `outline` is never empty. Return a
     * compact array like it, which is aligned to 256 bytes and usable in the order of the call's
     * stream. NULL fails the call with OPDOCK_NO_MEMORY, and a misaligned address with
     * OPDOCK_INVALID. The host never frees it. Free it in that stream's order after the call or, if
     * it is the `data` of a result, after that tensor's last use. */
    void *(*borrow_gpu)(void *context, const OpdockArray *outline);
} OpdockInvocation;

/* [any-thread] Runs the operator. A repeated call with like inputs repeats no inference, and with
 * prepared patterns makes no heap allocation. A call that fails may have written to mutated inputs
 * and to the caller's outputs only if the kernel had started. */
OPDOCK_API OpdockStatus opdock_forward(OpdockBinding *binding, OpdockInvocation *invocation,
                                       OpdockError *error);

/* [any-thread] Does what opdock_forward() would up to choosing the kernel, and stores an outline of
 * each output. The inputs may be outlines. */
OPDOCK_API OpdockStatus opdock_infer(OpdockBinding *binding, OpdockInvocation *invocation,
                                     OpdockError *error);

/* The operations of an OpdockSizeStep. These give a value: */
#define OPDOCK_STEP_NUMBER 1    /* the number a */
#define OPDOCK_STEP_INPUT 2     /* dimension b of input a */
#define OPDOCK_STEP_INPUT_NNZ 3 /* the nnz of sparse input a: its entries, edges or stored rows */
#define OPDOCK_STEP_ATTR 4      /* int attribute number a, whose value in this binding is b */
#define OPDOCK_STEP_ADD 5       /* token a plus token b, and likewise the next seven */
#define OPDOCK_STEP_SUB 6
#define OPDOCK_STEP_MUL 7
#define OPDOCK_STEP_DIV 8 /* rounded down */
#define OPDOCK_STEP_MOD 9 /* with the sign of b */
#define OPDOCK_STEP_MIN 10
#define OPDOCK_STEP_MAX 11
#define OPDOCK_STEP_BROADCAST 12 /* b if a is 1, else a; they must be equal unless one is 1 */
#define OPDOCK_STEP_UNKNOWN 13   /* a size that only the kernel knows; at most token a if b is 1 */
/* These state a fact, and what the caller returns for them is ignored: */
#define OPDOCK_STEP_EQUAL 14      /* in a valid call, token a equals token b */
#define OPDOCK_STEP_AT_MOST 15    /* in a valid call, token a is at most token b */
#define OPDOCK_STEP_CHOSEN_BY 16  /* int attribute number a helped to choose the case or an axis */
#define OPDOCK_STEP_OUTPUT 17     /* dimension b of output a is token c */
#define OPDOCK_STEP_OUTPUT_NNZ 18 /* sparse output a has token c indices */
/* Sparse output a has the pattern and the storage type of input b. */
#define OPDOCK_STEP_OUTPUT_PATTERN 19
/* Axis c of the dense argument b on side a (OPDOCK_INPUT or OPDOCK_OUTPUT) is the batch. The slices
 * along it are computed independently, and every output has it. */
#define OPDOCK_STEP_BATCH 20
/* Token b is a bound of the values of input a, as the OPDOCK_BOUND_ flags in c describe. */
#define OPDOCK_STEP_BOUND 21
#define OPDOCK_BOUND_UPPER 0x1 /* else it is the lower one */
#define OPDOCK_BOUND_OPEN 0x2
#define OPDOCK_BOUND_REAL 0x4 /* b is no token, but has the bits of a double */
/* Token a is the size whose name has c characters, from place b in the binding's `shapes`. */
#define OPDOCK_STEP_NAME 22

/* [call-thread] Takes one step of a shape rule. The caller keeps the values, such as a compiler's
 * symbols, and returns a token for each, which may be any number. Unused operands are 0. A later
 * library may have more operations; take the value of one that you do not know as an unknown
 * size. */
typedef int64_t (*OpdockSizeStep)(void *context, int32_t operation, int64_t a, int64_t b,
                                  int64_t c);

/* [any-thread] Checks the inputs as opdock_infer() does, and then tells `step` how the operator's
 * shape rule gets the outputs' sizes. The invocation's outputs are not used. The steps hold for all
 * inputs with these ranks and types: no input's size and no int attribute is folded into a number,
 * except as OPDOCK_STEP_CHOSEN_BY says. Each dimension of each output gets an OPDOCK_STEP_OUTPUT,
 * and each sparse output an OPDOCK_STEP_OUTPUT_NNZ. Places that have the same unknown size get one
 * token. Without a rule this is OPDOCK_UNSUPPORTED. Since ABI 1.1. */
OPDOCK_API OpdockStatus opdock_infer_sizes(OpdockBinding *binding,
                                           const OpdockInvocation *invocation, OpdockSizeStep step,
                                           void *context, OpdockError *error);

/* OpdockGradients.wanted */
#define OPDOCK_GRAD_NONE 0
#define OPDOCK_GRAD_LIKE_INPUT 1 /* with the input's storage type and pattern */
#define OPDOCK_GRAD_ROW_SPARSE 2 /* for a dense OPDOCK_ARG_ROW_SPARSE_GRAD input */

typedef struct OpdockGradients {
    uint32_t struct_size;
    uint32_t reserved;
    /* One for each output, with its shape and dtype but of any storage type. NULL means zero. */
    OpdockTensor *const *output_grads;
    const uint8_t *wanted;      /* one for each input of the invocation */
    OpdockTensor **input_grads; /* likewise; receives a new tensor where one is wanted, else NULL */
    /* Since ABI 1.1. If this is not NULL, it is as in OpdockTangents, and input_grads receive the
     * curvature: the derivative of each gradient along these tangents, with output_grads fixed. */
    OpdockTensor *const *input_tangents;
    /* Since ABI 1.1. This is NULL, or has for each input NULL or the memory for its gradient's
     * values, which the new tensor in input_grads then shares. A target is dense and compact, has
     * the dtype and shape of its input's stored values, and overlaps no other argument. The
     * gradient must be wanted, and like its input. A call that fails may have written to it. */
    OpdockTensor *const *targets;
} OpdockGradients;

/* [any-thread] Runs backward for an invocation as opdock_forward() left it. Its inputs and outputs
 * may have been replaced with equal tensors, and the unread ones with tensors that have no values.
 * Forward need not have run on this binding, or in this process; leave `kernel` NULL then.
 *
 * The curvature comes from OpdockOpDef.linear, else from the kernel's hook, else it is zero for
 * OPDOCK_HINT_PIECEWISE_LINEAR. Otherwise it is OPDOCK_UNSUPPORTED. */
OPDOCK_API OpdockStatus opdock_backward(OpdockBinding *binding, const OpdockInvocation *invocation,
                                        const OpdockGradients *gradients, OpdockError *error);

typedef struct OpdockTangents {
    uint32_t struct_size;
    uint32_t reserved;
    /* One for each input of the invocation, with its shape and dtype but of any storage type. NULL
     * means zero, and is the only choice for an input that has no gradient. */
    OpdockTensor *const *input_tangents;
    /* One for each output. It receives a new tensor with that output's storage type and pattern, or
     * NULL if the output is saved or not floating-point. */
    OpdockTensor **output_tangents;
} OpdockTangents;

/* [any-thread] Runs forward mode, for an invocation as opdock_backward() takes it. The tangents
 * come from OpdockOpDef.linear, else from the kernel's hook, else from backward for
 * OPDOCK_HINT_ELEMENTWISE. Otherwise they are OPDOCK_UNSUPPORTED. An operator with a state or a
 * mutated input has only the derivatives that its hooks give, and opdock_binding_op() shows no
 * others. Since ABI 1.1. */
OPDOCK_API OpdockStatus opdock_tangent(OpdockBinding *binding, const OpdockInvocation *invocation,
                                       const OpdockTangents *tangents, OpdockError *error);

#ifdef __cplusplus
}
#endif

#endif
