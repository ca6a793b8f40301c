cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

subdir('support')
subdir('host')
subdir('plugins')
subdir('io')
subdir('cli')
subdir('fuzz')
subdir('check')
subdir('stress')
subdir('cuda')
subdir('optim')
subdir('graph')
if with_python
  subdir('python')
endif
