sdk_dep = declare_dependency(include_directories: '.', dependencies: [abi_dep, libm])

install_headers('opdock/plugin.h', subdir: 'opdock')

pkgconfig.generate(
  name: 'opdock-plugin',
  description: 'Headers for writing opdock plugins',
  version: meson.project_version(),
  extra_cflags: '-fvisibility=hidden',
  variables: {'plugindir': '${prefix}' / plugin_install_dir},
)
