project(
  'opdock',
  'c',
  version: '1.0.0',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release'],
)

cc = meson.get_compiler('c')
pkgconfig = import('pkgconfig')

# Hooks share one signature, so most leave a parameter unused.
add_project_arguments(
  '-D_GNU_SOURCE',
  '-fvisibility=hidden',
  '-Wconversion',
  '-Wno-sign-conversion',
  '-Wmissing-prototypes',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wvla',
  '-Wno-unused-parameter',
  language: 'c',
)

libm = cc.find_library('m')
plugin_install_dir = get_option('libdir') / 'opdock' / 'plugins'

subdir('abi')
subdir('sdk')
subdir('host')
subdir('plugins')
subdir('example_ops')
subdir('tools')
subdir('tests')
