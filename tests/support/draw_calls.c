/* Prints calls that the checker's sampler draws from an operator's samples, for samples.py.
 *
 *   draw_calls PLUGIN OPERATOR small|large CALLS_PER_SAMPLE
 *   draw_calls PLUGIN OPERATOR varied SEED
 *
 * Each line is a key and its values. A call begins with "call", and each tensor with "input". */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "samples/derive.h"
#include "samples/draw.h"
#include "samples/values.h"
#include "samples/vary.h"

#define USAGE "Usage: draw_calls PLUGIN OPERATOR small|large CALLS_PER_SAMPLE, or varied SEED\n"
#define MAX_ATTEMPTS 200

static void print_indices(const char *key, const void *indices, OpdockDType dtype, int64_t count) {
    if (!indices) {
        return;
    }
    printf("%s", key);
    for (int64_t i = 0; i < count; i++) {
        printf(" %" PRId64, opdock_index(indices, dtype, i));
    }
    printf("\n");
}

static void print_input(const char *name, const MXTensor *tensor, bool is_graph) {
    printf("input %s\nstype %s\n", name, opdock_storage_name(tensor->stype));
    print_indices("shape", tensor->shape, OPDOCK_INT64, tensor->ndim);
    const MXSparse *pattern = tensor->sparse;
    if (pattern) {
        print_indices("indptr", pattern->indptr, pattern->index_dtype, count_lines(tensor) + 1);
        print_indices("indices", pattern->indices, pattern->index_dtype, pattern->nnz);
        print_indices("edge_ids", pattern->edge_ids, pattern->index_dtype, pattern->nnz);
    }
    if (!is_graph) {
        printf("dtype %s\nbytes ", opdock_dtype_name(tensor->dtype));
        for (int64_t i = 0; i < value_bytes(tensor); i++) {
            printf("%02x", ((const uint8_t *)tensor->data)[i]);
        }
        printf("\n");
    }
}

static OpdockStatus print_call(OpdockHost *host, const Draft *draft, Random *random,
                               OpdockError *error) {
    const OpdockOpDef *op = draft->sample->op;
    char description[SAMPLE_MAX_LENGTH];
    draft_describe(draft, description, sizeof description);
    printf("call %s\n", description);
    for (size_t at = 0; at < draft->attr_bytes; at += strlen(draft->attrs + at) + 1) {
        printf("attribute %s\n", draft->attrs + at);
    }
    for (uint32_t i = 0; i < draft->num_inputs; i++) {
        OpdockTensor *input = NULL;
        OPDOCK_TRY(draw_input(host, draft, i, random, &input, error));
        if (input) {
            print_input(i < op->inputs_count ? OPDOCK_AT(op, inputs, i)->name : "",
                        opdock_tensor_view(input), draft->inputs[i].is_graph);
        }
        opdock_tensor_release(input);
    }
    return OPDOCK_OK;
}

/* Each input keeps its first dtype, or float64 if that is a float: gradcheck needs the digits. */
static void choose_dtypes(Sample *sample) {
    for (uint32_t i = 0; i < sample->num_inputs; i++) {
        SampleTensor *input = &sample->inputs[i];
        if (input->num_dtypes) {
            input->num_dtypes = 1;
            input->dtypes[0] = dtype_is_whole(input->dtypes[0]) ? input->dtypes[0] : OPDOCK_FLOAT64;
        }
    }
}

static OpdockStatus print_each_sample(OpdockHost *host, const Samples *samples, Sizing sizing,
                                      long calls, OpdockError *error) {
    Random random = {0};
    for (int line = 0; line < samples->count; line++) {
        choose_dtypes(samples->lines[line]);
        for (long call = 0; call < calls; call++) {
            Draft draft;
            OPDOCK_TRY(draft_from_sample(&draft, samples->lines[line], (Recipe){.sizing = sizing},
                                         &random, error));
            OPDOCK_TRY(print_call(host, &draft, &random, error));
        }
    }
    return OPDOCK_OK;
}

/* Draws any sample, with any kind of size, the types of any kernel and further attributes. */
static OpdockStatus draw_varied(const Examiner *examiner, const Samples *samples, Draft *draft,
                                Random *random, OpdockError *error) {
    static const Sizing sizings[] = {SIZES_SMALL, SIZES_SMALL, SIZES_SMALL, SIZES_SMALL,
                                     SIZES_ONES,  SIZES_ONES,  SIZES_EMPTY, SIZES_EMPTY,
                                     SIZES_WIDE,  SIZES_MIXED, SIZES_LONG,  SIZES_LARGE};
    static const Filling fillings[] = {FILL_SOME, FILL_SOME, FILL_SOME,   FILL_SOME,
                                       FILL_NONE, FILL_ALL,  FILL_SKEWED, FILL_BANDED};
    const OpdockOpDef *op = examiner->op;
    Recipe recipe = {.sizing = RANDOM_PICK(random, sizings)};
    recipe.filling = RANDOM_PICK(random, fillings);
    recipe.zeros = random_one_in(random, 4);
    const Sample *sample = samples->lines[random_below(random, samples->count)];
    OPDOCK_TRY(draft_from_sample(draft, sample, recipe, random, error));

    /* Only the CPU's kernels count, so that a seed means the same in a build without CUDA. */
    const OpdockKernelDef *kernel = NULL;
    for (int64_t i = 0, seen = 0; i < op->kernels_count; i++) {
        const OpdockKernelDef *each = OPDOCK_AT(op, kernels, i);
        kernel = each->device_type == OPDOCK_CPU && random_one_in(random, ++seen) ? each : kernel;
    }
    Offer offers[OPDOCK_MAX_ARGS] = {0};
    for (uint32_t i = 0; kernel && i < draft->num_inputs; i++) {
        offers[i] = kernel_offer(kernel, OPDOCK_INPUT, i);
    }
    if (!vary_types(draft, offers, random)) {
        return io_malformed(error, "no tensors have the kernel's types");
    }
    borrow_choices(draft, samples, random);
    vary_attrs(draft, random);
    return trial_draft(examiner, draft, error);
}

/* Prints a call, another of the same sizes, and one of other sizes if the sample allows that. */
static OpdockStatus print_varied(const Examiner *examiner, const Samples *samples, uint64_t seed,
                                 OpdockError *error) {
    Random random = random_stream(seed, 0);
    Draft draft;
    OpdockStatus status = draw_varied(examiner, samples, &draft, &random, error);
    for (int attempt = 1; status != OPDOCK_OK && attempt < MAX_ATTEMPTS; attempt++) {
        status = draw_varied(examiner, samples, &draft, &random, error);
    }
    OPDOCK_TRY(status);
    OPDOCK_TRY(print_call(examiner->host, &draft, &random, error));
    OPDOCK_TRY(print_call(examiner->host, &draft, &random, error));

    Draft resized;
    int64_t numbers[SAMPLE_MAX_NAMES] = {0};
    for (int i = 0; i < draft.sample->num_names; i++) {
        numbers[i] = draft.numbers[i] + random_below(&random, 4);
    }
    const bool exists = draft_resize(&resized, &draft, numbers, &random) &&
                        trial_draft(examiner, &resized, error) == OPDOCK_OK;
    return exists ? print_call(examiner->host, &resized, &random, error) : OPDOCK_OK;
}

int main(int count, char **words) {
    if (count != 5) {
        (void)fputs(USAGE, stderr);
        return 2;
    }
    const Sizing sizing = strcmp(words[3], "large") == 0 ? SIZES_LARGE : SIZES_SMALL;
    const long number = strtol(words[4], NULL, 10);
    OpdockError error;
    Examiner examiner = {0};
    Samples samples = {0};
    const bool failed = opdock_host_create(NULL, &examiner.host, &error) ||
                        opdock_plugin_load(examiner.host, words[1], &examiner.plugin, &error) ||
                        opdock_plugin_op(examiner.plugin, words[2], &examiner.op, &error) ||
                        samples_add_own(&samples, &examiner, &error) ||
                        (strcmp(words[3], "varied") == 0
                             ? print_varied(&examiner, &samples, number, &error)
                             : print_each_sample(examiner.host, &samples, sizing, number, &error));
    if (failed) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    samples_free(&samples);
    opdock_plugin_release(examiner.plugin);
    opdock_host_release(examiner.host);
    return failed;
}
