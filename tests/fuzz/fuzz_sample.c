/* Sample lines, such as "x=csr:float32[m,n]{e}(0,1) end=m+1 n=3|4". */
#include <stdlib.h>
#include <string.h>

#include <opdock/plugin.h>

#include "check/draw.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const OpdockArgDef inputs[] = {{.name = "x"}, {.name = "g", .flags = OPDOCK_ARG_GRAPH}};
static const OpdockAttrDef attrs[] = {{.name = "end", .type = OPDOCK_ATTR_INT},
                                      {.name = "s", .type = OPDOCK_ATTR_STRING}};
static const OpdockOpDef op = {
    .name = "op", OPDOCK_LIST(inputs, inputs), OPDOCK_LIST(attrs, attrs)};

static void draw_small_inputs(const Draft *draft, Random *random) {
    OpdockHost *host = NULL;
    OpdockError error;
    (void)opdock_host_create(NULL, &host, &error);
    for (uint32_t i = 0; host && i < draft->num_inputs; i++) {
        const DraftTensor *input = &draft->inputs[i];
        OpdockTensor *tensor = NULL;
        if (draft_count(input) < 1000 && input->nnz < 1000 && input->shape[0] < 1000 &&
            input->shape[1] < 1000) {
            (void)draw_input(host, draft, i, random, &tensor, &error);
        }
        opdock_tensor_release(tensor);
    }
    opdock_host_release(host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    const Recipe recipe = {size % (SIZES_BENCH + 1), size % (FILL_SKEWED + 1), size % 3 == 0};
    Random random = {size};
    Samples samples = {0};
    OpdockError error;
    Draft draft;
    if (samples_add(&samples, &op, text, &error) == OPDOCK_OK && samples.count &&
        draft_from_sample(&draft, samples.lines[0], recipe, &random, &error) == OPDOCK_OK) {
        draft_describe(&draft, error.message, sizeof error.message);
        draw_small_inputs(&draft, &random);
    }
    samples_free(&samples);
    free(text);
    return 0;
}
