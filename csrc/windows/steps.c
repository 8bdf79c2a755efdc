#include "steps.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define ALWAYS(value) 1
#define IN_FLOAT_RANGE(value) (fabsf(value) <= FLT_MAX)
#define WITHIN_LIMIT(value) (fabs(value) <= limit)

/* Loads go through memcpy because a file's header can leave its numbers unaligned. */
#define LOOP(In, Out, is_present, result, in_step, out_step)                                       \
    for (ptrdiff_t i = 0; i < count; i++) {                                                        \
        In value;                                                                                  \
        memcpy(&value, in + i * (in_step), sizeof value);                                          \
        int present = is_present(value);                                                           \
        missing |= !present;                                                                       \
        value = present ? value : (In)filler;                                                      \
        ((Out *)out)[i * (out_step)] = (Out)(result);                                              \
    }

/* The loop stands twice so that the compiler vectorises the contiguous case. */
#define KERNEL(name, In, Out, is_present, result)                                                  \
    static bool name(void *restrict out, ptrdiff_t spacing, const char *restrict in,               \
                     ptrdiff_t stride, ptrdiff_t count, double limit, float filler) {              \
        int missing = 0;                                                                           \
        (void)limit;                                                                               \
        if (stride == (ptrdiff_t)sizeof(In) && spacing == 1) {                                     \
            LOOP(In, Out, is_present, result, (ptrdiff_t)sizeof(In), 1)                            \
        } else {                                                                                   \
            LOOP(In, Out, is_present, result, stride, spacing)                                     \
        }                                                                                          \
        return missing;                                                                            \
    }

#define EACH_SOURCE(X)                                                                             \
    X(I8, int8_t, ALWAYS)                                                                          \
    X(I16, int16_t, ALWAYS)                                                                        \
    X(I32, int32_t, ALWAYS)                                                                        \
    X(I64, int64_t, ALWAYS)                                                                        \
    X(U8, uint8_t, ALWAYS)                                                                         \
    X(U16, uint16_t, ALWAYS)                                                                       \
    X(U32, uint32_t, ALWAYS)                                                                       \
    X(U64, uint64_t, ALWAYS)                                                                       \
    X(F32, float, IN_FLOAT_RANGE)                                                                  \
    X(F64, double, WITHIN_LIMIT)

#define DEFINE_KERNELS(type, In, is_present)                                                       \
    KERNEL(type##_to_f32, In, float, is_present, value)                                            \
    KERNEL(type##_to_f64, In, double, is_present, value)                                           \
    KERNEL(type##_to_mask, In, uint8_t, is_present, present)

EACH_SOURCE(DEFINE_KERNELS)

#define TABLE_ROW(type, In, is_present)                                                            \
    [type] = {[F32] = type##_to_f32, [F64] = type##_to_f64, [BOOL] = type##_to_mask},

Convert converter(Type from, Type to) {
    static const Convert kernels[UNSUPPORTED + 1][UNSUPPORTED + 1] = {EACH_SOURCE(TABLE_ROW)};
    return kernels[from][to];
}

Type type_of(const char *format, ptrdiff_t itemsize) {
    if (*format == '@' || *format == '=')
        format++;
    if (format[0] == '\0' || format[1] != '\0')
        return UNSUPPORTED;
    int width = itemsize == 1 ? 0 : itemsize == 2 ? 1 : itemsize == 4 ? 2 : 3;
    if (strchr("bhilq", *format))
        return I8 + width;
    if (strchr("BHILQ", *format))
        return U8 + width;
    return *format == 'f' ? F32 : *format == 'd' ? F64 : *format == '?' ? BOOL : UNSUPPORTED;
}
