# The files that `opdock new` writes, as C strings named template_FILE in template.h. Reading them
# here makes a change to one reconfigure the build.
strings = []
foreach path : [
  'plugin.c',
  'meson.build.in',
  'README.md',
  'gitignore',
  'python/meson.build.in',
  'python/pyproject.toml.in',
  'python/README.md',
  'python/test.py.in',
  '../../abi/opdock/abi.h',
  '../opdock/plugin.h',
]
  name = path.split('opdock/')[-1]
  text = import('fs').read(path).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  strings += 'static const char template_@0@[] = "@1@";'.format(name.underscorify(), text)
endforeach
configure_file(
  input: 'template.h.in',
  output: 'template.h',
  configuration: {'strings': '\n'.join(strings)},
)
template_dep = declare_dependency(include_directories: '.')
