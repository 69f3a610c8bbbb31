"""The command line, and one short module for each job."""
