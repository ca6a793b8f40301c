test(
  'dot_and_casts',
  executable('test_dot_and_casts', 'test_dot_and_casts.c', dependencies: support_dep),
  depends: shipped_plugins['sparse'],
  env: test_env,
  suite: 'plugins',
)
