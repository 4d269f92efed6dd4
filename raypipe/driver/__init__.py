"""What runs in the process that started a job: scheduling, accounting and recovery."""
