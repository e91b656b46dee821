import json
import sys
from types import SimpleNamespace

import pytest
from helpers import TINY, photo_folder
from hypothesis import settings

import maskmatch_cli
from maskmatch_cli.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and cache, and no benchmark data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MASKMATCH_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("MASKMATCH_DATA", raising=False)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["maskmatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert ending.value.code == code, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and not code else None)

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """One finished run on `photos`, which tests must not change."""
    root = tmp_path_factory.mktemp("trained")
    photos = photo_folder(root / "photos", test=8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MASKMATCH_CACHE", str(root / "cache"))
        run = maskmatch_cli.train(photos, root / "run", TINY)
    return SimpleNamespace(photos=photos, folder=run.folder, checkpoint=run.checkpoint, summary=run.summary)
