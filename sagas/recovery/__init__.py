"""The periodic work that makes up for whatever was lost or is overdue, and that deletes what is old."""
