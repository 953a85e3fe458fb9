"""A toy git repository. It imports nothing from the package, so that the wheel's test can use it."""

import subprocess

# The tracker's clock is time.perf_counter. Here a call only moves that on, so no result depends on a timing.
CLOCK = """
import cProfile, functools, time

def now():
    return time.now

time.now, time.perf_counter = 0.0, now
cProfile.Profile = functools.partial(cProfile.Profile, time.perf_counter)
"""
METHOD = """
import time

def plan():
    time.now += {plan}

def smooth():
    time.now += {smooth}

def fit():
    plan()
    smooth()
    return {answer}
"""
BENCHMARK = """
from {module} import fit

def test_fit(benchmark):
    assert benchmark(fit) == 42
    benchmark.extra_info["iterations"] = 7
"""
LAYOUTS = {"module": "method.py", "package": "method/__init__.py", "src": "src/method/__init__.py"}


def method(plan=0.02, smooth=0.02, answer=42):
    return METHOD.format(plan=plan, smooth=smooth, answer=answer)


class Toy:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        author = ["-c", "user.name=Toy", "-c", "user.email=toy@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *author, *arguments], cwd=self.root, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files=(), subject="Change"):
        self.write(dict(files))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def start(self, file="method.py"):
        benchmark = BENCHMARK.format(module="method")
        return self.commit({file: method(), "tests/conftest.py": CLOCK, "tests/test_fit.py": benchmark})

    def state(self):
        """Everything of the user's: the files, the index and the refs."""
        files = {
            path: path.read_bytes()
            for path in self.root.rglob("*")
            if path.is_file() and ".git" not in path.parts
        }
        return (
            files,
            (self.root / ".git/index").read_bytes(),
            self.git("show-ref", "--head"),
            self.git("worktree", "list"),
        )
