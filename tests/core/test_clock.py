from spid_tools.bench.stopwatch import Stopwatch


def test_the_stopwatch_counts_the_rigs_time_and_not_the_simulators(mocker):
    real = mocker.patch("time.perf_counter", return_value=0.0)
    clock = Stopwatch(waits=False)
    clock.sleep(5)
    real.return_value = 1.0
    with clock.simulating(), clock.simulating():
        real.return_value = 4.0
        assert clock.now() == 6
    real.return_value = 4.5
    assert (clock.now(), clock.rig_s, clock.simulator_s) == (6.5, 5, 3)
