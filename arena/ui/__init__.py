"""What users see: the command line, terminal views and HTML reports."""
