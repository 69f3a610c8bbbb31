"""The reading of logs and catalogues: files to records, records to events, events to `clean/`."""
