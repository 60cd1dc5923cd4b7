"""`config`, read once from the environment and the user's files. Imports nothing else from graphc."""

from .sources import ConfigurationError
from .store import Config, config, describe

__all__ = ["Config", "ConfigurationError", "config", "describe"]
