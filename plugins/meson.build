# Each folder adds its shared_module to this, under the plugin's name.
shipped_plugins = {}

subdir('common')

plugin_settings = {
  'name_prefix': '',
  'dependencies': [common_dep, common_gpu_dep],
  'link_args': get_option('b_sanitize') == 'none' ? ['-Wl,-z,defs'] : [],
  'install': true,
  'install_dir': plugin_install_dir,
}
subdir('graph')
subdir('optim')
subdir('sparse')

# The host finds plugins in opdock/plugins beside itself, in the build tree as in an installed one.
built_plugin_dir = meson.project_build_root() / 'host' / 'opdock' / 'plugins'
run_command('mkdir', '-p', built_plugin_dir, check: true)
foreach name, plugin : shipped_plugins
  run_command('ln', '-sfr', plugin.full_path(), built_plugin_dir / name + '.so', check: true)
endforeach
