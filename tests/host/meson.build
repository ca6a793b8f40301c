fixtures = []
foreach name, macros : {
  'one': [],
  'two': ['-DVERSION=2'],
  'refusing': ['-DVERSION=0'],
  'major': ['-DMAJOR=2'],
  'minor': ['-DMINOR=99'],
  'unresolved': ['-DMISSING=omp_get_thread_num'],
}
  fixtures += shared_module(
    'fixture_' + name,
    'fixture.c',
    name_prefix: '',
    c_args: macros,
    dependencies: sdk_dep,
  )
endforeach

host_tests = {}
foreach name : [
  'attributes',
  'backward',
  'buffers',
  'causes',
  'declarations',
  'descriptors',
  'examples',
  'forward',
  'frozen_values',
  'interruption',
  'loading',
  'quota',
  'rules',
  'services',
  'strides',
  'structs',
  'tangents',
  'tensors',
  'threads',
]
  program = executable('test_' + name, 'test_@0@.c'.format(name), dependencies: support_dep)
  host_tests += {name: program}
endforeach

wrapped = []
foreach name : ['malloc', 'calloc', 'aligned_alloc', 'posix_memalign', 'realpath', 'strdup', 'free']
  wrapped += '-Wl,--wrap=' + name
endforeach
failing_heap = files('failing_heap.c')
host_tests += {
  'allocation': executable(
    'test_allocation',
    'test_allocation.c',
    failing_heap,
    objects: libopdock.extract_all_objects(recursive: true),
    link_args: wrapped,
    dependencies: [support_core_dep, dependency('dl')],
  ),
}

loaded = [fixtures, shipped_plugins['sparse']]
foreach name, plugin : example_plugins
  loaded += plugin
endforeach
foreach name, program : host_tests
  suites = name == 'allocation' ? ['host', 'one_thread'] : ['host']
  test(name, program, suite: suites, depends: loaded, env: test_env, timeout: 120)
endforeach

executable('warm_call', 'warm_call.c', dependencies: support_dep)
shared_module('ruled', 'ruled.c', name_prefix: '', dependencies: sdk_dep)
