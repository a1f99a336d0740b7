import pytest

from feint.runtime.allocator import tune_allocator


@pytest.mark.parametrize(
    ("limit", "expected"), [(2**30, {-3: 2**28, -1: 2**30}), (2**25, {-3: 2**25, -1: 2**30}), (0, {})]
)
def test_trim_threshold_is_set_only_with_an_accepted_mmap_threshold(limit, expected, monkeypatch):
    accepted = {}

    class Libc:
        def mallopt(self, parameter, value):
            if parameter == -3 and value > limit:
                return 0
            accepted[parameter] = value
            return 1

    monkeypatch.setattr("ctypes.CDLL", lambda _: Libc())
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.28"))
    tune_allocator.__wrapped__()
    assert accepted == expected
