# A case on the CPU takes these steps in order: checks/NAME.c defines check_NAME(). Each step relies
# on those before it, so that a fault gets its own name.
case_steps = [
  'inference',
  'repeat',
  'initialisation',
  'results',
  'leaks',
  'gradient_forms',
  'variants',
  'dense',
  'batch',
  'gradients',
  'state',
  'threads',
  'concurrent',
  'strided',
  'derivatives',
  'scaling',
  'precision',
  'sums',
  'digits',
  'ties',
  'edges',
  'overflow',
  'cancellation',
  'nonfinite',
  'quotients',
  'special_results',
  'reload',
]

step_sources = []
foreach name : case_steps
  step_sources += 'checks' / name + '.c'
endforeach

steps_macro = '-DCASE_STEPS=check_' + ',check_'.join(case_steps)
check_deps = [samples_dep, io_dep, cuda_driver_dep, libelf_dep]
check_deps += [dependency('threads'), cc.find_library('rt')]

# The stress tests draw their calls with this part alone.
harness_library = static_library(
  'harness',
  ['job/finding.c', 'job/journal.c', 'job/jobs.c', 'job/watch.c'],
  ['job/guard.c', 'job/fence.c', 'job/heap.c', 'job/preempt.c', 'job/device_memory.c'],
  ['harness/call.c', 'harness/complaint.c', 'harness/run.c', 'harness/compare.c'],
  ['harness/experiment.c'],
  ['harness/probe.c', 'harness/narrowing.c', 'harness/roster.c', 'harness/plan.c'],
  ['harness/imprint.c', 'harness/stretch.c', 'harness/motion.c'],
  ['harness/evidence.c', 'harness/knobs.c', 'harness/reference.c'],
  dependencies: check_deps,
  implicit_include_directories: false,
)
harness_dep = declare_dependency(link_with: harness_library, dependencies: check_deps)

check_library = static_library(
  'check',
  ['checks/first_run.c', 'checks/invalid.c', 'checks/history.c', 'checks/sharing.c'],
  ['checks/large.c', 'checks/relations.c', 'checks/vast.c'],
  ['checks/case.c', 'checks/device.c', 'checks/against.c', 'checks/file.c', 'checks/linking.c'],
  step_sources,
  ['names.c', 'report.c', 'records.c', 'save.c', 'shrink.c', 'cases.c', 'check.c'],
  c_args: steps_macro,
  dependencies: check_deps,
  implicit_include_directories: false,
)
check_dep = declare_dependency(link_with: check_library, compile_args: steps_macro, dependencies: harness_dep)
