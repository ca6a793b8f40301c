check_deps = [samples_dep, io_dep, cuda_driver_dep, libelf_dep, dependency('threads')]

check_library = static_library(
  'check',
  'case.c',
  'check.c',
  'checks/against.c',
  'checks/device.c',
  'checks/file.c',
  'checks/gradients.c',
  'checks/inference.c',
  'checks/lifecycle.c',
  'checks/linking.c',
  'checks/memory.c',
  'checks/results.c',
  'checks/threads.c',
  'harness/call.c',
  'harness/compare.c',
  'harness/plan.c',
  'harness/probe.c',
  'harness/run.c',
  'job/device_memory.c',
  'job/fence.c',
  'job/finding.c',
  'job/guard.c',
  'job/heap.c',
  'job/jobs.c',
  'job/journal.c',
  'job/watch.c',
  'report.c',
  dependencies: check_deps,
  implicit_include_directories: false,
)

# Its headers are included as "check/check.h".
check_dep = declare_dependency(link_with: check_library, dependencies: check_deps)
