# The project's only C++, since hooks in MXNet's libraries throw.
with_mxnet = add_languages('cpp', native: false, required: get_option('mxnet'))
if with_mxnet
  with_mxnet = meson.get_compiler('cpp').has_header_symbol(
    'span',
    'std::span<int>',
    args: '-std=c++20',
    required: get_option('mxnet'),
  )
endif
if not with_mxnet
  subdir_done()
endif

mxnet_adapter = shared_module(
  'mxnet',
  'adapter.cc',
  'compute.cc',
  'gradient.cc',
  'inference.cc',
  'library.cc',
  'random_states.cc',
  'state.cc',
  name_prefix: '',
  cpp_args: ['-Wconversion', '-Wno-sign-conversion', '-Wshadow', '-Wno-missing-field-initializers'],
  override_options: ['cpp_std=c++20'],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,-z,nodelete', # it remembers every library that it has described
  dependencies: [sdk_dep, dependency('dl'), dependency('threads')],
  install: true,
  install_dir: library_install_dir / 'opdock' / 'adapters',
)

# The host finds adapters beside itself, in the build tree as in an installed one.
built_adapter_dir = meson.project_build_root() / 'host' / 'opdock' / 'adapters'
run_command('mkdir', '-p', built_adapter_dir, check: true)
run_command('ln', '-sfr', mxnet_adapter.full_path(), built_adapter_dir, check: true)
