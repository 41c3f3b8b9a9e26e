"""Any input as a table that is read in pieces."""
