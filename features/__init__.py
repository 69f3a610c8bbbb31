"""The features that models read, computed from the log: ranking features and entity features."""
