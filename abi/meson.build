abi_dep = declare_dependency(include_directories: '.')

install_headers('opdock/abi.h', subdir: 'opdock')
