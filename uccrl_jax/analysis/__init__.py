"""Statistics, reports and plots of results.

SciPy, pandas and matplotlib are imported where they are used, to keep `import uccrl_jax` quick.
"""
