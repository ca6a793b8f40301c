/* The operators of faulty.so all compute y = 2 x, but each CUDA kernel has the fault of its name.
 */
#ifndef OPDOCK_TESTS_CUDA_FAULTY_H
#define OPDOCK_TESTS_CUDA_FAULTY_H

#include <opdock/plugin.h>

#define FAULTS(X)                                                                                  \
    X(sound)                                                                                       \
    X(writes_past_the_end)                                                                         \
    X(reads_past_the_end)                                                                          \
    X(skips_the_last)                                                                              \
    X(reads_new_scratch)                                                                           \
    X(changes_its_input)                                                                           \
    X(is_a_little_off)                                                                             \
    X(has_a_wrong_gradient)                                                                        \
    X(launches_on_the_default_stream)                                                              \
    X(clears_on_the_default_stream)                                                                \
    X(lacks_a_barrier)                                                                             \
    X(shuffles_in_one_branch)                                                                      \
    X(captures_a_tensor)                                                                           \
    X(reads_device_memory_on_the_host)

#define ENUMERATE(name) name,
typedef enum Fault { FAULTS(ENUMERATE) } Fault;

/* Writes twice the values of `from` into `to`. */
OpdockStatus double_on_gpu(OpResource *res, Fault fault, const MXTensor *from, const MXTensor *to);

#endif
