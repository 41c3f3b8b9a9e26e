"""From a user's table to blocks of codes. Nothing here schedules a task."""
