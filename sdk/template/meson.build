# The files that `opdock new` writes, as C strings named template_FILE in template.h. Reading them
# here makes a change to one reconfigure the build.
strings = []
foreach path : [
  'plugin.c',
  'plugin.cc',
  'plugin.rs',
  'gitignore',
  'cargo/Cargo.toml.in',
  'cargo/README.md',
  'cargo/check.rs',
  'cargo/wheel.build.in',
  'cmake/CMakeLists.txt.in',
  'cmake/README.md',
  'cmake/pyproject.toml.in',
  'cmake/wheel.txt.in',
  'meson/README.md',
  'meson/meson.build.in',
  'meson/pyproject.toml.in',
  'meson/wheel.build.in',
  'python/README.md',
  'python/old_glibc.h',
  'python/test.py.in',
  '../cmake/opdockPlugin.cmake',
  '../opdock/plugin.map',
]
  name = path.replace('../',
  '')
  text = import('fs').read(path).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  strings += 'static const char template_@0@[] = "@1@";'.format(name.underscorify(), text)
endforeach
configure_file(
  input: 'template.h.in',
  output: 'template.h',
  configuration: {'strings': '\n'.join(strings)},
)
template_dep = declare_dependency(include_directories: '.')
