optim_libraries = []
foreach suffix, variant_args : kernel_variants
  optim_libraries += static_library(
    'optim_' + suffix,
    'cpu_kernel.c',
    c_args: variant_args + '-fno-math-errno', # or no loop with sqrt() is vectorised
    dependencies: common_dep.partial_dependency(includes: true),
  )
endforeach

shipped_plugins += {
  'optim': shared_module(
    'optim',
    'cpu.c',
    'plugin.c',
    name_prefix: '',
    link_with: optim_libraries,
    dependencies: common_dep,
    link_args: get_option('b_sanitize') == 'none' ? ['-Wl,-z,defs'] : [],
    install: true,
    install_dir: plugin_install_dir,
  ),
}
