"""What an answer is checked against."""
