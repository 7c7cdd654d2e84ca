"""RelayRL: train a policy from a TOML file, and run it inside your program.

`__init__.pyi` is the table of public names. Each is imported when it is first used, so a program waits only
for the parts that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
