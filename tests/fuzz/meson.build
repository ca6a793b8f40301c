# libFuzzer targets; docs/files.md says how to run them. Any other build only compiles them.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_targets = {
  'file': io_dep,
  'mtx': io_dep,
  'npy': io_dep,
  'npz': io_dep,
  'sample': check_dep,
}

foreach name, dependencies : fuzz_targets
  build_target(
    'fuzz_' + name,
    'fuzz_' + name + '.c',
    target_type: fuzzing ? 'executable' : 'static_library',
    dependencies: dependencies,
    link_args: fuzzing ? '-fsanitize=fuzzer' : [],
  )
endforeach
