cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

subdir('support')
subdir('host')
subdir('host/stress')
subdir('cuda')
subdir('plugins/common')
subdir('plugins/sparse')
subdir('plugins/graph')
subdir('plugins/optim')
subdir('tools/check')
subdir('tools/cli')
subdir('tools/io')
subdir('fuzz')
if with_python
  subdir('python')
endif
