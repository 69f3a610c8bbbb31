"""The command line and the Python API, and what each job reads and writes."""
