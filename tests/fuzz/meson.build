# libFuzzer targets, which `tools/dev fuzz` runs. Any other build replays their seeds as tests.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

# A plugin that is small and plain in any build, with a stray export and a library to name.
elf_seed = custom_target(
  input: '../../example_ops/transpose_csr.c',
  output: 'elf.seed',
  command: [
    cc.cmd_array(), '-shared', '-fPIC', '-Os', '-s', '@INPUT@', '-o', '@OUTPUT@',
    '-I', '@SOURCE_ROOT@/abi', '-I', '@SOURCE_ROOT@/sdk',
    '-Wl,-z,noseparate-code,-z,norelro,--defsym=stray=opdock_plugin,--no-as-needed', '-lm',
  ],
  build_by_default: true,
)
library_check_dep = declare_dependency(
  link_with: static_library('library_check', objects: libopdock.extract_objects('src/load/library.c', 'src/base/cause.c', 'src/base/error.c')),
  dependencies: libm,
)

# The library's own code, with the target's worker in place of a process. Any library will do as the
# plugin, since nothing opens it.
fake_worker_dep = declare_dependency(
  link_with: static_library('whole_host', objects: libopdock.extract_all_objects(recursive: true)),
  include_directories: '../../host/src',
  compile_args: '-DLIBRARY="@0@"'.format(elf_seed.full_path()),
  link_args: '-Wl,--wrap=process_start,--wrap=process_send,--wrap=process_receive,--wrap=process_end',
  dependencies: [host_dep.partial_dependency(includes: true), sdk_dep, libm, dependency('dl')],
)

quota_dep = declare_dependency(
  link_with: static_library('quota', objects: libopdock.extract_objects('src/instance/quota.c')),
  include_directories: '../../host/src',
  link_args: '-Wl,--wrap=fopen64',
)

fuzz_targets = {
  'attribute': [host_dep, sdk_dep, libm],
  'declaration': [host_dep, sdk_dep],
  'edges': [edges_dep, host_dep, sdk_dep],
  'elf': [check_dep, library_check_dep],
  'file': io_dep,
  'flat': [flat_dep, sdk_dep],
  'mtx': io_dep,
  'npy': io_dep,
  'npz': io_dep,
  'quota': [quota_dep, host_dep, sdk_dep],
  'rule': [host_dep, sdk_dep],
  'sample': check_dep,
  'signature': [host_dep, sdk_dep],
  'worker': fake_worker_dep,
}

replay = static_library('replay', 'replay.c', dependencies: [host_dep.partial_dependency(includes: true), sdk_dep])
foreach name, dependencies : fuzz_targets
  program = executable(
    'fuzz_' + name,
    'fuzz_' + name + '.c',
    dependencies: dependencies,
    link_with: fuzzing ? [] : replay,
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
  )
  if not fuzzing and (name == 'elf' or import('fs').exists(name + '.seeds'))
    seeds = name == 'elf' ? elf_seed : files(name + '.seeds')
    test(name, program, args: seeds, suite: 'fuzz', depends: elf_seed, env: test_env)
  endif
endforeach
