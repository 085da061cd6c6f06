from engine.conftest import gpu, pytest_pyfunc_call  # noqa: F401
