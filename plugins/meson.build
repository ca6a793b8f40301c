# Each folder adds its shared_module to this, under the plugin's name.
shipped_plugins = {}

subdir('common')
subdir('sparse')
