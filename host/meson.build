host_dep = declare_dependency(include_directories: '.', dependencies: abi_dep)
