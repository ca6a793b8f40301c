"""One module for each array library. `_core/framework.py` has their table."""
