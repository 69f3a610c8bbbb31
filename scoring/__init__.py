"""Training, batch inference, evaluation, the report and exports."""
