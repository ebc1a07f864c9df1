"""From tasks to sampled episodes."""
