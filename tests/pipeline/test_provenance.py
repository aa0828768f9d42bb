import subprocess

import pytest

from kgelib.pipeline.provenance import read_commit

read_uncached_commit = read_commit.__wrapped__


def create_repository(root, project_name):
    """Commit a package `kgelib` and a pyproject.toml with `project_name` in `root`, and return the hash."""
    (root / "kgelib").mkdir()
    (root / "kgelib" / "__init__.py").touch()
    if project_name:
        (root / "pyproject.toml").write_text(f'[project]\nname = "{project_name}"\n')
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Initial commit"]:
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def test_a_checkout_reports_its_commit_and_modifications(tmp_path):
    commit = create_repository(tmp_path, "kgelib")
    assert read_uncached_commit(tmp_path) == commit
    (tmp_path / "kgelib" / "__init__.py").write_text("changed = True\n")
    assert read_uncached_commit(tmp_path) == f"{commit}-modified"


@pytest.mark.parametrize("project_name", ["application", None])
def test_a_copy_installed_in_another_repository_has_no_commit(tmp_path, project_name):
    create_repository(tmp_path, project_name)
    assert read_uncached_commit(tmp_path) is None


def test_a_source_archive_inside_another_repository_has_no_commit(tmp_path):
    create_repository(tmp_path, "application")
    (root := tmp_path / "vendor").mkdir()
    (root / "pyproject.toml").write_text('[project]\nname = "kgelib"\n')
    assert read_uncached_commit(root) is None
