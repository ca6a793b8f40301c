if get_option('gpu_shim')
  test(
    'graph',
    executable(
      'test_graph_cuda',
      'test_graph_cuda.c',
      include_directories: '../../cuda/simulated',
      link_with: [fixture, simulated_driver],
      dependencies: fixture_deps,
    ),
    suite: 'cuda',
    depends: [loaded, shipped_plugins['graph']],
    env: test_env,
    timeout: 120,
  )
endif
