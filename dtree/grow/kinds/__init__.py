"""What particular kinds of tree need before and after growth."""
