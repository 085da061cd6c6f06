import pytest

from engine.conftest import gpu, pytest_pyfunc_call  # noqa: F401

pytest.register_assert_rewrite("formats.repacking")
