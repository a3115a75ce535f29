"""What runs an installation: the WSGI server, the process supervisor, and backups."""
