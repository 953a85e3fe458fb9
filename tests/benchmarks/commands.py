"""What the scripts behind the `bench` targets share."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class UsageError(Exception):
    """What was asked for cannot be done. The message says why."""


def base_and_working_tree():
    """Return copies of the commit BASE and of the working tree, in which to run scripts."""
    from umaxent_bench.tracking.trees import opened_project

    try:
        with opened_project(ROOT) as project:
            return project.at(
                project.repository.commit(option("BASE") or "HEAD", "BASE")
            ), project.working_tree()
    except ValueError as error:
        raise UsageError(error) from None


def output_in(tree, *arguments, variables=(), check=True):
    """Run Python in a tree, with its libraries, and return what it prints."""
    path = {"PYTHONPATH": os.pathsep.join(map(str, tree.import_path))}
    environment = os.environ | path | dict(variables)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=tree.folder, env=environment, stdout=subprocess.PIPE, check=check
    ).stdout


def option(name):
    """Return a variable of the make command, such as RANGE. Make passes them in the environment."""
    return os.environ.get(name, "").strip()


def chosen(names, required=True):
    """Return the names that contain ONLY, in any letter case."""
    found = [name for name in names if option("ONLY").lower() in name.lower()]
    if not found:
        message = f"ONLY is {option('ONLY')!r}, which is in none of these names: {', '.join(names)}"
        if required:
            raise UsageError(message)
        print(message)
    return found


def run(main):
    sys.stdout.reconfigure(line_buffering=True)
    try:
        sys.exit(main())
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
