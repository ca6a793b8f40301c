sparse_sources = files(
  'add.c',
  'addmm.c',
  'allclose.c',
  'cast_storage.c',
  'checks.c',
  'clip.c',
  'combine.c',
  'dot.c',
  'element.c',
  'gather.c',
  'index_set.c',
  'lines.c',
  'map.c',
  'mask.c',
  'multiply.c',
  'norm.c',
  'one_hot.c',
  'pairing.c',
  'plugin.c',
  'positions.c',
  'product.c',
  'random_normal_like.c',
  'range_select.c',
  'recompress.c',
  'renumber.c',
  'sampled_dot.c',
  'scale.c',
  'selection.c',
  'set_element.c',
  'sort.c',
  'sum.c',
  'terms.c',
  'transpose.c',
)

if have_cuda
  sparse_sources += cuda_objects.process('arithmetic.cu', 'product.cu', 'selection.cu', 'storage.cu')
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
