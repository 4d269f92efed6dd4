"""What work a run has, and which worker does it next. No Ray, and no clock."""
