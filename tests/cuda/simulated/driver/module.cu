/* The stand-in's one module: whatever image libopdock loads, it gets its kernels built for the CPU.
 */
#include "../../../../host/src/cuda_kernels.cu"

extern "C" const StandInKernel *find_host_kernel(const char *name) {
    static const StandInKernel widen = shim_kernel(widen_indices);
    static const StandInKernel project = shim_kernel(project_values);
    return strcmp(name, "widen_indices") == 0    ? &widen
           : strcmp(name, "project_values") == 0 ? &project
                                                 : nullptr;
}
