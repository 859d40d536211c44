"""Runs the code of the recipes beside a PostgreSQL of its own: recipes.py POSTGRES_PREFIX."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/guide/recipes.md"


@contextmanager
def postgres(programs: Path) -> Iterator[str]:
    """Yields the URL of a new server on loopback, which is then stopped and deleted."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "--username=recipes", "--auth=trust", "--encoding=UTF8", "--no-locale")
        options = f"-h 127.0.0.1 -p {port} -k {folder}"
        run("pg_ctl", "start", "--wait", f"--log={folder}/log", f"--options={options}")
        try:
            yield f"postgresql://recipes@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=fast")


def main() -> None:
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    with postgres(Path(sys.argv[1]).resolve() / "bin") as url, tempfile.TemporaryDirectory() as cwd:
        (script := Path(cwd) / "recipes.py").write_text("\n".join(blocks))
        environment = os.environ | {"DATABASE_URL": url}
        subprocess.run([sys.executable, script], check=True, cwd=cwd, env=environment)
    print(f"The {len(blocks)} blocks of {PAGE.name} ran.")


if __name__ == "__main__":
    main()
