"""Writers of forecast and leaderboard files."""
