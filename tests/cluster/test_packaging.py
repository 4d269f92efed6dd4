"""raypipe as users install it, and the files that describe clusters."""

import json
import shutil
import sys
import tomllib
import zipfile

import cfnlint
import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import REPOSITORY, run_command, venv_without_raypipe, write_files

SOURCE_FOLDERS = ("raypipe", "actors", "transforms")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the source as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in SOURCE_FOLDERS:
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / name, folder / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md", "CHANGELOG.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, folder)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Source"]):
        run_command(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """Built by way of the sdist, so that what either one drops is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=checkout)
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_source_tree_under_one_name(checkout, wheel):
    expected = {
        f"raypipe/{path.relative_to(checkout)}".replace("raypipe/raypipe/", "raypipe/"): path
        for name in SOURCE_FOLDERS
        for path in (checkout / name).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        found = {name: archive.read(name) for name in archive.namelist() if "dist-info" not in name}
    assert "raypipe/transforms/library/arrays.py" in found
    assert sorted(found) == sorted(expected)
    assert [name for name, path in expected.items() if found[name] != path.read_bytes()] == []


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_flights_job(tmp_path, checkout, wheel, origin):
    python = venv_without_raypipe(tmp_path / "venv")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    target = wheel if origin == "wheel" else f"git+{checkout.as_uri()}"
    run_command(python, "-m", "pip", "install", *offline, target, cwd=tmp_path)
    work = tmp_path / "work"
    write_files(work, {f"{name}.py": "raise SystemExit('mine')" for name in SOURCE_FOLDERS[1:]})
    shutil.copy(REPOSITORY / "examples/flights.py", work)

    where = run_command(python, "-c", "import raypipe; print(raypipe.__file__)", cwd=work)
    assert where.stdout.startswith(str(tmp_path / "venv"))
    run_command(python.with_name("raypipe"), "run", "flights.py", "--run-dir", "run", cwd=work)

    report = json.loads((work / "run/report.json").read_text())
    assert (report["executor"], report["status"]) == ("ray", "succeeded")
    assert [group["count"] for group in report["failures"]] == [8_214, 7_602, 11]
    assert (work / "run/report.html").stat().st_size


def test_every_dependency_is_pinned_to_a_version_that_it_allows():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    lines = (REPOSITORY / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]
    ):
        assert pins[canonicalize_name(needed.name)] in needed.specifier


def test_the_launcher_file_passes_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((REPOSITORY / "cluster/launcher.yaml").read_text())
    validate_config(prepare_config(config))


def test_the_launchers_head_may_pass_each_workers_role():
    template = REPOSITORY / "cluster/launcher-roles.yaml"
    assert cfnlint.lint(template.read_text(), regions=["us-west-2"]) == []
    made = yaml.safe_load(template.read_text())["Resources"]
    profiles = [r["Properties"] for r in made.values() if r["Type"].endswith("InstanceProfile")]
    by_profile = {p["InstanceProfileName"]: p["Roles"][0]["Ref"] for p in profiles}
    config = yaml.safe_load((REPOSITORY / "cluster/launcher.yaml").read_text())
    roles = {
        name: by_profile[kind["node_config"]["IamInstanceProfile"]["Name"]]
        for name, kind in config["available_node_types"].items()
    }
    [policy] = made[roles.pop(config["head_node_type"])]["Properties"]["Policies"]
    passed = [s for s in policy["PolicyDocument"]["Statement"] if s["Action"] == "iam:PassRole"]
    assert {s["Resource"]["Fn::GetAtt"][0] for s in passed} == set(roles.values()) != set()


def test_on_windows_the_import_says_to_use_wsl(tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; import raypipe"
    error = run_command(sys.executable, "-c", script, cwd=tmp_path, check=False).stderr
    assert error.endswith("On Windows, use WSL.\n")


def test_the_rayjobs_pods_pass_kubernetes_schema():
    import ray

    job = yaml.safe_load((REPOSITORY / "cluster/rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)
    assert cluster["rayVersion"] == ray.__version__
    assert f"ray:{ray.__version__}-" in (REPOSITORY / "cluster/Dockerfile").read_text()
