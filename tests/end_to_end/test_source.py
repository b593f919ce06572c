"""What holds for the source as a whole: its examples run, and its imports go one way."""

import doctest
import graphlib
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import tfscst

TESTS = Path(__file__).parents[1]
WITHOUT_TENSORFLOW = ["cli", "config", "data", "support", "text", "tui"]


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize("name", tfscst.__all__)
def test_each_public_name_has_an_example_that_runs(name, request):
    if name == "CaptionEstimator":  # its example finds this run finished, which saves training it
        shutil.copytree(request.getfixturevalue("trained"), "runs/birds")
    docstring = getattr(tfscst, name).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {"tfscst": tfscst}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted
    assert not failed


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("tfscst", "tfscst_tui", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


@pytest.mark.slow
def test_tests_that_need_no_tensorflow_do_not_import_it():
    collect = "import pytest, sys; sys.exit(pytest.main() or 'tensorflow' in sys.modules)"
    folders = [TESTS / name for name in WITHOUT_TENSORFLOW]
    options = ["--collect-only", "-qq", "--snapshot-warn-unused"]
    subprocess.run([sys.executable, "-c", collect, *options, *folders], check=True)
