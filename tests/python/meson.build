shared_module('stranger', 'stranger.c', name_prefix: '', dependencies: sdk_dep)
