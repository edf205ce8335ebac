"""The scheduler, the Prometheus collector, alert delivery and the API."""
