"""The plugin behind Tensor's methods, loaded on first use.

It has a module to itself because torch.compile runs an import, where it would trace a function.
"""

from opdock._plugin import load

plugin = load("sparse")
