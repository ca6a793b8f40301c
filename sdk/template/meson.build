# The files that `opdock new` writes, as C strings named template_FILE in template.h. Reading them
# here makes a change to one reconfigure the build.
strings = []
foreach name : ['plugin.c', 'meson.build.in', 'README.md', 'gitignore']
  text = import('fs').read(name).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  strings += 'static const char template_@0@[] = "@1@";'.format(name.underscorify(), text)
endforeach
configure_file(
  input: 'template.h.in',
  output: 'template.h',
  configuration: {'strings': '\n'.join(strings)},
)
template_dep = declare_dependency(include_directories: '.')
