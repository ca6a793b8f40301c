/* These are one variant's vectors, and the functions on them. <opdock/kernel.h> includes this.
 *
 * A load or a store takes the number of elements that are left. It touches at most LANES of them,
 * and none if the count is 0 or less; the other lanes load as zero. So one loop serves any length:
 *
 *   for (int64_t i = 0; i < n; i += LANES) {
 *       opdock_store(y + i, 2 * opdock_load(x + i, n - i), n - i);
 *   }
 */

#if OPDOCK_ONCE
#define Vector OPDOCK_VARIANT(Vector)
#define Mask OPDOCK_VARIANT(Mask)
#define LANES OPDOCK_VARIANT(LANES)

/* These convert a T to an Acc and back. A half rounds to the nearest, and an integer wraps. */
#define opdock_widen OPDOCK_VARIANT(opdock_widen)
#define opdock_narrow OPDOCK_VARIANT(opdock_narrow)

/* These take an array of T, or one of Acc, whose elements are `stride` apart. */
#define opdock_load(from, count) opdock_load_strided(from, 1, count)
#define opdock_store(to, vector, count) opdock_store_strided(to, 1, vector, count)
#define opdock_load_strided(from, stride, count)                                                   \
    OPDOCK_VARIANT(opdock_load)(from, OPDOCK_IS_ACC_(from), stride, count)
#define opdock_store_strided(to, stride, vector, count)                                            \
    OPDOCK_VARIANT(opdock_store)(to, OPDOCK_IS_ACC_(to), stride, vector, count)

#define opdock_splat OPDOCK_VARIANT(opdock_splat)   /* (value), in every lane */
#define opdock_select OPDOCK_VARIANT(opdock_select) /* (mask, yes, no), lane by lane */
#define opdock_sum OPDOCK_VARIANT(opdock_sum)       /* (vector), the sum of its lanes */

/* An array of any other type does not compile. */
#ifdef __cplusplus
#define OPDOCK_IS_(array, Type) std::is_convertible<decltype(+(array)), const Type *>::value
#else
#define OPDOCK_IS_(array, Type) __builtin_types_compatible_p(__typeof__(*(array)), Type)
#endif
#define OPDOCK_IS_ACC_(array)                                                                      \
    ((void)sizeof(char[(OPDOCK_IS_(array, T) + OPDOCK_IS_(array, Acc) > 0) * 2 - 1]),              \
     OPDOCK_IS_(array, Acc))

#define OpdockPacked_ OPDOCK_VARIANT(OpdockPacked)
#define OpdockWords_ OPDOCK_VARIANT(OpdockWords)
#define OPDOCK_LANES_ABOVE_(size, limit) ((OpdockWords_)((Mask)(size) > (limit)))

/* These move the lanes of a vector of any type. A tail goes through a copy, so that the vector can
 * stay in a register. The empty statement keeps its loop from becoming a call, around which the
 * caller would spill its vectors. */
#define OPDOCK_IN_MEMORY_(vector)                                                                  \
    typedef __typeof__((vector)[0]) Lane __attribute__((may_alias));                               \
    typedef Lane Loose __attribute__((vector_size(sizeof(vector)), aligned(1), may_alias))

#define OPDOCK_READ_LANES_(vector)                                                                 \
    OPDOCK_IN_MEMORY_(vector);                                                                     \
    if (__builtin_expect(count < LANES, 0)) {                                                      \
        __typeof__(vector) tail = {0};                                                             \
        for (int64_t i = 0; i < count; i++) {                                                      \
            tail[i] = ((const Lane *)from)[i * stride];                                            \
            __asm__("");                                                                           \
        }                                                                                          \
        (vector) = tail;                                                                           \
    } else if (stride == 1) {                                                                      \
        (vector) = *(const Loose *)from;                                                           \
    } else {                                                                                       \
        _Pragma("GCC unroll 16") for (int64_t i = 0; i < LANES; i++) {                             \
            (vector)[i] = ((const Lane *)from)[i * stride];                                        \
        }                                                                                          \
    }

#define OPDOCK_WRITE_LANES_(vector)                                                                \
    OPDOCK_IN_MEMORY_(vector);                                                                     \
    if (__builtin_expect(count < LANES, 0)) {                                                      \
        const __typeof__(vector) tail = (vector);                                                  \
        for (int64_t i = 0; i < count; i++) {                                                      \
            ((Lane *)to)[i * stride] = tail[i];                                                    \
            __asm__("");                                                                           \
        }                                                                                          \
    } else if (stride == 1) {                                                                      \
        *(Loose *)to = (vector);                                                                   \
    } else {                                                                                       \
        _Pragma("GCC unroll 16") for (int64_t i = 0; i < LANES; i++) {                             \
            ((Lane *)to)[i * stride] = (vector)[i];                                                \
        }                                                                                          \
    }
#endif

/* ---- Types --------------------------------------------------------------------------------- */

typedef Acc Vector __attribute__((vector_size(OPDOCK_VECTOR_BYTES)));
typedef __typeof__((*(Vector *)0 < 1)[0]) Mask __attribute__((vector_size(OPDOCK_VECTOR_BYTES)));
enum { LANES = OPDOCK_VECTOR_BYTES / sizeof(Acc) };

/* This has LANES elements as they are stored. */
typedef OPDOCK_COLUMN_(OPDOCK_STORED_, OPDOCK_NAME_) OpdockPacked_
    __attribute__((vector_size(LANES * sizeof(T))));
typedef uint32_t OpdockWords_ __attribute__((vector_size(OPDOCK_VECTOR_BYTES)));

/* ---- Conversions --------------------------------------------------------------------------- */

#if OPDOCK_DTYPE == OPDOCK_FLOAT16 && defined(OPDOCK_TARGET_)

/* One text serves every width and both compilers, and <immintrin.h> is slow to compile. */
#define OPDOCK_WIDEN_F16C_ "vcvtph2ps {%1, %0|%0, %1}"
#define OPDOCK_NARROW_F16C_ "vcvtps2ph {$0, %1, %0|%0, %1, 0}"

OPDOCK_ALWAYS_ Acc opdock_widen(T value) {
    float __attribute__((vector_size(16))) lanes = {opdock_float_of_(value.bits)};
    __asm__(OPDOCK_WIDEN_F16C_ : "=v"(lanes) : "v"(lanes));
    return lanes[0];
}

OPDOCK_ALWAYS_ T opdock_narrow(Acc value) {
    float __attribute__((vector_size(16))) lanes = {value};
    __asm__(OPDOCK_NARROW_F16C_ : "=v"(lanes) : "v"(lanes));
    const T rounded = {(uint16_t)opdock_bits_of_(lanes[0])};
    return rounded;
}

OPDOCK_ALWAYS_ Vector OPDOCK_VARIANT(opdock_unpack)(OpdockPacked_ packed) {
    Vector vector;
    __asm__(OPDOCK_WIDEN_F16C_ : "=v"(vector) : "v"(packed));
    return vector;
}

OPDOCK_ALWAYS_ OpdockPacked_ OPDOCK_VARIANT(opdock_pack)(Vector vector) {
    OpdockPacked_ packed;
    __asm__(OPDOCK_NARROW_F16C_ : "=v"(packed) : "v"(vector));
    return packed;
}

#elif OPDOCK_DTYPE == OPDOCK_FLOAT16

OPDOCK_ALWAYS_ Acc opdock_widen(T value) {
    return opdock_from_float16(value);
}

OPDOCK_ALWAYS_ T opdock_narrow(Acc value) {
    return opdock_to_float16(value);
}

OPDOCK_ALWAYS_ Vector OPDOCK_VARIANT(opdock_unpack)(OpdockPacked_ packed) {
    const OpdockWords_ bits = __builtin_convertvector(packed, OpdockWords_);
    const OpdockWords_ size = bits & 0x7FFFU;
    const Vector tiny = __builtin_convertvector((Mask)size, Vector) * (1.0F / (1 << 24));
    return (Vector)((bits ^ size) << 16 |
                    OPDOCK_FROM_FLOAT16_(size, (OpdockWords_)tiny, OPDOCK_LANES_ABOVE_));
}

OPDOCK_ALWAYS_ OpdockPacked_ OPDOCK_VARIANT(opdock_pack)(Vector vector) {
    const OpdockWords_ size = (OpdockWords_)vector & 0x7FFFFFFFU;
    const OpdockWords_ tiny = (OpdockWords_)((Vector)size + 0.5F);
    return __builtin_convertvector(((OpdockWords_)vector ^ size) >> 16 |
                                       OPDOCK_TO_FLOAT16_(size, tiny, OPDOCK_LANES_ABOVE_),
                                   OpdockPacked_);
}

#elif OPDOCK_DTYPE == OPDOCK_BFLOAT16

OPDOCK_ALWAYS_ Acc opdock_widen(T value) {
    return opdock_from_bfloat16(value);
}

OPDOCK_ALWAYS_ T opdock_narrow(Acc value) {
    return opdock_to_bfloat16(value);
}

OPDOCK_ALWAYS_ Vector OPDOCK_VARIANT(opdock_unpack)(OpdockPacked_ packed) {
#if defined(OPDOCK_TARGET_) && !defined(__clang__) /* gcc would convert each half apart */
    OpdockWords_ bits;
    __asm__("vpmovzxwd {%1, %0|%0, %1}" : "=v"(bits) : "vm"(packed));
#else
    const OpdockWords_ bits = __builtin_convertvector(packed, OpdockWords_);
#endif
    return (Vector)(bits << 16);
}

OPDOCK_ALWAYS_ OpdockPacked_ OPDOCK_VARIANT(opdock_pack)(Vector vector) {
    const OpdockWords_ bits = (OpdockWords_)vector;
    const OpdockWords_ nan = OPDOCK_LANES_ABOVE_(bits & 0x7FFFFFFFU, 0x7F800000);
    const OpdockWords_ rounded = OPDOCK_TO_BFLOAT16_(bits, nan);
#if defined(OPDOCK_TARGET_) && !defined(__clang__) && OPDOCK_ISA == OPDOCK_ISA_AVX2
    OpdockPacked_ packed; /* gcc would mask the words again, and then permute them */
    __asm__("vextracti128 {$1, %1, %0|%0, %1, 1}\n\tvpackusdw {%0, %x1, %0|%0, %x1, %0}"
            : "=&x"(packed)
            : "x"(rounded));
    return packed;
#else
    return __builtin_convertvector(rounded, OpdockPacked_);
#endif
}

#else

OPDOCK_ALWAYS_ Acc opdock_widen(T value) {
    return value;
}

OPDOCK_ALWAYS_ T opdock_narrow(Acc value) {
    return (T)value;
}

OPDOCK_ALWAYS_ Vector OPDOCK_VARIANT(opdock_unpack)(OpdockPacked_ packed) {
    return __builtin_convertvector(packed, Vector);
}

OPDOCK_ALWAYS_ OpdockPacked_ OPDOCK_VARIANT(opdock_pack)(Vector vector) {
    return __builtin_convertvector(vector, OpdockPacked_);
}

#endif

/* ---- Vectors ------------------------------------------------------------------------------- */

OPDOCK_ALWAYS_ Vector OPDOCK_VARIANT(opdock_load)(const void *from, bool is_acc, int64_t stride,
                                                  int64_t count) {
    if (sizeof(T) == sizeof(Acc) || is_acc) {
        Vector vector = {0};
        OPDOCK_READ_LANES_(vector)
        return vector;
    }
    OpdockPacked_ packed = {0};
    OPDOCK_READ_LANES_(packed)
    return OPDOCK_VARIANT(opdock_unpack)(packed);
}

OPDOCK_ALWAYS_ void OPDOCK_VARIANT(opdock_store)(void *to, bool is_acc, int64_t stride,
                                                 Vector vector, int64_t count) {
    if (sizeof(T) == sizeof(Acc) || is_acc) {
        OPDOCK_WRITE_LANES_(vector)
    } else {
        OpdockPacked_ packed = OPDOCK_VARIANT(opdock_pack)(vector);
        OPDOCK_WRITE_LANES_(packed)
    }
}

OPDOCK_ALWAYS_ Vector opdock_splat(Acc value) {
    const Vector zero = {0};
    return value - zero; /* Adding would turn -0 into 0. */
}

OPDOCK_ALWAYS_ Vector opdock_select(Mask where, Vector yes, Vector no) {
    return (Vector)OPDOCK_BLEND_(where, (Mask)yes, (Mask)no);
}

/* It adds the vector's parts of 16 bytes, and then the lanes of that sum in pairs. */
OPDOCK_ALWAYS_ Acc opdock_sum(Vector vector) {
    Acc __attribute__((vector_size(16))) parts[OPDOCK_VECTOR_BYTES / 16];
    memcpy(parts, &vector, sizeof vector);
    _Pragma("GCC unroll 4") for (int i = 1; i < OPDOCK_VECTOR_BYTES / 16; i++) {
        parts[0] += parts[i];
    }
    enum { HALF = 8 / sizeof(Acc) };
    const Acc even = parts[0][0] + parts[0][HALF];
    return HALF == 1 ? even : even + (parts[0][1] + parts[0][2 * HALF - 1]);
}
