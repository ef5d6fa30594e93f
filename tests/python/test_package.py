import subprocess
import sys

import headrace as hr


def test_the_program_and_the_package_have_one_version(cli):
    assert cli("--version").stdout.strip() == f"headrace {hr.__version__}"


def test_importing_the_package_pulls_in_no_framework():
    code = "import sys, headrace; print({'torch', 'jax', 'ray', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
