host_sources = files(
  'src/adapt.c',
  'src/alias.c',
  'src/attrs.c',
  'src/backward.c',
  'src/bind.c',
  'src/cache.c',
  'src/construct.c',
  'src/convert.c',
  'src/cuda_device.c',
  'src/cuda_driver.c',
  'src/cuda_transfer.c',
  'src/descriptor.c',
  'src/dispatch.c',
  'src/entries.c',
  'src/error.c',
  'src/fallback.c',
  'src/forward.c',
  'src/frame.c',
  'src/host.c',
  'src/image.c',
  'src/library.c',
  'src/load.c',
  'src/loaded.c',
  'src/memory.c',
  'src/names.c',
  'src/parallel.c',
  'src/pattern.c',
  'src/plan.c',
  'src/plugin.c',
  'src/quota.c',
  'src/resource.c',
  'src/scratch.c',
  'src/signature.c',
  'src/sizing.c',
  'src/state.c',
  'src/tensor.c',
  'src/threads.c',
  'src/ticker.c',
  'src/validate.c',
  'src/values.c',
)

# The host's own kernels are data in the library, which so needs no CUDA runtime.
if have_nvcc
  fatbin = custom_target(
    input: 'src/cuda_kernels.cu',
    output: 'cuda_kernels.fatbin',
    depfile: 'cuda_kernels.d',
    command: [nvcc, nvcc_args, '-fatbin', '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
  )
  host_sources += custom_target(
    input: fatbin,
    output: 'cuda_image.c',
    command: [bin2c, '--const', '--type=longlong', '--name=cuda_image', '@INPUT@'],
    capture: true,
  )
endif

libopdock = shared_library(
  'opdock',
  host_sources,
  c_args: [
    '-DOPDOCK_RELEASE="@0@"'.format(meson.project_version()),
    '-fno-semantic-interposition',
  ],
  link_args: [
    '-Wl,-Bsymbolic-functions',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  ],
  link_depends: 'exports.map',
  dependencies: [abi_dep, libm, dependency('dl'), dependency('threads')],
  soversion: 1,
  install: true,
  install_dir: library_install_dir,
)

host_dep = declare_dependency(include_directories: '.', link_with: libopdock, dependencies: abi_dep)

# For the checker and the tests, which call CUDA's driver too: "src/cuda_driver.h".
cuda_driver_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library('cuda_driver', objects: libopdock.extract_objects('src/cuda_driver.c')),
  dependencies: [abi_dep, dependency('dl')],
)

install_data('opdock/host.h', install_dir: header_install_dir, install_tag: 'devel')

pkgconfig.generate(libopdock, description: 'Loads opdock plugins and calls their operators')
