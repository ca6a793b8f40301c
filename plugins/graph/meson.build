graph_sources = files(
  'attention.c',
  'cpu.c',
  'edge_softmax.c',
  'fold.c',
  'passing.c',
  'plugin.c',
  'reduce.c',
  'sweep.c',
)

if have_cuda
  graph_sources += cuda_objects.process('cuda.cu', 'shortcuts.cu', 'softmax.cu')
endif

graph_kernels = []
foreach suffix, variant_args : kernel_variants
  graph_kernels += static_library(
    'graph_' + suffix,
    'attention_kernel.c',
    'extreme_kernel.c',
    'softmax_kernel.c',
    c_args: variant_args + hand_tuned_args,
    dependencies: common_dep.partial_dependency(includes: true),
  )
endforeach

shipped_plugins += {
  'graph': shared_module(
    'graph',
    graph_sources,
    name_prefix: '',
    dependencies: [common_dep, common_gpu_dep],
    link_with: graph_kernels,
    link_args: get_option('b_sanitize') == 'none' ? ['-Wl,-z,defs'] : [],
    install: true,
    install_dir: plugin_install_dir,
  ),
}
