"""The combination lock of Liu et al. (2022)."""
