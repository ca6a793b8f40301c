/* A kernel's signature and dtypes: "csr,dense:int64->dense;float32|float64". The host must accept
 * just what the grammar in <opdock/abi.h> gives, and read it as the plain splitting below does. */
#include "target.h"

#define NAME " *[a-zA-Z0-9_]+ *"
#define SET "( *[*] *|" NAME "([|]" NAME ")*)"
#define ARGUMENT SET "(:" SET ")?"
#define ARGUMENTS "(" ARGUMENT "(," ARGUMENT ")*([.][.][.])?)? *"

/* Sets are bits: 1 << storage type, and 1 << the place here. */
static const OpdockDType dtypes[] = {
    OPDOCK_INT8,    OPDOCK_INT16,    OPDOCK_INT32,     OPDOCK_INT64,      OPDOCK_UINT8,
    OPDOCK_UINT16,  OPDOCK_UINT32,   OPDOCK_UINT64,    OPDOCK_FLOAT16,    OPDOCK_FLOAT32,
    OPDOCK_FLOAT64, OPDOCK_BFLOAT16, OPDOCK_COMPLEX64, OPDOCK_COMPLEX128, OPDOCK_BOOL};
enum { NUM_DTYPES = sizeof dtypes / sizeof *dtypes, NUM_STORAGES = 4, UNKNOWN = 1 << 30 };

typedef struct Side {
    uint32_t count;
    bool repeats;
    uint32_t storages[OPDOCK_MAX_ARGS], dtypes[OPDOCK_MAX_ARGS];
} Side;

typedef struct Reading {
    Side sides[2];
    uint32_t shared_dtypes;
    bool has_unknown;
} Reading;

static uint32_t bit_of(const char *name, bool of_dtypes) {
    for (int i = 0; i < (of_dtypes ? NUM_DTYPES : NUM_STORAGES); i++) {
        if (of_dtypes ? opdock_dtype_named(name) == dtypes[i] : opdock_storage_named(name) == i) {
            return 1U << i;
        }
    }
    return UNKNOWN;
}

static uint32_t read_set(char *text, bool of_dtypes, Reading *reading) {
    uint32_t set = 0;
    for (const char *name = NULL; (name = strtok_r(text, " |.", &text));) {
        set |= *name == '*' ? UNKNOWN - 1 : bit_of(name, of_dtypes);
    }
    reading->has_unknown |= (set & UNKNOWN) != 0;
    return set;
}

static bool read_side(char *text, Side *side, Reading *reading) {
    side->repeats = strchr(text, '.');
    for (text = text[strspn(text, " ")] ? text : NULL; text; side->count++) {
        if (side->count == OPDOCK_MAX_ARGS) {
            return false;
        }
        char *argument = strsep(&text, ",");
        side->storages[side->count] = read_set(strsep(&argument, ":"), false, reading);
        side->dtypes[side->count] = argument ? read_set(argument, true, reading) : 0;
    }
    return true;
}

/* Cuts both texts into pieces. */
static bool read_kernel(char *signature, char *shared, Reading *reading) {
    if (!MATCHES(signature, ARGUMENTS "->" ARGUMENTS) || (shared && !MATCHES(shared, SET))) {
        return false;
    }
    reading->shared_dtypes = shared ? read_set(shared, true, reading) : UNKNOWN - 1;
    char *inputs = strsep(&signature, "-");
    return read_side(inputs, &reading->sides[OPDOCK_INPUT], reading) &&
           read_side(signature + 1, &reading->sides[OPDOCK_OUTPUT], reading);
}

static uint32_t allows(const Reading *reading, const Side *side, uint32_t position,
                       OpdockStorage stype, int dtype) {
    if (position >= side->count && !side->repeats) {
        return 0;
    }
    const uint32_t place = position < side->count ? position : side->count - 1;
    const uint32_t own = side->dtypes[place];
    const bool fits = side->storages[place] >> stype & (own ?: reading->shared_dtypes) >> dtype & 1;
    return !fits ? 0 : own ? OPDOCK_OWN_DTYPE : OPDOCK_SHARED_DTYPE;
}

/* Each question parses the signature again, so the input's length picks a few of them. */
static void compare(const OpdockKernelDef *kernel, const Reading *reading, size_t pick) {
    for (int question = 0; question < 16; question++) {
        const OpdockRandomBits bits = opdock_philox(pick, question, 0);
        const uint32_t which = bits.word[0] % 2;
        const Side *side = &reading->sides[which];
        const uint32_t position = bits.word[1] % (side->count + 1);
        const OpdockStorage stype = (OpdockStorage)(bits.word[2] % NUM_STORAGES);
        const int dtype = (int)(bits.word[3] % NUM_DTYPES);
        EXPECT(opdock_kernel_allows(kernel, which, position, stype, dtypes[dtype]) ==
               allows(reading, side, position, stype, dtype));
    }
}

/* With this hook, an operator may have signatures of any arity. */
static OpdockStatus keep_arity(OpdockSetup *setup, OpResource *res) {
    return OPDOCK_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *texts[2] = {strndup((const char *)data, size), strndup((const char *)data, size)};
    char *shared[2] = {texts[0], texts[1]};
    Reading reading = {0};
    (void)strsep(&shared[0], ";");
    (void)strsep(&shared[1], ";");
    const bool is_sound = read_kernel(texts[1], shared[1], &reading);

    const OpdockKernelDef kernels[] = {
        {.name = "k", .signature = texts[0], .dtypes = shared[0], .forward = do_nothing}};
    const OpdockOpDef op = {.name = "op", OPDOCK_LIST(kernels, kernels), .parseAttrs = keep_arity};
    OpdockPlugin *plugin = NULL;
    OpdockError error;
    EXPECT(register_op(&op, &plugin, &error) == (is_sound ? OPDOCK_OK : OPDOCK_BAD_PLUGIN));
    EXPECT(is_sound ? opdock_plugin_def(plugin)->ops->kernels_count == !reading.has_unknown
                    : strstr(error.message, "at column") != NULL);
    if (is_sound && !reading.has_unknown) {
        compare(kernels, &reading, size);
    }
    opdock_plugin_release(plugin);
    free(texts[0]);
    free(texts[1]);
    return 0;
}
