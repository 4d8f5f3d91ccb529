import subprocess
import sys
from zipfile import ZipFile

from support.data import ROOT


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "src/clearway").rglob("*") if path.is_file())
    assert shipped == {str(p.relative_to(ROOT / "src")) for p in files if p.suffix != ".pyc"}
    assert {name.rpartition(".")[2] for name in shipped} >= {"sql", "html", "css", "js", "typed"}
