"""The TOML configuration."""

from monitor.config.load import Config, Model, load_config, parse_model
from monitor.config.schema import ModelSpec

__all__ = ["Config", "Model", "ModelSpec", "load_config", "parse_model"]
