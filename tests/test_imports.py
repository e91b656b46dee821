"""The layering that docs/architecture.md describes."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_folder_imports_from_one_below_it():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)[1:]
    assert set(order) == {path.parent.name for path in ROOT.glob("maskmatch_cli/*/__init__.py")}
    for place, folder in enumerate(order):
        for path in (ROOT / "maskmatch_cli" / folder).rglob("*.py"):
            imported = re.findall(r"(?:from|import) maskmatch_cli\.(\w+)", path.read_text())
            assert not set(imported) & set(order[place + 1 :]), path


def test_recipes_reports_help_and_the_page_server_need_no_torch():
    modules = ", ".join(
        f"maskmatch_cli.{name}" for name in ("cli", "recipe.sweep", "report.page", "report.tables", "workflows.label")
    )
    script = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
