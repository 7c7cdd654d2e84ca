import subprocess
import sys

# Prints each live name that a plugin asks the core for while its top module is loaded.
PROGRAM = """
import importlib.metadata, sys, relayrl_core

LIVE = '''Agent Actor ServerContext Server ServedAgent ServedModel Question Message Inbox run_collector Learned
GymnasiumCopies GymnasiumVector'''.split()
for entry in importlib.metadata.entry_points(group="relayrl"):
    if not entry.module.startswith("relayrl_core"):
        entry.load()
        for name in LIVE:
            if vars(relayrl_core).pop(name, None):
                print(entry.module, name)
print("relayrl_servers" in sys.modules)
"""


def test_loading_the_plugins_imports_no_name_of_the_live_part():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["True"]
