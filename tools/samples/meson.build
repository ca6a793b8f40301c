samples_library = static_library(
  'samples',
  ['draft.c', 'draw.c', 'sample.c', 'vary.c'],
  dependencies: io_core_dep,
  implicit_include_directories: false,
  build_by_default: false,
)
samples_dep = declare_dependency(link_with: samples_library, dependencies: io_core_dep)
