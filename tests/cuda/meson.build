if have_nvcc
  cuda_headers = ['-isystem', cuda_root / 'include']
  # It has done its work once it compiles.
  static_library(
    'declarations',
    'declarations.c',
    c_args: cuda_headers,
    dependencies: cuda_driver_dep,
  )
  if cc.has_header('cusparse.h', args: cuda_headers)
    # `tools/dev gpu-check` links this one, and here it is kept from rotting.
    static_library('cusparse_peer', '../../tools/bench/gpu/cusparse_peer.c', c_args: cuda_headers)
  endif
endif

subdir('simulated')
