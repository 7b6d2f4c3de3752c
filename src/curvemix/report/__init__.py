"""Text and HTML from tables and figures."""
