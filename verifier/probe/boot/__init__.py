"""The one folder that is put on the program's PYTHONPATH."""
