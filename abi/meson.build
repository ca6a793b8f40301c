abi_dep = declare_dependency(include_directories: '.')

install_data('opdock/abi.h', install_dir: header_install_dir, install_tag: 'devel')
