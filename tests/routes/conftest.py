"""Sets up JAX, before any route imports it."""

import os

# Compiling takes most of the time of JAX's routes.
os.environ.update(JAX_PLATFORMS="cpu", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
