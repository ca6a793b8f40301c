python_sources = files(
  '__init__.py',
  '__main__.py',
  '_arguments.py',
  '_command.py',
  '_core/__init__.py',
  '_core/binding.py',
  '_core/entries.py',
  '_core/framework.py',
  '_core/library.py',
  '_core/pattern.py',
  '_core/tape.py',
  '_descriptors.py',
  '_errors.py',
  '_frameworks/__init__.py',
  '_frameworks/cupy.py',
  '_frameworks/numpy.py',
  '_frameworks/scipy.py',
  '_frameworks/torch/__init__.py',
  '_frameworks/torch/autograd.py',
  '_frameworks/torch/custom_op.py',
  '_frameworks/torch/parameters.py',
  '_frameworks/torch/sparse.py',
  '_frameworks/torch/symbolic.py',
  '_frameworks/torch/tracing.py',
  '_frameworks/torch/untraced.py',
  '_graph.py',
  '_native.pyi',
  '_operator.py',
  '_plugin.py',
  '_settings.py',
  '_sparse.py',
  '_tensor.py',
  'py.typed',
)

python_extension = shared_module(
  '_native',
  native_sources,
  name_prefix: '',
  name_suffix: 'abi3.so',
  c_args: '-DPy_LIMITED_API=0x030A0000',
  dependencies: [host_dep, python_dep, numpy_dep, dependency('threads'), cc.find_library('dl')],
  install: get_option('wheel'),
  install_dir: install_root,
  install_rpath: '$ORIGIN/lib',
)

if get_option('wheel')
  python.install_sources(python_sources, subdir: 'opdock', preserve_path: true)
endif

# Links make this folder of the build tree look like the installed package, so that
# PYTHONPATH=BUILD/host/python imports it.
custom_target(
  'python-package',
  input: python_sources,
  output: '__init__.py',
  command: [
    'sh',
    files('..' / 'link-package.sh'),
    '@OUTDIR@',
    meson.project_source_root(),
    '@INPUT@',
  ],
  depends: python_extension,
  build_by_default: true,
)
