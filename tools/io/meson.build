io_deps = [io_core_dep, libarchive_dep, zlib_dep]

io_library = static_library(
  'io',
  'contents.c',
  'convert.c',
  'destination.c',
  'lines.c',
  'mtx_read.c',
  'mtx_write.c',
  'npy_read.c',
  'npy_write.c',
  'npz_read.c',
  'npz_write.c',
  'number.c',
  'output.c',
  'pack.c',
  'read.c',
  'stream.c',
  'suitesparse.c',
  'text.c',
  'unpack.c',
  'write.c',
  dependencies: io_deps,
  implicit_include_directories: false,
)

# Its headers are included as "io/io.h".
io_dep = declare_dependency(link_with: io_library, dependencies: io_deps)
