"""The search for two-way splits, which bounds steer into the bins that matter."""
