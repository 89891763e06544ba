"""What the user knows besides the rows: excluded time, the lifecycle of series, and events."""
