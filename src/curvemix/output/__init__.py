"""What all results share: summaries, tables, methods paragraphs and reports."""
