/* The contract between an opdock host and its plugins: types and constants, no functions.
 *
 * A plugin is a shared library that exports one function, opdock_plugin(), and links nothing of
 * the host. Authors include <opdock/plugin.h>, which adds conveniences to this header.
 *
 * How the contract evolves
 *   - Structs grow only at their end and are never embedded by value. A lone struct starts with
 *     its size. A list is three fields: pointer, `_count` and `_stride`, the size of one element.
 *     The host copies descriptors and fills fields that a plugin does not know with zero.
 *     Whoever copies the other side's struct, and passes the copy on, gives it its own size.
 *   - Zero always means the behaviour from before the field existed. Reserved fields are zero.
 *   - A flag that the host does not know refuses the plugin. A kernel that names a device, dtype
 *     or storage type that the host does not know is skipped.
 *   - A hook sees only the devices, dtypes and storage types that its descriptor declared. It
 *     ignores flags that it does not know. A status that is not known means OPDOCK_FAILED.
 *   - Whoever allocates, frees.
 *
 * Rules for every hook
 *   - It returns OPDOCK_OK, or the code of a failure that it or a service has reported.
 *   - It never unwinds, exits or prints, and it may run on several threads at once. Only calls
 *     that share one state are serialised. Nor may a loop's body or a cache's fill unwind.
 *   - Pointers that it receives are valid until it returns, unless their comment says more.
 *
 * Threads
 *   The comment above a function, here and in host.h, starts with the threads that may call it.
 *   [any-thread]   Any thread, and several at once.
 *   [call-thread]  Only the thread that called the host, before the host returns to it. A loop's
 *                  body may not call it, even there. Other calls may be running on other threads.
 *                  For an isolated plugin, a thread of the worker stands in for the caller's.
 *   [loop-thread]  The threads that share a parallel loop, several at once, until it ends. They are
 *                  the host's or the embedder's, and the calling thread may be one of them.
 *   [signal-safe]  A signal handler too.
 */
#ifndef OPDOCK_ABI_H
#define OPDOCK_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_ABI_MAJOR 1
#define OPDOCK_ABI_MINOR 1

/* OPDOCK_HAS(res, parallel_for) says whether the other side's struct has a field. All have those of
 * ABI 1.0. Ask before you use a later one, unless the plugin says that it needs that minor. */
#define OPDOCK_HAS(pointer, field)                                                                 \
    ((pointer)->struct_size > offsetof(__typeof__(*(pointer)), field))

#define OPDOCK_MAX_RANK 8  /* dimensions of a tensor */
#define OPDOCK_MAX_ARGS 64 /* inputs of an operator, and likewise outputs and attributes */

/* ---- Codes --------------------------------------------------------------------------------- */

typedef int32_t OpdockStatus;
#define OPDOCK_OK 0
#define OPDOCK_FAILED 1       /* none of the causes below */
#define OPDOCK_INVALID 2      /* the caller's input is wrong */
#define OPDOCK_NO_MEMORY 3    /* on the CPU or the device */
#define OPDOCK_UNSUPPORTED 4  /* a sound request that nothing implements */
#define OPDOCK_NOT_FOUND 5    /* no such file, plugin, operator or attribute */
#define OPDOCK_BAD_PLUGIN 6   /* a plugin broke this contract */
#define OPDOCK_DEVICE_ERROR 7 /* the driver or a launch failed */
#define OPDOCK_INTERRUPTED 8  /* the embedder stopped the call; since ABI 1.1 */

/* Passes a failure up to the caller. */
#define OPDOCK_TRY(expression)                                                                     \
    do {                                                                                           \
        const OpdockStatus opdock_status = (expression);                                           \
        if (opdock_status != OPDOCK_OK) {                                                          \
            return opdock_status;                                                                  \
        }                                                                                          \
    } while (0)

/* A dtype is DLPack's DLDataType as one integer: code | bits << 8 | lanes << 16. Signatures,
 * samples and messages spell each in lower case, as in "float32". */
typedef uint32_t OpdockDType;
#define OPDOCK_INT8 0x10800U
#define OPDOCK_INT16 0x11000U
#define OPDOCK_INT32 0x12000U
#define OPDOCK_INT64 0x14000U
#define OPDOCK_UINT8 0x10801U
#define OPDOCK_UINT16 0x11001U
#define OPDOCK_UINT32 0x12001U
#define OPDOCK_UINT64 0x14001U
#define OPDOCK_FLOAT16 0x11002U
#define OPDOCK_FLOAT32 0x12002U
#define OPDOCK_FLOAT64 0x14002U
#define OPDOCK_BFLOAT16 0x11004U
#define OPDOCK_COMPLEX64 0x14005U
#define OPDOCK_COMPLEX128 0x18005U
#define OPDOCK_BOOL 0x10806U
#define OPDOCK_DTYPE_BYTES(dtype) ((int64_t)(((dtype) >> 11) & 0x1FU))

/* These are the codes of DLPack's DLDeviceType. */
typedef int32_t OpdockDeviceType;
#define OPDOCK_CPU 1
#define OPDOCK_CUDA 2

typedef int32_t OpdockStorage;
#define OPDOCK_DENSE 0      /* "dense", also spelt "default" */
#define OPDOCK_ROW_SPARSE 1 /* "row_sparse": some whole rows of a tensor of rank 2 or more */
#define OPDOCK_CSR 2        /* "csr": a matrix compressed by rows */
#define OPDOCK_CSC 3        /* "csc": a matrix compressed by columns */

/* On x86-64 each instruction set includes those before it. Other machines have the baseline. */
typedef int32_t OpdockIsa;
#define OPDOCK_ISA_BASELINE 0
#define OPDOCK_ISA_AVX2 1   /* with FMA, and since ABI 1.1 with F16C */
#define OPDOCK_ISA_AVX512 2 /* F, BW, DQ and VL */

/* This marks a dimension or a count that is not known yet. */
#define OPDOCK_UNKNOWN (-1)

/* ---- Tensors ------------------------------------------------------------------------------- */

/* MXSparse.flags */
#define OPDOCK_PATTERN_PREPARED 0x1U /* what pattern_cache() derives outlives this call */
/* This tensor's values never change, and what value_cache() derives outlives this call. Its pattern
 * is prepared, and other tensors may have that pattern without this flag. Since ABI 1.1. */
#define OPDOCK_VALUES_CONSTANT 0x2U

/* The index arrays of a sparse tensor, its pattern. An input's pattern is valid and read-only.
 *
 *   csr, csc    Row (column) i holds positions indptr[i] to indptr[i + 1] - 1, and indptr[0] is 0.
 *               `indices` has their columns (rows), strictly ascending within each.
 *   row_sparse  `indices` has the stored rows, strictly ascending. `indptr` is NULL.
 *
 * An OPDOCK_ARG_GRAPH input may repeat an index, once for each parallel edge, lowest edge first. */
typedef struct MXSparse {
    uint32_t struct_size;
    /* All three arrays have this type, and so does every pattern in one call. It is OPDOCK_INT64,
     * or else OPDOCK_INT32 for a kernel with OPDOCK_KERNEL_INDEX32. */
    OpdockDType index_dtype;
    int64_t nnz; /* the length of `indices` */
    void *indptr;
    void *indices;
    void *edge_ids; /* a graph's edge number at each position; NULL if that is the position */
    uint32_t flags;
    uint32_t reserved;
    /* Since ABI 1.1. No row of a csr (column of a csc) has more entries than the first, and no
     * index occurs more often than the second. Each is 0 if the host does not know. It counts them
     * when it copies a pattern to a GPU, where a kernel would have to wait to learn them. */
    int64_t longest_line;
    int64_t longest_cross_line;
} MXSparse;

/* An MXTensor is a borrowed view of a tensor. On a GPU, `data` and the index arrays are device
 * memory and the rest is host memory. A hook may write nothing of an input but the values of a
 * mutated one. */
typedef struct MXTensor {
    uint32_t struct_size;
    int32_t ndim;
    int64_t *shape; /* the dense shape; an output's has room for OPDOCK_MAX_RANK */
    /* The stored values are aligned to one element, and are compact and row-major unless there are
     * `strides`. This is NULL where they are withheld: in inference, for a graph, and for an
     * argument that backward does not read. */
    void *data;
    int64_t count; /* of values: the product of the shape, or nnz, or nnz times a row's length */
    const MXSparse *sparse; /* NULL for a dense tensor, and in inference */
    OpdockDType dtype;
    OpdockStorage stype;
    OpdockDeviceType device_type;
    int32_t device_id;
    /* Since ABI 1.1, so read it with opdock_stride(). A step along axis d moves strides[d] elements
     * from `data`, which may be negative or 0. It is NULL if the values are compact, as they always
     * are unless the tensor is dense and the kernel asks for its strides. */
    const int64_t *strides;
} MXTensor;

/* ---- Calls --------------------------------------------------------------------------------- */

/* A hook gets its tensors, attributes and state in this struct. */
typedef struct OpdockCall {
    uint32_t struct_size;
    /* This is the best that the machine, the user and OpdockKernelDef.isa all allow. It is 0 in
     * inference. */
    OpdockIsa isa;
    uint32_t num_inputs;
    uint32_t num_outputs;
    const MXTensor *const *inputs; /* NULL for an optional input that was left out */
    /* In forward they alias nothing and are uninitialised. A sparse output, or a dense one with an
     * unknown dimension, has no memory until the kernel asks OpResource for it. A kernel writes
     * their values, indices and unknown dimensions, and no field. Backward only reads them. */
    MXTensor *const *outputs;
    /* These are for backward only. Each has its output's storage type and pattern, and is zero if
     * the caller gave none. It is NULL for an output that is saved or not floating-point. */
    const MXTensor *const *output_grads;
    /* These are for backward only, which runs if the caller wants any. Those not wanted are NULL.
     * Each has its input's storage type and pattern, aliases nothing, and is zero unless the kernel
     * has OPDOCK_KERNEL_WRITES_GRADS. The exception is a row_sparse gradient for a dense input,
     * which needs alloc_sparse(). */
    MXTensor *const *input_grads;
    /* This is the author's struct, filled as OpdockOpDef.attrs describes, or an OpdockTextAttrs. It
     * lives as long as the binding, and so does all that it points to. */
    const void *attrs;
    void *state; /* from createOpState, in forward and backward */
    void *user;  /* OpdockOpDef.user */

    /* Since ABI 1.1. */

    /* These are for the hooks `tangent` and `curvature` only. Each has its input's storage type and
     * pattern. NULL means zero, and at least one is not NULL. */
    const MXTensor *const *input_tangents;
    /* These are for `tangent` only, which fills them. Each has its output's storage type and
     * pattern, aliases nothing, and starts as zero. It is NULL for an output that is saved or not
     * floating-point. */
    MXTensor *const *output_tangents;
    /* This is the dtype that the kernel's signature shares, which a declaration calls T. It is 0 if
     * no argument of the call has it, and in inference. */
    OpdockDType dtype;
    uint32_t reserved;
} OpdockCall;

typedef struct OpResource OpResource;

/* [loop-thread] Runs one chunk of a parallel loop. No two chunks run at once with the same
 * `worker`, which is below OpResource.num_workers and so can pick a workspace. Results must not
 * depend on it. */
typedef void (*OpdockLoopBody)(void *arg, int64_t begin, int64_t end, int32_t worker);

/* [call-thread] Writes the bytes of a cache entry. It may use every service, the cache included. */
typedef OpdockStatus (*OpdockCacheFill)(void *arg, OpResource *res, void *bytes);

/* The host's services. The hooks of a kernel may use them all, other hooks only fail().
 *
 * One that fails returns NULL or a code, and has then failed the call with a message of its own:
 * the hook only needs to return. Sizes are a count and an item size, whose product the host checks.
 * A request for zero bytes succeeds. */
struct OpResource {
    uint32_t struct_size;
    int32_t num_workers;
    void *stream; /* the caller's cudaStream_t; enqueue all GPU work on it */
    /* An OPDOCK_OP_RANDOM operator draws all its randomness from this key. Backward gets the key
     * that forward got. */
    uint64_t random_key;

    /* [any-thread] Fails the call and returns `code`. The host copies the message and puts the
     * operator's name before it. The first failure stands. */
    OpdockStatus (*fail)(OpResource *res, OpdockStatus code, const char *message);

    /* [call-thread] These return a new block of uninitialised scratch, which is released when the
     * kernel returns (on a GPU, in stream order). CPU blocks are aligned to 64 bytes, GPU blocks to
     * 256. */
    void *(*alloc_cpu)(OpResource *res, int64_t count, int64_t item_size);
    void *(*alloc_gpu)(OpResource *res, int64_t count, int64_t item_size);

    /* The next three give memory to one of call->outputs or call->input_grads. First write into
     * its shape any dimension that inference left unknown. */

    /* [call-thread] Makes room for a dense output's values. */
    OpdockStatus (*alloc_dense)(OpResource *res, MXTensor *output);
    /* [call-thread] Makes room for `nnz` indices (entries, or rows if row_sparse), their values and
     * indptr, all of which the kernel then writes. Calling it again resizes the output, keeps its
     * contents and invalidates earlier pointers; the last count is final. If 32-bit indices prove
     * too narrow, it fails and the host runs the kernel again with 64-bit ones. */
    OpdockStatus (*alloc_sparse)(OpResource *res, MXTensor *output, int64_t nnz);
    /* [call-thread] Gives a sparse output the pattern of one of call->inputs, and room for values.
     * Both have one storage type and shape (for row_sparse, one row count), or else one is csr, the
     * other csc and their shapes are each other's reverse. */
    OpdockStatus (*share_pattern)(OpResource *res, MXTensor *output, const MXTensor *input);

    /* [call-thread] Returns bytes, such as a transpose, that depend only on the pattern of
     * `tensor`, which is a sparse input (or, in backward, output). If this plugin has stored none
     * under `tag` on that kind of device, the host allocates them, aligned as scratch is, and calls
     * `fill`. They are read-only from then on, and this call may use them until it returns. An
     * OPDOCK_PATTERN_PREPARED pattern keeps them for later calls. Concurrent calls may each fill a
     * copy; one is kept. */
    const void *(*pattern_cache)(OpResource *res, const MXTensor *tensor, uint64_t tag,
                                 OpdockDeviceType where, int64_t count, int64_t item_size,
                                 OpdockCacheFill fill, void *arg);

    /* [call-thread] [loop-thread] Runs `body` on [0, grain), [grain, 2 grain) and so on up to
     * `length`, in any order and on any threads, and waits for it. Chunks never depend on the
     * number of threads, so neither need results. A body may call fail(), and parallel_for(), which
     * then runs its chunks in order, on the body's thread and with its `worker`. Returns the call's
     * failure, if there is one; chunks may then have been left out. */
    OpdockStatus (*parallel_for)(OpResource *res, int64_t length, int64_t grain,
                                 OpdockLoopBody body, void *arg);

    /* Since ABI 1.1. */

    /* [call-thread] This is pattern_cache() for bytes that depend on the values of `tensor` too,
     * such as a copy in another order. It has tags of its own. A tensor with OPDOCK_VALUES_CONSTANT
     * keeps the bytes for later calls, and for any other they last for this one. In both caches a
     * matrix and its transposed view have separate entries, which all such views share. */
    const void *(*value_cache)(OpResource *res, const MXTensor *tensor, uint64_t tag,
                               OpdockDeviceType where, int64_t count, int64_t item_size,
                               OpdockCacheFill fill, void *arg);

    /* These are the sizes of one core's level-2 cache, and of the last-level cache that one core
     * can reach. They never change for a host, and are 0 if it does not know them. */
    int64_t core_cache_bytes;
    int64_t shared_cache_bytes;
};

/* [call-thread] */
typedef OpdockStatus (*OpdockHook)(const OpdockCall *call, OpResource *res);

/* ---- Attributes ---------------------------------------------------------------------------- */

/* OpdockAttrDef.type                 field in the author's struct   when unset        as text */
#define OPDOCK_ATTR_BOOL 1     /* bool                               never             true    */
#define OPDOCK_ATTR_INT 2      /* int64_t                            OPDOCK_UNSET_INT  -3      */
#define OPDOCK_ATTR_FLOAT 3    /* double                             NaN               1e-3    */
#define OPDOCK_ATTR_CHOICE 4   /* int32_t, the place in `choices`    -1                max     */
#define OPDOCK_ATTR_STRING 5   /* const char *                       NULL              any     */
#define OPDOCK_ATTR_INT_LIST 6 /* const OpdockIntList *              NULL              [1,2]   */
#define OPDOCK_UNSET_INT INT64_MIN

/* OpdockAttrDef.flags */
#define OPDOCK_ATTR_OPTIONAL 0x1U /* has no default, and may stay unset */

typedef struct OpdockAttrDef {
    const char *name;
    uint32_t type;
    uint32_t record_size;  /* of the author's struct */
    uint32_t field_offset; /* of this attribute in it */
    uint32_t field_size;
    const char *default_value; /* as text; with none, the attribute is required or optional */
    const char *choices;       /* "sum|mean|max" */
    const char *range;         /* for numbers: an interval such as "[0,1)" or "(0,inf)" */
    const char *doc;
    uint32_t flags;
    uint32_t reserved;
} OpdockAttrDef;

typedef struct OpdockIntList {
    uint32_t struct_size;
    uint32_t count;
    const int64_t *items;
} OpdockIntList;

/* An OPDOCK_OP_TEXT_ATTRS operator gets its attributes as the caller wrote them. */
typedef struct OpdockTextAttrs {
    uint32_t struct_size;
    uint32_t count;
    const char *const *names;
    const char *const *values;
} OpdockTextAttrs;

/* parseAttrs may change this struct, which arrives filled from the operator's descriptor. */
typedef struct OpdockSetup {
    uint32_t struct_size;
    uint32_t reserved;
    uint32_t num_inputs; /* arguments past the declared ones are like the last declared */
    uint32_t num_outputs;
    uint32_t *input_flags; /* OPDOCK_MAX_ARGS each, of OPDOCK_ARG_ flags */
    uint32_t *output_flags;
    void *attrs;
    void *user;
    /* Since ABI 1.1, so ask OPDOCK_HAS first. The host copies `linear`. */
    const char *linear;
    uint64_t hints;
    /* The host copies this too, once the hook has returned. A hook that stores a rule for some
     * values of the attributes stores one for all, so that a compiler knows that they chose it. */
    const char *shapes;
} OpdockSetup;

/* ---- Descriptors --------------------------------------------------------------------------- */

/* OpdockArgDef.flags, for inputs */
#define OPDOCK_ARG_DIFFERENTIABLE 0x1U
#define OPDOCK_ARG_OPTIONAL 0x2U
#define OPDOCK_ARG_MUTATED 0x4U /* forward updates its values in place; it overlaps nothing */
#define OPDOCK_ARG_GRAPH 0x8U   /* a csr or csc pattern, perhaps with parallel edges */
#define OPDOCK_ARG_ROW_SPARSE_GRAD 0x10U /* if it is dense, its gradient can be row_sparse */
/* for outputs */
#define OPDOCK_ARG_SAVED 0x20U /* exists for backward alone; these follow the other outputs */
/* for both */
#define OPDOCK_ARG_UNREAD 0x40U /* backward needs its shape and pattern, but not its values */

typedef struct OpdockArgDef {
    const char *name;
    uint32_t flags;
    uint32_t reserved;
    const char *doc;
} OpdockArgDef;

/* OpdockKernelDef.flags */
#define OPDOCK_KERNEL_INDEX32 0x1U      /* takes int32 patterns as well as int64 */
#define OPDOCK_KERNEL_WRITES_GRADS 0x2U /* backward writes every value of each input gradient */

/* One implementation of an operator. The first kernel that matches a call runs; nothing is
 * promoted or converted to make one match. All tensors of a call are on one device.
 *
 *   signature = arguments "->" arguments       csr|csc,dense:int32|int64->row_sparse
 *   arguments = [argument {"," argument} ["..."]]
 *   argument  = set [":" set]                  storage types, then dtypes
 *   set       = "*" | name {"|" name}
 *
 * The arguments that name no dtypes all have the same one, out of `dtypes`. "..." repeats the last
 * argument. "*" stands for the names that ABI 1.0 has, and will never match a later one. An absent
 * input matches anything. A graph matches any dtype, and hooks see it as bool. Spaces may stand
 * between the parts. Inference runs only for inputs that some kernel takes. */
typedef struct OpdockKernelDef {
    const char *name; /* for people; the signature serves if there is none */
    const char *signature;
    const char *dtypes;           /* a set; NULL is "*" */
    OpdockDeviceType device_type; /* 0 is OPDOCK_CPU. The call's device is current in a kernel. */
    OpdockIsa isa;                /* the best instruction set that it has code for */
    uint32_t flags;
    uint32_t reserved;
    /* [call-thread] */
    OpdockHook forward;
    OpdockHook backward; /* runs for calls that this kernel's forward ran; may be NULL */

    /* Since ABI 1.1; either may be NULL. Both see the inputs and outputs as backward does, with no
     * values for the unread ones, and may use the same services. Neither runs for a binding whose
     * derivatives follow from OpdockOpDef.linear. */

    /* [call-thread] This is forward mode. It writes the Jacobian times call->input_tangents into
     * call->output_tangents. */
    OpdockHook tangent;
    /* [call-thread] This is called as backward is, but with call->input_tangents too. It writes
     * into call->input_grads the derivative of backward's results along those tangents, as the
     * outputs follow the inputs and call->output_grads stay fixed. That is the Hessian of
     * <output_grads, f(inputs)> times the tangents. They start as zero, whatever the flags. */
    OpdockHook curvature;

    /* Since ABI 1.1. Bit i says that the kernel's hooks follow the strides of input i, or of the
     * gradient of output i, so the host makes no compact copy. No two elements of a mutated input
     * overlap. Outputs and tangents are always compact. Bits past the last argument are ignored. */
    uint64_t strided_inputs;
    uint64_t strided_output_grads;
} OpdockKernelDef;

/* OpdockOpDef.flags */
#define OPDOCK_OP_RANDOM 0x1U     /* uses OpResource.random_key */
#define OPDOCK_OP_TEXT_ATTRS 0x2U /* has no schema, and takes any attributes as text */
/* A stored zero means the same as an absent entry. So sparse and dense kernels must agree, and the
 * host may densify a call that has no kernel, if the caller allows that. Inference then sees the
 * caller's storage types, and the host casts each result to the one that inferSType picks. */
#define OPDOCK_OP_ZERO_IS_ABSENT 0x4U

/* OpdockOpDef.hints; since ABI 1.1 */
/* It has one result besides saved outputs. Each differentiable input has the result's shape and
 * real dtype, and its value at one place affects only the result's value there. So the host gets
 * forward mode from backward. */
#define OPDOCK_HINT_ELEMENTWISE 0x1U
/* All its second derivatives are zero wherever they exist, as those of relu are. */
#define OPDOCK_HINT_PIECEWISE_LINEAR 0x2U
/* parseAttrs sets this for an OPDOCK_OP_RANDOM operator whose results, with these attributes, do
 * not depend on the key. Its calls can then be captured in a CUDA graph. */
#define OPDOCK_HINT_IGNORES_KEY 0x4U

/* This describes an operator. All hooks are optional. Names of operators, arguments and attributes
 * are C identifiers, and no input has the name of an attribute. */
typedef struct OpdockOpDef {
    const char *name;
    const char *doc;
    uint32_t flags;
    uint32_t reserved;
    void *user;

    const OpdockArgDef *inputs;
    uint32_t inputs_count;
    uint32_t inputs_stride;
    const OpdockArgDef *outputs;
    uint32_t outputs_count;
    uint32_t outputs_stride;
    const OpdockAttrDef *attrs;
    uint32_t attrs_count;
    uint32_t attrs_stride;
    const OpdockKernelDef *kernels;
    uint32_t kernels_count;
    uint32_t kernels_stride;

    /* [call-thread] Runs once for each binding, after the host has parsed the attributes. */
    OpdockStatus (*parseAttrs)(OpdockSetup *setup, OpResource *res);

    /* [call-thread] Inference checks the inputs and describes call->outputs: their ndim and shape,
     * their dtype, their stype. It is pure, since the host remembers its answers, and sees no
     * values or indices. Each output starts dense, with the shape and dtype of the first input that
     * is no graph. An output dimension may be left OPDOCK_UNKNOWN for the kernel to fill in. An
     * input's dimensions and count may be unknown too, when a compiler is asking. Without
     * inferSType, the first kernel that takes the inputs decides; where it allows several, that
     * same input's is preferred. */
    OpdockHook inferShape; /* they run in this order, and each sees what the earlier ones wrote */
    OpdockHook inferType;
    OpdockHook inferSType;

    /* [call-thread] A binding has one state on each device, made before its first call there from
     * what inference saw. Later calls may have other shapes. What backward needs from one
     * particular forward belongs in a saved output, not here. */
    OpdockStatus (*createOpState)(const OpdockCall *call, OpResource *res, void **state);
    /* [any-thread] Runs once for each state, when its binding is released. */
    void (*destroyOpState)(void *state, void *user);

    /* Valid calls, one a line, from which the checker and the benchmark draw their inputs:
     *
     *   lhs=csr|csc:float32[m,k] rhs=float32[k,n] transpose_a=false
     *
     *   sample  = item {" " item}
     *   item    = [input "="] tensor | attribute "=" value {"|" value} | name "=" size {"|" size}
     *   tensor  = [storage {"|" storage} ":"] dtype {"|" dtype} "[" [size {"," size}] "]"
     *             ["{" size "}"] ["(" bound "," bound ")"] ["!"] [":sorted" | ":offsets"]
     *   size    = (number | name) {("+" | "*") (number | name)}
     *
     * One of each group of alternatives is drawn. A name stands for one number throughout the line,
     * which is drawn (0 included) unless an item gives it. A size also serves as a bound, and as
     * the value of an int attribute or an item of a list. A tensor with no name is the next input.
     * Braces give a sparse tensor's nnz, which for a graph counts parallel edges. Values lie from
     * the first bound up to, but not including, the second; "!" makes integers distinct, as floats
     * are anyway. Since release 1.1, ":sorted" makes integers ascend, and ":offsets" also makes the
     * first and the last the least and the greatest that the bounds allow. The checker also tries
     * the other dtypes and storage types that kernels declare, and other values of the attributes
     * that a line leaves out: an operator may refuse those. */
    const char *samples;

    /* Since ABI 1.1. This says that the results are a sum of terms, each of which is linear in
     * every input that it names, as in "x", "a + b" or "c + lhs*rhs".
     *
     *   linear = term {"+" term}
     *   term   = input {"*" input}
     *
     * Each differentiable input is named once, and no other. A term ignores a factor that is
     * absent, and is zero if all are. Backward may use the outputs' patterns, but no values of
     * theirs that depend on these inputs. The host then gets forward mode from forward, and second
     * derivatives from backward, by running them with a tangent or zeros in place of an input. */
    const char *linear;
    uint64_t hints; /* since ABI 1.1; unlike a flag, one that the host does not know is ignored */

    /* Since ABI 1.1. The shape rule checks the inputs and gives the outputs' shapes, after
     * inferShape, which must agree with it, and before inferType. A 1.0 host ignores it, so without
     * inferShape the plugin's abi_minor must be 1 or more.
     *
     *   [m,k],[k,n]->[m,n]      [b,c,L],[c,k]->[b,c,L+pad-k+1]; batch(b)      [n,4],[n]->[kept<=n]
     *
     *   rule      = arguments "->" arguments {";" fact}
     *   arguments = [argument {"," argument} ["..."]]             saved outputs count too
     *   argument  = cases ["in" interval]                         only an input has an interval
     *   cases     = shape ["{" extent "}"] ["if" condition "else" cases]
     *   interval  = ("[" | "(") bound "," bound ("]" | ")")
     *   bound     = real | ["-"] size                             "inf" and "-inf" are reals
     *   shape     = "[" [axes {"," axes}] "]" ["like" input] | "like" input
     *   axes      = extent | ["~"] (group | name ["?" | "@" attribute])
     *   group     = "..." | "*" name
     *   extent    = (sum | "_" | "?" | [name] "<=" (sum | "?")) ["if" condition "else" extent]
     *   fact      = sum ("=" | "<=" | "<" | ">=" | ">") sum ["if" condition ["else" size]]
     *             | "batch(" (name | group) ")" ["if" condition]
     *   size      = sum ["if" condition "else" size]
     *   sum       = factor {("+" | "-" | "*" | "/" | "%") factor}   with the usual precedence
     *   factor    = number | name | attribute ["[" number "]"] | "(" size ")"
     *             | ("min(" | "max(") size "," size ")" | "prod(" group ")"
     *   condition = test {("and" | "or") test}                    "and" binds more tightly
     *   test      = "not" test | (attribute | input | "rank(" input ")") ["=" value {"|" value}]
     *
     * A name stands for one size, and a group for any number of them, which some input gives. "/"
     * rounds down. An attribute is an int or an int list, as the caller gave it. Braces hold an
     * nnz; that of a dense input is its number of elements, and a dense output ignores them. A test
     * asks for an attribute's value or an input's storage type, or without "=" whether a bool is
     * true, an attribute set or an input given. An absent input matches anything, and "..." after
     * the last argument repeats it. Spaces and newlines may stand between the parts.
     *
     * In an input, "_" is any size, "~" broadcasts as NumPy does, and "n@dim" is the axis that an
     * attribute names. An input has one group, or one on each side of "@". "n?" is an axis that is
     * left out if the rank is too low, and then in every argument.
     *
     * In an output, "?" and "<=" make a size that the kernel decides. If it has a name, other
     * outputs may use that, alone. "like x" is the shape of x, unless brackets give one. If the
     * output has the sparse storage type of x, it also has its pattern, through share_pattern().
     *
     * "name = ..." defines a name that no fact has used yet. "batch" says that the slices along an
     * axis, or the first of a group, are computed independently. The first one counts that every
     * output has, and no argument has twice, sparse or broadcast. Other facts are requirements.
     *
     * If an input with an interval has an integer dtype, the host refuses a call in which it stores
     * a value outside that, before any hook can read the value. For other dtypes the interval only
     * guides the samples. A plugin with an interval must need ABI 1.1. */
    const char *shapes;

    /* Since ABI 1.1, which the plugin must then need. The declaration says in one text what `name`,
     * `inputs`, `outputs`, `shapes`, `linear`, `hints` and `flags` say, so those stay zero.
     *
     *   relu(x: T[...] grad) -> y: T[...] unread; elementwise; piecewise_linear; batch(...)
     *   nms(boxes: T[n,4], scores: T[n], threshold: float in [0,1] = 0.5) -> keep: int64[<=n]
     *   take(x: T[n,d] grad unread `The rows.`, ids: int32|int64[k] in [0,n)) -> y: T[k,d]
     *
     *   declaration = name "(" [item {"," item}] ")" [doc] "->" [tensor {"," tensor}] {";" clause}
     *   item      = tensor | attribute                            the inputs come first
     *   tensor    = name ":" ([storages] dtypes | "graph") argument {mark} [doc]
     *   storages  = "any" | storage {"|" storage}                 dense if there is none
     *   dtypes    = "T" | "any" | dtype {"|" dtype}
     *   mark      = "grad" | "sparse_grad" | "optional" | "mutated" | "strided" | "unread"
     *             | "saved"
     *   attribute = name ":" type ["in" interval] ["=" default | "optional"] [doc]
     *   type      = "bool" | "int" | "float" | "string" | "ints" | "{" choice {"|" choice} "}"
     *   doc       = "`" {any character but "`"} "`"
     *   clause    = fact | "linear" linear | "elementwise" | "piecewise_linear" | "random"
     *             | "zero_is_absent" | "T:" dtype {"|" dtype}
     *
     * `argument` and `fact` are those of the shape rule, and an attribute's interval is its
     * `range`. White space may stand between the parts. A default may stand in single or double
     * quotes, and must if it has a space, a comma or a parenthesis and is no list in brackets. Each
     * mark sets the OPDOCK_ARG_ flag of that meaning, and "sparse_grad" implies "grad". "strided"
     * sets a bit of strided_inputs or strided_output_grads.
     *
     * All the T of a call are one dtype. A kernel without a signature takes all that is declared,
     * and follows the strides that are. A kernel without `dtypes` has those of the "T:" clause. A
     * signature or `dtypes` may only narrow what is declared. An output starts with T or its one
     * declared dtype. Of several it has the usual one if it may, and inferType can pick another.
     * Without `samples`, the checker and the benchmark derive their calls from the declaration.
     *
     * If `attrs_stride` is 0, OpdockCall.attrs has 8 bytes for each attribute in order, which start
     * with its field. Otherwise `attrs` gives each one's name, type and place, and nothing else.
     *
     * The host's checked copy has the declaration and all that follows from it. Only such a
     * complete and equal set of fields may stand beside a declaration. */
    const char *declaration;
} OpdockOpDef;

/* OpdockPluginDef.hints; since ABI 1.1. They share no bit with an operator's, so one that is put in
 * the wrong field is ignored. */
/* Its kernels return at once when parallel_for() or either cache fails, and read nothing that
 * the loop was to write. So the host may fail any of their loops with OPDOCK_INTERRUPTED. It never
 * does that to an operator with a mutated input or a state. */
#define OPDOCK_PLUGIN_HINT_INTERRUPTIBLE 0x100000000ULL

/* A descriptor, and all that it points to, stay unchanged while its plugin is loaded. */
typedef struct OpdockPluginDef {
    uint32_t struct_size;
    uint32_t flags;     /* none yet */
    uint32_t abi_major; /* OPDOCK_ABI_MAJOR */
    uint32_t abi_minor; /* the lowest that it needs, whatever header it was built with */
    const char *name;
    const char *version; /* semantic: "1.4.0" */
    const char *doc;
    const OpdockOpDef *ops;
    uint32_t ops_count;
    uint32_t ops_stride;
    uint64_t hints; /* since ABI 1.1; unlike a flag, one that the host does not know is ignored */
} OpdockPluginDef;

/* [any-thread] The type of a plugin's one export, `opdock_plugin`. It gets the host's ABI version
 * and returns the descriptor, or else NULL with a static message in *refusal. It may be called many
 * times, by several hosts in one process. A plugin that has a later minor's flags to offer, but can
 * do without them, returns another descriptor to an earlier host. */
typedef const OpdockPluginDef *(*OpdockPluginEntry)(uint32_t abi_major, uint32_t abi_minor,
                                                    const char **refusal);

/* [call-thread] The type of an adapter's one export, `opdock_adapter`. An adapter is a module in
 * opdock/adapters, beside opdock/plugins, that describes libraries written for some other host. A
 * library with no `opdock_plugin` is offered to each in turn, as a dlopen() handle. If it is of
 * another kind, the adapter returns OPDOCK_OK and leaves *def NULL. The rules for hooks apply. A
 * descriptor must last as long as the library; the host never unloads an adapter that has given
 * one. */
typedef OpdockStatus (*OpdockAdapterEntry)(void *library, OpResource *res,
                                           const OpdockPluginDef **def);

#ifdef __cplusplus
}
#endif

#endif
