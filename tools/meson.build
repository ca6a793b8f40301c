subdir('io')
subdir('check')
subdir('cli')
