#include "values.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "any_nonzero() finds sign bits by place");

uint64_t magnitude_bits(OpdockDType dtype) {
    switch (dtype) {
    case OPDOCK_FLOAT16:
    case OPDOCK_BFLOAT16:
        return INT16_MAX;
    case OPDOCK_FLOAT32:
        return INT32_MAX;
    case OPDOCK_COMPLEX64:
        return (uint64_t)INT32_MAX << 32 | INT32_MAX;
    case OPDOCK_FLOAT64:
    case OPDOCK_COMPLEX128:
        return INT64_MAX;
    default:
        return UINT64_MAX;
    }
}

bool any_nonzero(const void *data, OpdockDType dtype, int64_t first, int64_t count, int64_t step) {
    const uint64_t mask = magnitude_bits(dtype);
    for (int64_t i = 0; i < count; i++) {
        uint64_t halves[2] = {0};
        copy_value(halves, 0, data, first + i * step, OPDOCK_DTYPE_BYTES(dtype));
        if ((halves[0] | halves[1]) & mask) {
            return true;
        }
    }
    return false;
}

typedef struct Copy {
    char *to;
    const char *from;
} Copy;

static void copy_chunk(void *arg, int64_t begin, int64_t end, int32_t worker) {
    const Copy *copy = arg;
    memcpy(copy->to + begin, copy->from + begin, (size_t)(end - begin));
}

static void zero_chunk(void *to, int64_t begin, int64_t end, int32_t worker) {
    memset((char *)to + begin, 0, (size_t)(end - begin));
}

OpdockStatus copy_bytes(OpResource *res, void *to, const void *from, int64_t bytes) {
    return res->parallel_for(res, bytes, grain_for(1), copy_chunk, &(Copy){to, from});
}

OpdockStatus zero_bytes(OpResource *res, void *to, int64_t bytes) {
    return res->parallel_for(res, bytes, grain_for(1), zero_chunk, to);
}

void *alloc_zeros(OpResource *res, int64_t count, int64_t item_size) {
    void *block = res->alloc_cpu(res, count, item_size);
    return block && zero_bytes(res, block, count * item_size) == OPDOCK_OK ? block : NULL;
}
