shared_module('probe', 'probe.c', name_prefix: '', dependencies: sdk_dep)
shared_module('escapes', 'escapes.c', name_prefix: '', dependencies: sdk_dep)
