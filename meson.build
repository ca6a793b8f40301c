project(
  'opdock',
  'c',
  version: '1.1.0',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release'],
)

cc = meson.get_compiler('c')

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

# A sanitized build is only ever tested, so it need not compile what its machine cannot run.
if get_option('b_sanitize') != 'none' and host_machine.cpu_family() == 'x86_64'
  if cc.get_define('__AVX512VL__', args: '-march=native') == ''
    add_project_arguments('-DOPDOCK_WITHOUT_AVX512_', language: 'c')
  endif
endif

libm = cc.find_library('m')

with_python = get_option('wheel') or get_option('python') != ''
if with_python
  python = import('python').find_installation(get_option('python'), pure: false)
endif

# A wheel carries the whole installed tree inside the Python package.
install_root = get_option('wheel') ? python.get_install_dir() / 'opdock' : ''
library_install_dir = install_root / get_option('libdir')
header_install_dir = install_root / get_option('includedir') / 'opdock'
plugin_install_dir = library_install_dir / 'opdock' / 'plugins'

subdir('abi')
subdir('sdk')
subdir('host')
subdir('host/flat')
subdir('host/text')
subdir('host/edges')
subdir('host/libtorch')
subdir('host/bridges/torch')
subdir('host/bridges/onnxruntime')
subdir('host/bridges/xla')
subdir('host/mxnet')
subdir('plugins')
if not get_option('wheel')
  subdir('example_ops')
endif
subdir('tools')
if with_python
  subdir('host/python')
endif
subdir('tests')
