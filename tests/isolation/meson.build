fragile = shared_module('fragile', 'fragile.c', name_prefix: '', dependencies: sdk_dep)

test_kills = executable('test_kills', 'test_kills.c', dependencies: support_dep)
test(
  'kills',
  test_kills,
  args: [fragile, get_option('b_sanitize') == 'none' and not meson.is_cross_build() ? '200' : '40'],
  suite: 'stress',
  depends: worker,
  env: test_env,
  timeout: 300,
)
