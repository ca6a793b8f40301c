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

module = shared_module('optim', optim_sources, link_with: optim_libraries, kwargs: plugin_settings)
shipped_plugins += {'optim': module}
