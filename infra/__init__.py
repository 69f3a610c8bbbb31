"""Settings, Spark, the lake, the Petastorm stream and the distributed launcher."""
