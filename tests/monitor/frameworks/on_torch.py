from tests.monitor.frameworks.support import HEALTHY, fit, found, watched


def test_each_step_counts_once_and_the_build_pass_not_at_all():
    weights, report = watched(lambda: fit(HEALTHY))
    assert (found(report), report.summary["calls"]) == ([], 4)
    assert weights == fit(HEALTHY)
