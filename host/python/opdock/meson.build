# A free-threaded Python has no limited API, so there the extension serves one version.
free_threaded = python.get_variable('ABIFLAGS', '').contains('t')

python_extension = shared_module(
  '_native',
  native_sources,
  name_prefix: '',
  name_suffix: free_threaded ? python.get_variable('EXT_SUFFIX').substring(1) : 'abi3.so',
  c_args: free_threaded ? [] : '-DPy_LIMITED_API=0x030A0000',
  dependencies: [edges_dep, flat_dep, libtorch_dep, python_dep, numpy_dep],
  install: get_option('wheel'),
  install_dir: install_root,
  install_rpath: '$ORIGIN/lib',
)

if get_option('wheel')
  install_subdir('.', install_dir: install_root, strip_directory: true, exclude_files: 'meson.build')
endif

# Links make this folder of the build tree look like the installed package, so that
# PYTHONPATH=BUILD/host/python imports it.
custom_target(
  'python-package',
  output: '__init__.py',
  command: ['sh', files('..' / 'link-package.sh'), '@OUTDIR@', meson.project_source_root()],
  depends: [python_extension, torch_bridge, onnxruntime_bridge, xla_bridge],
  build_always_stale: true,
  build_by_default: true,
)
