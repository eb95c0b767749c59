"""Text-to-text rewriters that evaders compose."""
