"""The Textual dashboard of a game or a sweep. It only reads the run directory."""
