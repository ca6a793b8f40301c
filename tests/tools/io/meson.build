test('io numbers', executable('test_numbers', 'test_numbers.c', dependencies: [io_dep, cmocka]))

test(
  'io streams',
  executable(
    'test_streams',
    'test_streams.c',
    dependencies: [io_dep, edges_dep, cmocka],
    link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=reallocarray,--wrap=strndup',
  ),
)

shared_module('failing_malloc', 'failing_malloc.c', name_prefix: '', dependencies: dependency('dl'))
