shared_module('probe', 'probe.c', name_prefix: '', dependencies: sdk_dep)
