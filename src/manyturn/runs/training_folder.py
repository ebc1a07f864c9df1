"""The files that a training job leaves in its folder, for whoever writes or reads them."""

RECORD = "training.json"
METRICS = "metrics.jsonl"
ROLLOUTS = "rollouts.db"
DEMONSTRATIONS = "teacher.db"
RESULT = "held-out.db"
ALONG_THE_WAY = "held-out-steps.db"
