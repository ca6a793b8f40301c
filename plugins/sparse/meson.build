sparse_sources = files(
  'cast_storage.c',
  'checks.c',
  'combine.c',
  'dot.c',
  'gather.c',
  'lines.c',
  'map.c',
  'mask.c',
  'multiply.c',
  'one_hot.c',
  'plugin.c',
  'product.c',
  'range_select.c',
  'recompress.c',
  'selection.c',
  'sort.c',
  'transpose.c',
)

if have_cuda
  sparse_sources += cuda_objects.process('product.cu', 'storage.cu')
endif

shipped_plugins += {
  'sparse': shared_module(
    'sparse',
    sparse_sources,
    name_prefix: '',
    dependencies: [common_dep, common_gpu_dep],
    link_args: get_option('b_sanitize') == 'none' ? ['-Wl,-z,defs'] : [],
    install: true,
    install_dir: plugin_install_dir,
  ),
}
