"""What operators see: traffic, backlogs, traces, and what is wrong."""
