"""A synthetic hospital. No real patient is in it."""

from monitor.jobs.demo.hospital import CONFIG_NAME, write_hospital

__all__ = ["CONFIG_NAME", "write_hospital"]
