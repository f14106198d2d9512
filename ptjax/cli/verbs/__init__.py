"""One module for each verb of the command line, named after it.

A verb's docstring is its help. It has ``add_arguments(parser)`` and ``run(arguments)``, and imports
anything heavy inside ``run``, so that ``--help`` answers at once.
"""
