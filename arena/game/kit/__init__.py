"""The plug-in kit: templates, the conformance checks, and the list of players."""
