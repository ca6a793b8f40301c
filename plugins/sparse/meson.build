sparse_sources = files(
  'algorithms/combine.c',
  'algorithms/matmul.c',
  'algorithms/matmul_spgemm.c',
  'algorithms/matmul_spmm.c',
  'algorithms/recompress.c',
  'algorithms/selection.c',
  'algorithms/spgemm.c',
  'algorithms/terms.c',
  'ops/add.c',
  'ops/addmm.c',
  'ops/allclose.c',
  'ops/cast_storage.c',
  'ops/clip.c',
  'ops/dot.c',
  'ops/element.c',
  'ops/gather.c',
  'ops/mask.c',
  'ops/norm.c',
  'ops/one_hot.c',
  'ops/random_normal_like.c',
  'ops/range_select.c',
  'ops/sampled_dot.c',
  'ops/scale.c',
  'ops/set_element.c',
  'ops/sum.c',
  'ops/transpose.c',
  'plugin.c',
  'view/checks.c',
  'view/index_set.c',
  'view/lines.c',
  'view/map.c',
  'view/positions.c',
  'view/renumber.c',
)

if have_cuda
  sparse_sources += cuda_objects.process('cuda/matmul.cu', 'cuda/selection.cu', 'cuda/storage.cu')
endif

module = shared_module('sparse', sparse_sources, kwargs: plugin_settings)
shipped_plugins += {'sparse': module}
