/* The operators are in ops/, and come in the order in which meson.build lists those files. */
#define OPDOCK_PLUGIN_HINTS OPDOCK_PLUGIN_HINT_INTERRUPTIBLE
#include <opdock/plugin.h>

OPDOCK_DEFINE_PLUGIN("sparse", "1.1.0",
                     "Products, conversions and other operators on sparse matrices.");
