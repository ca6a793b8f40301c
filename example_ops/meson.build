example_plugins = {}
foreach name : ['relu', 'gemm', 'transpose_csr', 'transpose_rowsp', 'dropout']
  with_cuda = have_cuda and name in ['relu', 'dropout']
  plugin = shared_module(
    name,
    name + '.c',
    with_cuda ? cuda_objects.process(name + '.cu') : [],
    name_prefix: '',
    dependencies: [sdk_dep, with_cuda ? cuda_dep : []],
  )
  example_plugins += {name: plugin}
endforeach

embed_example = executable('embed', 'embed.c', dependencies: host_dep)
