"""What runs in the user's interpreter, where batchlens need not be installed.

It is loaded by path under a private name, so its imports are relative. It may use the standard
library from Python 3.10 and NumPy from 1.26, and other libraries only if the user's code does.
"""
