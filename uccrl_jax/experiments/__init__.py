"""The host side: sweeps, their files, statistics and plots.

xarray, SciPy and matplotlib are imported where they are used, to keep `import uccrl_jax` quick.
"""
