"""The built-in architectures, and each way to run them."""
