"""What models see of the log: ranking features and entity features."""
