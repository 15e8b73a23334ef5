"""The Spark runners and the DataFrame functions. Only this package and `ml` import pyspark."""
