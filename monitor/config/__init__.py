"""The TOML configuration. A model's flat keys are divided into sections, so that each part gets only its own."""

from monitor.config.load import Config, Model, parse_model, read_config
from monitor.config.version import Version

__all__ = ["Config", "Model", "Version", "parse_model", "read_config"]
