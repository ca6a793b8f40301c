stress_dep = declare_dependency(
  link_with: static_library('workload', 'workload.c', dependencies: harness_dep),
  dependencies: [harness_dep, support_dep, dependency('dl')],
)

stressed = []
foreach name, plugin : shipped_plugins + example_plugins
  stressed += plugin
endforeach

# Calls for each kernel. The checker's recipes for them, from empty to long, come round after 14.
is_slow = get_option('b_sanitize') != 'none' or meson.is_cross_build()
crowd_rounds = get_option('b_sanitize') == 'thread' or not is_slow ? '14' : '1'
no_memory_rounds = is_slow ? '1' : '4'

crowd = executable('test_crowd', 'test_crowd.c', dependencies: stress_dep)
test(
  'crowd',
  crowd,
  args: [crowd_rounds, stressed],
  suite: 'stress',
  depends: [fixtures, worker],
  env: test_env,
  timeout: 300,
)

interrupts = executable('test_interrupts', 'test_interrupts.c', dependencies: stress_dep)
test(
  'interrupts',
  interrupts,
  args: ['14', shipped_plugins['sparse'], shipped_plugins['graph']],
  suite: 'stress',
  env: test_env,
  timeout: 300,
)

# What `tools/dev tsan` builds.
programs = [crowd, interrupts]
foreach name, program : host_tests + flat_tests
  programs += program
endforeach
alias_target('tsan-tests', programs, stressed, fixtures, test_kills, fragile, worker)

if get_option('b_sanitize') != 'thread'
  test(
    'no_memory',
    executable(
      'test_no_memory',
      'test_no_memory.c',
      c_args: '-DLINKS_CUDART=@0@'.format((have_nvcc and not get_option('gpu_shim')).to_int()),
      dependencies: stress_dep,
    ),
    args: [no_memory_rounds, stressed],
    suite: 'stress',
    depends: worker,
    env: test_env,
    timeout: 300,
  )
endif
