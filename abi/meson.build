abi_dep = declare_dependency(include_directories: '.')

install_headers('opdock/abi.h', install_dir: header_install_dir)
