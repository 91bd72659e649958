"""Files in a storage that fsspec reaches, named by URI."""
