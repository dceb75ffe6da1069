import subprocess
import sys


def test_import_is_light():
    check = (
        "import sys, uccrl_jax, jax._src.xla_bridge as bridge;"
        "heavy = {'xarray', 'matplotlib', 'h5py', 'h5netcdf', 'pandas'} & set(sys.modules);"
        "print(heavy, bridge.backends_are_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set() False\n"
