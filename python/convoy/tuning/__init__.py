"""The search for schedules, and the logs that keep what it found."""
