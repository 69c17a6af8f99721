import subprocess
import sys

SCRIPT = """
import sys, spiking
assert "numpy" not in sys.modules and not hasattr(spiking, "nothing")
spiking.io.as_clip, spiking.data.check, spiking.encoders.sliding
"""


def test_the_parts_are_reached_from_one_import_that_loads_none_of_them():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
