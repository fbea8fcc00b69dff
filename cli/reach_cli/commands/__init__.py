"""Each module here adds its commands in `add_to(app)`.

All are imported for `reach --help`, so heavy imports belong inside functions.
"""
