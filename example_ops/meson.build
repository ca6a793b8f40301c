example_plugins = {}
foreach name : ['relu', 'gemm', 'transpose_csr', 'transpose_rowsp', 'dropout']
  plugin = shared_module(name, name + '.c', name_prefix: '', dependencies: sdk_dep)
  example_plugins += {name: plugin}
endforeach

embed_example = executable('embed', 'embed.c', dependencies: host_dep)
