"""What every framework shares. Nothing here names one."""
