import subprocess
import sys

PROGRAM = """
import gc
from apportion._cli import console

with console.working():
    with console.loading():
        assert not gc.isenabled()
        loaded = [[]]
    assert gc.isenabled()
    assert not any(each is loaded for each in gc.get_objects())
"""


def test_the_collector_is_off_only_while_loading_and_then_skips_what_was_loaded():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
