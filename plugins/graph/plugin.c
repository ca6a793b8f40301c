/* The operators are in ops/, and come in the order in which meson.build lists those files. */
#define OPDOCK_PLUGIN_HINTS OPDOCK_PLUGIN_HINT_INTERRUPTIBLE
#include <opdock/plugin.h>

OPDOCK_DEFINE_PLUGIN("graph", "1.1.0", "Message passing and sampling for graph neural networks.");
