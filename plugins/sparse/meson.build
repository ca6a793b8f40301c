sparse_sources = files(
  'cast_storage.c',
  'dot.c',
  'plugin.c',
  'product.c',
  'recompress.c',
  'transpose.c',
)

shipped_plugins += {
  'sparse': shared_module(
    'sparse',
    sparse_sources,
    name_prefix: '',
    dependencies: common_dep,
    link_args: get_option('b_sanitize') == 'none' ? ['-Wl,-z,defs'] : [],
    install: true,
    install_dir: plugin_install_dir,
  ),
}
