check_deps = [io_dep, cuda_driver_dep, libelf_dep, dependency('threads')]

check_library = static_library(
  'check',
  'against.c',
  'call.c',
  'case.c',
  'check.c',
  'compare.c',
  'device.c',
  'device_memory.c',
  'draft.c',
  'draw.c',
  'fence.c',
  'file.c',
  'finding.c',
  'gradients.c',
  'guard.c',
  'heap.c',
  'inference.c',
  'jobs.c',
  'journal.c',
  'lifecycle.c',
  'memory.c',
  'plan.c',
  'probe.c',
  'report.c',
  'results.c',
  'run.c',
  'sample.c',
  'threads.c',
  'vary.c',
  'watch.c',
  dependencies: check_deps,
  implicit_include_directories: false,
)

# Its headers are included as "check/check.h".
check_dep = declare_dependency(link_with: check_library, dependencies: check_deps)
