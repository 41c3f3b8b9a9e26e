"""What the editor asks of the table's rows."""
