"""The benchmark's report, which must not compare engines that trained differently."""

import pytest

from bench.tensors.__main__ import report


def figures(name, mode, seconds, losses=(5.0, 4.0)):
    runs = {mode: {"seconds": seconds, "losses": losses}}
    return {
        "name": name,
        "add": seconds / 1e3,
        "steps": {"data": runs, "model": runs},
        "compile": {},
    }


def test_compares_with_the_fastest_peer_and_refuses_other_losses():
    own = figures("Heddle", "function", 0.02)
    peers = [figures("Slow", "jit", 0.08), figures("Fast", "jit", 0.03)]
    assert "| Heddle over the fastest | 1.50x | 1.50x | 1.50x |" in report(own, peers)
    with pytest.raises(ValueError, match=r"Odd \(jit\) has other losses"):
        report(own, [figures("Odd", "jit", 0.01, (5.0, 4.1))])
