"""Sources on Spark. Executors type, join, sample, score and summarise the rows; the driver gets what they return."""

from importlib.util import find_spec

from monitor.core.errors import InputError

if not find_spec("pyspark"):
    raise InputError('engine = "spark" needs PySpark: install driftrounds with its spark extra.')

from monitor.sources.spark.opening import read_on_spark
from monitor.sources.spark.source import SparkSource

__all__ = ["SparkSource", "read_on_spark"]
