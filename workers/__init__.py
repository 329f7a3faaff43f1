"""The pipeline that turns records into verdicts."""
