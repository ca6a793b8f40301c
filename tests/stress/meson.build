stress_dep = declare_dependency(
  link_with: static_library('workload', 'workload.c', dependencies: check_dep),
  dependencies: [check_dep, support_dep, dependency('dl')],
)

stressed = []
foreach name, plugin : shipped_plugins + example_plugins
  stressed += plugin
endforeach

# The argument before the plugins is the number of calls for each kernel.
crowd = executable('test_crowd', 'test_crowd.c', dependencies: stress_dep)
test(
  'crowd',
  crowd,
  args: ['14', stressed],
  suite: ['stress', 'threaded'],
  depends: fixtures,
  env: test_env,
  timeout: 300,
)
alias_target('threaded-tests', crowd, host_tests['threads'], stressed, fixtures)

if get_option('b_sanitize') != 'thread'
  test(
    'no_memory',
    executable('test_no_memory', 'test_no_memory.c', dependencies: stress_dep),
    args: ['4', stressed],
    suite: 'stress',
    env: test_env,
    timeout: 300,
  )
endif
