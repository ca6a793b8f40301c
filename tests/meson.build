cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

subdir('support')
subdir('host')
subdir('plugins')
subdir('io')
subdir('check')
subdir('abi')
