"""Suite files, plug-ins, workers and the store of finished work."""
