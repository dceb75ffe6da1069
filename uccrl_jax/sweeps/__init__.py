"""Runs over many seeds and settings, on every core or device.

xarray is imported where it is used, to keep `import uccrl_jax` quick.
"""
