"""The status as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from spid.service.health import Health

_GAUGES = {
    "healthy": ("spid_healthy", "1 while frames are being published"),
    "last_frame_age_s": ("spid_last_frame_age_seconds", "Time since the last frame"),
    "frame_rate": ("spid_frames_per_second", "Frame rate over the last ten frames"),
    "duty": ("spid_duty_ratio", "Share of the time in which the DMD shows patterns"),
}


class Metrics(Collector):
    """Reads the daemon's health when it is scraped."""

    def __init__(self, health: Health) -> None:
        self._health = health

    def collect(self) -> Iterator[Metric]:
        status = self._health.status()
        labels: dict[str, str] = {
            key: status[key] for key in ("name", "state", "model", "provider", "rig") if key in status
        }
        yield InfoMetricFamily("spid", "What this camera runs", labels)
        yield CounterMetricFamily("spid_frames", "Frames published", status["frames"])
        yield CounterMetricFamily("spid_interrupted_frames", "Frames given up for a command", status["interrupted"])
        late = "Frames with a new target that was recognised only after too much of it had been measured"
        yield CounterMetricFamily("spid_late_targets", late, status.get("late_targets", 0))
        for key, (name, text) in _GAUGES.items():
            if status[key] is not None:
                yield GaugeMetricFamily(name, text, float(status[key]))
        drops = CounterMetricFamily("spid_dropped_frames", "Frames dropped", labels=["cause"])
        temperatures = GaugeMetricFamily("spid_temperature_celsius", "The DMD board's sensors", labels=["sensor"])
        for family, values in ((drops, status["drops"]), (temperatures, status.get("temperatures_c", {}))):
            for label, value in values.items():
                family.add_metric([label], value)
            yield family
