optim_libraries = []
foreach suffix, variant_args : kernel_variants
  optim_libraries += static_library(
    'optim_' + suffix,
    'cpu_kernel.c',
    c_args: variant_args + '-fno-math-errno', # or no loop with sqrt() is vectorised
    dependencies: plugin_includes_dep,
  )
endforeach

optim_sources = files('cpu.c', 'plugin.c')
if have_cuda
  optim_sources += cuda_objects.process('cuda.cu')
endif

shipped_plugins += {
  'optim': shared_module(
    'optim',
    optim_sources,
    name_prefix: '',
    link_with: optim_libraries,
    dependencies: [common_dep, common_gpu_dep],
    link_args: get_option('b_sanitize') == 'none' ? ['-Wl,-z,defs'] : [],
    install: true,
    install_dir: plugin_install_dir,
  ),
}
